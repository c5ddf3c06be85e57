import uuid

import pytest
from hypothesis import HealthCheck, settings

from devtools.daemon import Daemon
from devtools.services import Kafka, Redis
from devtools.streams import shop_log
from recsys_stream import Recommender

settings.register_profile(
    "seeded", derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the tests marked `scales` at their full size.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if not item.get_closest_marker("long_only")]


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """Once here, so that no test's daemon spends its time compiling."""
    model = Recommender()
    model.learn(shop_log(100, 10, 20))
    model.recommend("u1")


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as service:
        yield service


@pytest.fixture(scope="session")
def redis():
    with Redis() as service:
        yield service


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["redis", "directory"])
def store(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else str(tmp_path / "store")


@pytest.fixture
def start(prefix):
    """Starts daemons under the test's prefix, and kills those that are left."""
    started = []

    def start(source, store, *flags, **options):
        started.append(Daemon("--source", source, "--store", store, "--prefix", prefix, *flags, **options))
        return started[-1]

    yield start
    for daemon in started:
        daemon.kill()
        print(daemon.log)
