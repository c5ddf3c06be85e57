"""Installs the programs that tests need: the validators, and the services where no Docker engine runs."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from recsys_stream.errors import RecsysError

CACHE = Path(__file__).parent.parent / ".cache"
KAFKA_POM = Path(__file__).with_name("kafka-pom.xml")
LOCK_SECONDS = 600
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def _apt_get(*arguments: str) -> None:
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    command = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "apt-get", "-qq", *arguments]
    deadline = time.monotonic() + LOCK_SECONDS
    # apt's own option for waiting covers the lock of `install`, and not that of `update`.
    while (run := subprocess.run(command, stderr=subprocess.PIPE, text=True)).returncode:
        if "Could not get lock" not in run.stderr or time.monotonic() > deadline:
            raise RecsysError(f"apt-get {arguments[0]} failed: {run.stderr.strip()}")
        time.sleep(1)


def program(name: str, *, apt: str, brew: str) -> str:
    """The path of a program, installed first if it is missing."""
    if not shutil.which(name):
        print(f"Installing {name}", file=sys.stderr)
        if shutil.which("apt-get"):
            _apt_get("update")
            _apt_get("install", "--no-install-recommends", apt)
        elif shutil.which("brew"):
            subprocess.run(["brew", "install", brew], check=True)
    path = shutil.which(name)
    if path is None:
        raise RecsysError(f"{name} is needed, and could not be installed: put it on the PATH")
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


def conda_program(name: str, *, conda: str, apt: str, brew: str) -> str:
    """As `program`, but from conda-forge where micromamba is at hand, since not every Debian has these."""
    own = CACHE / conda / "bin" / name
    if not own.exists() and not shutil.which(name) and shutil.which("micromamba"):
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run(["micromamba", "create", "-qy", "-p", CACHE / conda, "-c", "conda-forge", conda], check=True)
    return str(own) if own.exists() else program(name, apt=apt, brew=brew)


def valkey_server() -> str:
    return conda_program("valkey-server", conda="valkey-server", apt="valkey-server", brew="valkey")


def helm() -> str:
    return conda_program("helm", conda="kubernetes-helm", apt="helm", brew="helm")


def promtool() -> str:
    # Installing Debian's prometheus package would start a system service, so it is only unpacked.
    folder = CACHE / "promtool"
    own = folder / "usr" / "bin" / "promtool"
    if not own.exists() and not shutil.which("promtool") and shutil.which("apt-get"):
        print("Installing promtool", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        _apt_get("update")
        # Later releases have split the tool off into a package of its own.
        package = "promtool" if subprocess.check_output(["apt-cache", "policy", "promtool"]) else "prometheus"
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        subprocess.run(["dpkg", "--extract", max(folder.glob("*.deb")), folder], check=True)
    return str(own) if own.exists() else program("promtool", apt="prometheus", brew="prometheus")


def compose() -> str:
    return conda_program("docker-compose", conda="docker-compose", apt="docker-compose", brew="docker-compose")


def systemd_analyze() -> str:
    return program("systemd-analyze", apt="systemd", brew="systemd")


def php_with_redis() -> None:
    php = program("php", apt="php-cli", brew="php")
    if "redis" not in subprocess.check_output([php, "-m"], text=True).split():
        _apt_get("update")
        _apt_get("install", "--no-install-recommends", "php-redis")
