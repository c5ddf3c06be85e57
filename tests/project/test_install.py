"""The package as a user installs it: outside the checkout, read-only, and run by somebody who is not root."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
# The right to read anything lets this user reach an interpreter under root's home. It gives no right to write.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
WHO_AND_WHERE = "import os, recsys_daemon, recsys_stream as s; print(os.getuid(), recsys_daemon.__file__, s.__file__)"


def built_wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One for both installs, so that the second finds the kernels that the first left in the user's cache."""
    home = tmp_path_factory.mktemp("home")
    home.chmod(0o777)
    (home / "orders.csv").write_text("customer,sku\nann,tent\nann,stove\nbob,tent\n")
    return home


@pytest.fixture
def installed(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "installed"
    yield folder
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    shutil.rmtree(folder)


@pytest.mark.parametrize("origin", [built_wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_install_learns_a_file_and_recommends(origin, installed, home, tmp_path):
    subprocess.run([*PIP, "install", "--no-deps", "--target", installed, origin(tmp_path)], check=True)
    for source in installed.rglob("*.py"):
        os.utime(source, (0, 0))  # numba's cache goes by this time too
    subprocess.run(["chmod", "-R", "a-w", installed], check=True)

    def run(*arguments):
        # The dependencies are this environment's, but the install comes first on the path.
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(installed)}
        prefix = AS_NOBODY if os.geteuid() == 0 else []
        return subprocess.check_output([*prefix, *arguments], cwd=home, env=environment, text=True)

    user, *modules = run(sys.executable, "-c", WHO_AND_WHERE).split()
    assert user != "0"
    assert all(Path(module).is_relative_to(installed) for module in modules)
    program, store = installed / "bin" / "recsys-stream", tmp_path.name
    status = run(program, "run", "--source", "orders.csv", "--store", store, "--until-end", "--http", "off", "--json")
    assert json.loads(status)["events_learned"] == 3
    found = json.loads(run(program, "recommend", "bob", "--store", store, "--json"))["items"]
    assert {each["item"] for each in found} == {"tent", "stove"}
