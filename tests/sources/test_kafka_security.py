"""TLS and SASL, on a real broker."""

import concurrent.futures
import socket
import ssl

import pytest

from devtools.secured_kafka import PASSWORD, USER, SecuredKafka
from recsys_stream import Publisher
from recsys_stream.errors import OutageError, SettingsError
from recsys_stream.sources.kafka.address import KafkaAddress
from recsys_stream.sources.kafka.group import Group
from recsys_stream.sources.security import KafkaSecurity
from tests.certificates import make_plain_authority
from tests.harness import click, command, command_json, send
from tests.shop_files import topic_events

LOGIN = {"user": USER, "password": PASSWORD}


@pytest.fixture(scope="module")
def broker():
    with SecuredKafka() as service:
        yield service


def new_topic(broker):
    return broker.create_topic().rpartition("/")[2]


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("TLS", {}),
        ("MUTUAL", {"cert_file": "client.pem"}),
        ("LOGIN", LOGIN),
        ("LOGIN", LOGIN | {"sasl": "scram-sha-256"}),
        ("LOGIN", LOGIN | {"sasl": "scram-sha-512"}),
        ("BARE", LOGIN | {"sasl": "scram-sha-256", "tls": False, "ca_file": None}),
    ],
)
def test_events_are_sent_and_read_through_each_kind_of_listener(broker, listener, options, monkeypatch):
    monkeypatch.chdir(broker.folder)
    url, security = broker.url(listener, new_topic(broker)), KafkaSecurity(**{"ca_file": "ca.pem"} | options)
    with Publisher(url, security) as shop:
        shop.click("ann", "tent")
    assert [event[:3] for event in topic_events(KafkaAddress.parse(url, security))] == [("click", "ann", "tent")]


def test_every_client_of_the_daemon_logs_in_with_a_password_from_a_file(broker, tmp_path):
    topic, letters = new_topic(broker), new_topic(broker)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "orders.csv").write_text("user,item\nann,tent\n")
    login = ["--kafka-ca-file", broker.folder / "ca.pem", "--kafka-sasl", "SCRAM-SHA-512", "--kafka-user", USER]
    login += ["--kafka-password-file", tmp_path / "password", "--log-level", "debug"]
    assert command_json("publish", tmp_path / "orders.csv", "--to", broker.url("LOGIN", topic), *login)["sent"] == 1
    send(f"kafka://{broker.address}/{topic}", [click("bob", None)])
    place = ["--source", broker.url("LOGIN", topic), "--store", tmp_path / "store", "--group", topic, "--http", "off"]
    run = command("run", *place, "--until-end", "--dead-letter-topic", letters, *login)
    assert "1 events learned, 1 rejected" in run.stderr
    assert "waits" not in run.stderr
    assert PASSWORD not in run.stdout + run.stderr
    group = Group(KafkaAddress.parse(f"kafka://{broker.address}/{topic}"), topic)
    assert group.has_offsets()
    group.close()


def test_each_failure_to_connect_names_its_cause(broker):
    trusting = {"ca_file": broker.folder / "ca.pem"}
    cases = {
        "logging in as shop by plain fails": ("LOGIN", trusting | {"user": USER, "password": "wrong-secret"}),
        "certificate is not trusted": ("LOGIN", LOGIN),
        "may need --kafka-tls": ("TLS", {}),
        "may need --kafka-cert-file": ("MUTUAL", trusting),
        "use --no-kafka-tls": ("BARE", LOGIN),
    }

    def failure(case):
        shop = Publisher(broker.url(case[0], "events"), KafkaSecurity(**case[1]), bootstrap_timeout_ms=1500)
        shop.click("ann", "tent")
        with pytest.raises(OutageError) as caught:
            shop.close(5)
        return str(caught.value)

    with concurrent.futures.ThreadPoolExecutor(len(cases)) as pool:
        for cause, message in zip(cases, pool.map(failure, cases.values()), strict=True):
            assert cause in message
            assert "wrong-secret" not in message


def test_an_authority_made_by_plain_openssl_is_trusted_under_strict_defaults(tmp_path, monkeypatch):
    make_plain_authority(tmp_path, "localhost", monkeypatch)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    ours = KafkaSecurity(ca_file=tmp_path / "ca.pem").client_options()["ssl_context"]

    def shake_hands(client):
        near, far = socket.socketpair()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(server.wrap_socket, far, server_side=True)
            client.wrap_socket(near, server_hostname="localhost").close()

    shake_hands(ours)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(ssl.create_default_context(cafile=tmp_path / "ca.pem"))


def test_half_a_login_or_a_bad_certificate_is_refused_at_once():
    with pytest.raises(SettingsError, match="--kafka-password"):
        KafkaSecurity(user=USER)
    with pytest.raises(SettingsError, match="PEM"):
        KafkaSecurity(ca_file=__file__)
    assert PASSWORD not in repr(KafkaAddress.parse("kafka://localhost/events", KafkaSecurity(**LOGIN)))
