"""Installs the programs that the services need where no Docker engine runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from recsys_stream.errors import RecsysError

CACHE = Path(__file__).parent.parent / ".cache"
KAFKA_POM = Path(__file__).with_name("kafka-pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def program(name: str, *, apt: str, brew: str) -> str:
    """The path of a program, installed first if it is missing."""
    if not shutil.which(name):
        print(f"Installing {name}", file=sys.stderr)
        if shutil.which("apt-get"):
            apt_get = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
            subprocess.run([*apt_get, "update", "-qq"], check=True)
            subprocess.run([*apt_get, "install", "-qq", "--no-install-recommends", apt], check=True)
        elif shutil.which("brew"):
            subprocess.run(["brew", "install", brew], check=True)
    path = shutil.which(name)
    if path is None:
        raise RecsysError(f"{name} is needed: install it, or start a Docker engine")
    return path


def redis_server() -> str:
    # Debian's redis-server package would start a system service on port 6379. The server is the
    # same binary as this tool, and takes its role from the name that it is called by.
    link = CACHE / "bin" / "redis-server"
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(program("redis-check-rdb", apt="redis-tools", brew="redis"))
    return str(link)


def java() -> str:
    return program("java", apt="default-jre-headless", brew="openjdk")


def kafka_jars() -> Path:
    jars = CACHE / "kafka"
    fetched_for = jars / "pom.xml"
    if not fetched_for.exists() or fetched_for.read_bytes() != KAFKA_POM.read_bytes():
        print("Fetching Kafka", file=sys.stderr)
        shutil.rmtree(jars, ignore_errors=True)
        maven = program("mvn", apt="maven", brew="maven")
        subprocess.run([maven, "-q", "-B", "-f", KAFKA_POM, COPY_JARS, f"-DoutputDirectory={jars}"], check=True)
        shutil.copy(KAFKA_POM, fetched_for)
    return jars


def valkey_server() -> str:
    own = CACHE / "valkey" / "bin" / "valkey-server"
    if not own.exists() and not shutil.which("valkey-server") and shutil.which("micromamba"):
        print("Installing valkey-server", file=sys.stderr)
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", CACHE / "valkey", "-c", "conda-forge", "valkey-server"], check=True
        )
    return str(own) if own.exists() else program("valkey-server", apt="valkey-server", brew="valkey")
