"""The deployment files, by their own validators, and against the daemon that they describe."""

import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
import yaml

from devtools import install
from recsys_daemon.cli.main import cli
from recsys_daemon.monitoring import systemd
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_stream import machine
from tests.harness import COMMAND, click, command, send

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART, ALERTS = DEPLOY / "helm/recsys-stream", DEPLOY / "prometheus/alerts.yml"
VARIABLES = {option.envvar for option in cli.commands["run"].params}
VALUES = ["--set", "source=kafka://kafka:9092/events,store=redis://redis,image.repository=example.org/recsys"]
SECRETS = ["--set", "secret.name=keys,secret.keys={token,store-password,kafka-password,kafka-ca,kafka-cert,kafka-key}"]


def output_of(*arguments):
    run = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout + run.stderr


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "recsys-stream.service"
    # The validator wants the program to exist.
    unit.write_text(
        (DEPLOY / "systemd" / unit.name).read_text().replace("/opt/recsys-stream/bin/recsys-stream", COMMAND)
    )
    shutil.copytree(DEPLOY / "systemd", f"{unit}.d", ignore=shutil.ignore_patterns("*.service", "*.toml"))
    assert unit.name not in output_of(install.systemd_analyze(), "verify", unit)  # it only warns of an unknown key
    assert "OK" in output_of(install.systemd_analyze(), "security", "--offline=true", "--threshold=20", unit)


def test_a_pod_goes_on_answering_until_the_service_has_let_it_go():
    rendered = yaml.safe_load_all(output_of(install.helm(), "template", "--kube-version", "1.33.0", CHART, *VALUES))
    pod = next(each for each in rendered if each["kind"] == "Deployment")["spec"]["template"]["spec"]
    program, seconds = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep"
    assert 5 <= int(seconds) <= pod["terminationGracePeriodSeconds"] - 30


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("5:cpu,cpuacct:/\n4:memory:/pods/one/box\n1:name=systemd:/other\n", "memory/pods/one/memory.limit_in_bytes"),
        ("4:memory:/seen/by/the/host\n", "memory/memory.limit_in_bytes"),
        ("0::/pods/one:a/box\n", "pods/one:a/memory.max"),
    ],
)
def test_the_default_cap_heeds_every_cgroup_above_the_process(membership, limit_file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(membership)
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text(f"{100 << 20}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own", raising=False)
    assert machine.default_max_memory() == 50 << 20


@pytest.mark.skipif(not shutil.which("apt-get") or os.geteuid() != 0, reason="it needs apt, and no sudo")
def test_installing_waits_for_apts_lock(tmp_path, monkeypatch):
    """On a state directory of its own, with no sources."""
    (tmp_path / "lists/partial").mkdir(parents=True)
    places = {
        "State::lists": tmp_path / "lists",
        "Etc::sourcelist": os.devnull,
        "Etc::sourceparts": os.devnull,
        "Cache": tmp_path,
    }
    (tmp_path / "apt.conf").write_text("".join(f'Dir::{name} "{place}";\n' for name, place in places.items()))
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    with (tmp_path / "lists/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        threading.Timer(1.5, lock.close).start()
        install._apt_get("update")
        assert lock.closed


def test_the_units_config_file_passes_the_check(kafka, redis, tmp_path):
    place = ["--source", kafka.create_topic(), "--store", redis.url, "--prefix", "unused", "--backup-dir", tmp_path]
    assert "they are valid" in command("check", "--config", DEPLOY / "systemd/recsys.toml", *place).stdout


def test_the_dockerfile_passes_hadolint():
    assert output_of(Path(COMMAND).with_name("hadolint"), DEPLOY / "Dockerfile") == ""


def test_the_compose_file_is_valid_and_finds_its_files(tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy") / "compose"
    output_of(folder / "make-secrets.sh")
    stack = yaml.safe_load(output_of(install.compose(), "-f", folder / "compose.yaml", "config"))
    services = stack["services"].values()
    mounted = [each["source"] for service in services for each in service.get("volumes", []) if each["type"] == "bind"]
    assert all(Path(path).exists() for path in mounted + [secret["file"] for secret in stack["secrets"].values()])
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("values", [VALUES, VALUES + SECRETS])
def test_the_chart_gives_valid_resources(values, tmp_path):
    output_of(install.helm(), "lint", "--strict", "--kube-version", "1.33.0", CHART, *values)
    rendered = tmp_path / "rendered.yaml"
    rendered.write_text(output_of(install.helm(), "template", "--kube-version", "1.33.0", "shop", CHART, *values))
    report = output_of(Path(COMMAND).with_name("kubernetes-validate"), "--strict", rendered)
    resources = {resource["kind"]: resource for resource in yaml.safe_load_all(rendered.read_text())}
    assert set(resources) == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    assert report.count("passed for resource") == len(resources)
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {variable["name"] for variable in container["env"]} <= VARIABLES


@pytest.mark.parametrize(("store", "said"), [("/data", "a Redis URL"), ("redis://:pw@redis", "in the Secret")])
def test_the_chart_refuses_a_store_that_is_not_shared_or_shows_its_password(store, said):
    with pytest.raises(AssertionError, match=said):
        output_of(install.helm(), "template", CHART, *VALUES, "--set", f"store={store}")


def test_every_variable_in_the_deployment_files_is_a_flag():
    files = [DEPLOY / "Dockerfile", DEPLOY / "compose/compose.yaml", *DEPLOY.glob("systemd/*")]
    used = {name for file in files for name in re.findall(r"RECSYS_\w+", file.read_text())}
    assert {"RECSYS_TOKEN_FILE"} <= used <= VARIABLES


def test_the_alerts_fire_for_faults_alone():
    assert "rules found" in output_of(install.promtool(), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in output_of(install.promtool(), "test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "1m")} for query in dashboard_queries()]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    report = output_of(install.promtool(), "check", "rules", "--lint=none", tmp_path / "rules.yml")
    assert f"{len(rules)} rules found" in report


def test_a_running_daemon_has_every_metric_of_the_alerts_and_the_dashboard(kafka, redis, start):
    queries = [rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]] + dashboard_queries()
    used = set(re.findall(r"\b[a-z]+_\w+", re.sub(r'"[^"]*"', "", " ".join(queries))))
    served = set(re.findall(r"# TYPE (\w+)", start(kafka.create_topic(), redis.url).get("/metrics")[1]))
    assert {"recsys_leader"} <= used <= served


@pytest.fixture
def notify_socket():
    # Not under tmp_path, whose name can be too long for a socket's.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"{folder}/notify")
        listener.settimeout(90)
        yield listener


def said_before(listener, state):
    return set(iter(lambda: listener.recv(200).decode(), state))


def test_systemd_hears_of_readiness_progress_and_stopping(kafka, redis, start, notify_socket):
    topic = kafka.create_topic()
    send(topic, [click("ann", "tent")])
    daemon = start(topic, redis.url, env={"NOTIFY_SOCKET": notify_socket.getsockname()})
    assert said_before(notify_socket, "READY=1") <= {f"EXTEND_TIMEOUT_USEC={systemd.START_EXTENSION_USEC}"}
    assert daemon.get("/readyz")[0] == 200
    assert [notify_socket.recv(200) for _ in range(2)] == [b"WATCHDOG=1"] * 2
    daemon.stop()
    notify_socket.settimeout(1)
    assert said_before(notify_socket, "STOPPING=1") <= {"WATCHDOG=1"}


def test_the_watchdog_goes_unfed_while_a_thread_is_stuck(notify_socket, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", notify_socket.getsockname())
    monkeypatch.setattr(systemd, "EVERY_SECONDS", 0.005)
    monkeypatch.setattr("recsys_daemon.monitoring.supervisor.STALL_SECONDS", 0)
    supervisor = Supervisor()
    supervisor.beat()
    threading.Thread(target=systemd.keep_notifying, args=[supervisor, lambda: True], daemon=True).start()
    assert notify_socket.recv(200) == b"READY=1"
    notify_socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        notify_socket.recv(200)
    supervisor.rest()
    notify_socket.settimeout(10)
    assert notify_socket.recv(200) == b"WATCHDOG=1"
    supervisor.stop.set()
