"""Passwords, TLS, Sentinel, Cluster and Valkey."""

import asyncio
import contextlib

import pytest
import redis as redis_py
import trustme

from devtools.servers import free_port, wait_until
from devtools.services import Redis
from recsys_stream import AsyncReader, Reader, Recommender
from recsys_stream.errors import OutageError
from tests.certificates import make_plain_authority
from tests.harness import checkpointed, click, fingerprint, learned, load, redis_matches, send, send_in_arrays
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


def watched_pair(running):
    primary = running.enter_context(Redis("--repl-diskless-sync-delay", "0", local=True))
    replica = running.enter_context(Redis("--replicaof", "127.0.0.1", str(primary.port), local=True))
    wait_until(lambda: replica.client.info()["master_link_status"] == "up")
    sentinel = running.enter_context(Redis("--sentinel", local=True))
    sentinel.client.execute_command("SENTINEL", "MONITOR", "shop", "127.0.0.1", primary.port, 1)
    sentinel.client.execute_command("SENTINEL", "SET", "shop", "down-after-milliseconds", 1000)
    wait_until(lambda: any(each.get("master-link-status") == "ok" for each in sentinel.client.sentinel_slaves("shop")))
    return primary, replica, sentinel


def cluster_of(running, prefix):
    """The node that holds the prefix, and the other."""
    buses = [str(free_port()) for _ in range(2)]
    nodes = [
        running.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", bus, local=True)) for bus in buses
    ]
    nodes[0].client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
    nodes[1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
    nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
    wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    return nodes if redis_py.crc.key_slot(prefix.encode()) < 8192 else nodes[::-1]


def test_sentinel_through_a_failover(kafka, prefix, start):
    with contextlib.ExitStack() as running:
        primary, replica, sentinel = watched_pair(running)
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
        holder, other = cluster_of(running, prefix)

        topic, expected = kafka.create_topic(), learned(FIRST)
        send_in_arrays(topic, FIRST)
        daemon = start(topic, other.url)
        daemon.wait_for(lambda: redis_matches(holder.client, f"{{{prefix}}}", expected)).stop()
        assert fingerprint(Recommender.load(other.url, prefix=prefix)) == fingerprint(expected)
        assert (
            Reader(other.url, prefix=prefix).recommend("u1", 1)[0].item
            == expected.recommend("u1", 1, method="factors")[0].item
        )


def test_writes_follow_a_failover_that_sentinel_is_told_to_make(kafka, prefix, start):
    with contextlib.ExitStack() as running:
        primary, replica, sentinel = watched_pair(running)
        topic = kafka.create_topic()
        daemon = start(topic, f"redis+sentinel://{sentinel.address}/shop").wait_for_log("leading")
        sentinel.client.execute_command("SENTINEL", "FAILOVER", "shop")

        def is_promoted():
            with contextlib.suppress(redis_py.ConnectionError):  # Sentinel drops its clients as it promotes it
                return replica.client.info()["role"] == "master"

        wait_until(is_promoted)
        primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")  # it never steps down
        send(topic, [click("ann", "tent")])
        daemon.wait_for(lambda: replica.client.exists(f"{prefix}:user:ann"), "the new primary to be written", 30)
        assert primary.client.info()["role"] == "master"


def test_sentinels_take_a_named_user():
    with contextlib.ExitStack() as running:
        *_, sentinel = watched_pair(running)
        sentinel.client.execute_command("ACL", "SETUSER", "watcher", "on", ">secret", "+@all")
        sentinel.client.execute_command("ACL", "SETUSER", "default", "off")
        assert_round_trip(
            f"redis+sentinel://{sentinel.address}/shop?sentinel_username=watcher&sentinel_password=secret"
        )


def test_a_user_who_may_only_read_finds_a_clusters_vectors(prefix):
    with contextlib.ExitStack() as running:
        nodes, model = cluster_of(running, prefix), learned(FIRST)
        model.save(nodes[0].url, prefix=prefix)
        for node in nodes:
            node.client.execute_command("ACL", "SETUSER", "page", "on", ">secret", "~*", "+@read", "+@connection")
        for node in nodes:
            with Reader(f"redis://page:secret@{node.address}", prefix=prefix) as reader:
                assert reader.user_vector("u1").tolist() == model.user_vector("u1").tolist()


def test_a_cluster_over_tls_whose_nodes_announce_addresses(prefix, tmp_path, monkeypatch):
    make_plain_authority(tmp_path, "localhost", monkeypatch)
    port, tls = free_port(), {"cert": "server.pem", "key": "server.key", "ca-cert": "ca.pem"}
    options = [part for name, file in tls.items() for part in (f"--tls-{name}-file", str(tmp_path / file))]
    options += ["--tls-port", str(port), "--tls-auth-clients", "no", "--tls-cluster", "yes", "--cluster-enabled", "yes"]
    with Redis(*options, "--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1", local=True) as node:
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: node.client.cluster("info")["cluster_state"] == "ok")
        url = f"rediss://localhost:{port}?ssl_ca_certs={tmp_path}/ca.pem"
        assert_round_trip(url)

        async def read():
            async with AsyncReader(url) as reader:
                return await reader.user_vector("u1")

        assert asyncio.run(read()) is not None
        with pytest.raises(OutageError, match="mismatch"):
            Reader(url.replace("localhost", "127.0.0.1")).user_vector("u1")


def test_the_hash_tag_can_be_forced_for_a_proxy(redis, prefix):
    learned(FIRST).save(f"{redis.url}?hash_tag=true", prefix=prefix)
    assert redis.client.exists(f"{{{prefix}}}:user:u1")
    assert not redis.client.keys(f"{prefix}:*")


def test_erasures_are_inherited_from_another_shard(kafka, tmp_path):
    with contextlib.ExitStack() as running:
        holder, _ = cluster_of(running, "a")
        assert redis_py.crc.key_slot(b"b") < 8192 <= redis_py.crc.key_slot(b"a")
        topic, deletions = kafka.create_topic(), tmp_path / "deletions.csv"
        deletions.write_text("type,user\ndelete_user,ann\n")
        send(topic, [click("ann", "tent"), click("bob", "tent")])
        load(topic, holder.url, "a")
        load(deletions, holder.url, "a")
        assert load(topic, holder.url, "b").status()["users"] == 1
