"""The examples in other languages, against the daemon between real Kafka and Redis."""

import shutil
import subprocess
from pathlib import Path

import pytest

from devtools import install
from recsys_stream import Publisher, Reader

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(*command, folder=None):
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def node(folder):
    run(install.program("npm", apt="npm", brew="node"), "install", "--no-audit", "--no-fund", folder=folder)
    return ["node", folder / "publish.js"], ["node", folder / "read.js"]


def java(folder):
    install.program("javac", apt="default-jdk-headless", brew="openjdk")
    run(
        install.program("mvn", apt="maven", brew="maven"),
        "-q",
        "-B",
        install.COPY_JARS,
        "-DoutputDirectory=jars",
        folder=folder,
    )
    return [["java", "-cp", f"{folder}/jars/*", folder / f"src/main/java/{name}.java"] for name in ("Publish", "Read")]


def php(folder):
    """Debian has no package of the rdkafka extension, so the publisher is only parsed."""
    install.php_with_redis()
    run("php", "-l", folder / "publish.php")
    return None, ["php", folder / "read.php"]


@pytest.mark.parametrize("language", [node, java, php])
def test_a_purchase_goes_in_and_scores_come_out(language, kafka, redis, prefix, start, tmp_path):
    topic, user, items = kafka.create_topic(), "zoë", ["tent", 'stove "2"']
    daemon = start(topic, redis.url)
    publish, read = language(shutil.copytree(EXAMPLES / language.__name__, tmp_path / "example"))
    if publish:
        run(*publish, kafka.address, topic.rpartition("/")[2], user, *items)
    else:
        with Publisher(topic) as shop:
            shop.purchase(user, items)
    daemon.wait_for(lambda: redis.events_published(prefix) == 2).stop()

    for asker in (user, "stranger"):
        lines = run(*read, redis.address, prefix, asker, "unknown", *items).splitlines()
        scores = {item: float(score) for item, score in (line.split("\t") for line in lines)}
        assert scores == pytest.approx(
            dict(zip(items, Reader(redis.url, prefix=prefix).score(asker, items), strict=True)), abs=1e-4
        )
