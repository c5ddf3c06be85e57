"""Passwords, TLS, Sentinel, Cluster and Valkey."""

import contextlib

import pytest
import redis as redis_py
import trustme

from devtools.servers import free_port, wait_until
from devtools.services import Redis
from recsys_stream import Reader, Recommender
from recsys_stream.errors import OutageError
from tests.harness import checkpointed, fingerprint, learned, redis_matches, send_in_arrays
from tests.runtime.test_failures import FIRST, LOG, assert_ends_whole


def assert_round_trip(url):
    model = learned(FIRST)
    model.save(url)
    assert fingerprint(Recommender.load(url)) == fingerprint(model)
    with Reader(url) as reader:
        expected = model.recommend("u1", 5, method="factors")
        assert [item for item, _ in reader.recommend("u1", 5)] == [item for item, _ in expected]


def test_valkey():
    with Redis(valkey=True) as server:
        assert "valkey_version" in server.client.info()
        assert_round_trip(server.url)


def test_tls_with_a_password(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    tls = ["--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", "s3/cr@t"]
    tls += ["--tls-cert-file", str(tmp_path / "server.pem"), "--tls-key-file", str(tmp_path / "server.pem")]
    with Redis(*tls, local=True):
        assert_round_trip(f"rediss://:s3%2Fcr%40t@127.0.0.1:{port}/2?ssl_ca_certs={tmp_path}/ca.pem")
        with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
            Recommender.load(f"rediss://:s3%2Fcr%40t@127.0.0.1:{port}")
        with pytest.raises(OutageError, match="refused the user name or password") as refusal:
            Recommender.load(f"rediss://:guess@127.0.0.1:{port}?ssl_ca_certs={tmp_path}/ca.pem")
        assert "guess" not in str(refusal.value)


def test_sentinel_through_a_failover(kafka, prefix, start):
    with contextlib.ExitStack() as running:
        primary = running.enter_context(Redis("--repl-diskless-sync-delay", "0", local=True))
        replica = running.enter_context(Redis("--replicaof", "127.0.0.1", str(primary.port), local=True))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        sentinel = running.enter_context(Redis("--sentinel", local=True))
        sentinel.client.execute_command("SENTINEL", "MONITOR", "shop", "127.0.0.1", primary.port, 1)
        sentinel.client.execute_command("SENTINEL", "SET", "shop", "down-after-milliseconds", 1000)
        wait_until(
            lambda: any(each.get("master-link-status") == "ok" for each in sentinel.client.sentinel_slaves("shop"))
        )

        url, topic = f"redis+sentinel://127.0.0.1:{free_port()},{sentinel.address}/shop", kafka.create_topic()
        daemon, reader = start(topic, url), Reader(url, prefix=prefix)
        send_in_arrays(topic, FIRST)
        daemon.wait_for(lambda: checkpointed(url, prefix).get("events_learned") == 3000)
        daemon.wait_for(lambda: reader.recommend("u1"))
        primary.kill()
        send_in_arrays(topic, LOG[3000:])
        assert_ends_whole(daemon, replica, prefix)
        assert reader.recommend("u1", 1)[0].item == learned(LOG).recommend("u1", 1, method="factors")[0].item


def test_cluster_through_any_of_its_nodes(kafka, prefix, start):
    with contextlib.ExitStack() as running:
        buses = [str(free_port()) for _ in range(2)]
        nodes = [
            running.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", bus, local=True)) for bus in buses
        ]
        nodes[0].client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        nodes[1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
        holder, other = nodes if redis_py.crc.key_slot(prefix.encode()) < 8192 else reversed(nodes)

        topic, expected = kafka.create_topic(), learned(FIRST)
        send_in_arrays(topic, FIRST)
        daemon = start(topic, other.url)
        daemon.wait_for(lambda: redis_matches(holder.client, f"{{{prefix}}}", expected)).stop()
        assert fingerprint(Recommender.load(other.url, prefix=prefix)) == fingerprint(expected)
        assert (
            Reader(other.url, prefix=prefix).recommend("u1", 1)[0].item
            == expected.recommend("u1", 1, method="factors")[0].item
        )
