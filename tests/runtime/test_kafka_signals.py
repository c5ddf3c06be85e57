"""Topics that are truncated, mirrored, made anew or mistaken, and brokers that refuse or are away."""

import contextlib
import signal

import pytest
from kafka import KafkaConsumer

from devtools.second_broker import SecondBroker
from devtools.servers import wait_until
from devtools.services import Kafka
from devtools.streams import START_MS
from recsys_stream.sources.base import GapError
from tests.harness import checkpointed, click, load, send


def clicks(first, end):
    return [click(f"u{number}", f"i{number}", START_MS + 1000 * number) for number in range(first, end)]


def events_in(model):
    return model.status()["events_learned"]


def make_anew(kafka, topic):
    name = topic.rpartition("/")[2]
    with kafka.admin() as admin:
        admin.delete_topics([name])
        wait_until(lambda: name not in admin.list_topics())
    kafka.create_topic(1, name)


def test_after_an_unclean_election_every_new_message_is_learned(redis, prefix, start):
    with Kafka(local=True) as first, SecondBroker(first) as leader, SecondBroker(first, 3) as behind:
        topic, stopped = f"kafka://{first.address}/events", f"{prefix}-stopped"
        with first.admin() as admin:
            layout = {"assignments": {0: [2, 3]}, "configs": {"unclean.leader.election.enable": "true"}}
            admin.create_topics({"events": layout}, wait_for_metadata=True)
        send(topic, clicks(0, 100))
        behind.kill()
        send(topic, clicks(100, 150))
        load(topic, redis.url, stopped)
        daemon = start(topic, redis.url).wait_for_events(150)
        leader.kill()
        behind.start()
        send(topic, clicks(150, 350))
        daemon.wait_for(lambda: daemon.metrics()["recsys_events_learned_total"] == 350, "all of them", 60)
        assert "has dropped 50 messages" in daemon.log
        assert events_in(load(topic, redis.url, stopped)) == 350


def test_a_mirrored_topic_is_not_learned_twice(kafka, tmp_path):
    topic = kafka.create_topic()
    send(topic, clicks(0, 40))
    load(topic, tmp_path)
    make_anew(kafka, topic)
    send(topic, clicks(0, 60))
    with pytest.raises(GapError, match="another cluster"):
        load(topic, tmp_path, start="after")
    assert events_in(load(topic, tmp_path, accept_gap=True, start="after")) == 60


def test_a_topic_that_gets_its_first_id_in_an_upgrade_is_the_same_topic(kafka, tmp_path):
    topic = kafka.create_topic()
    send(topic, clicks(0, 40))
    model = load(topic, tmp_path)
    (entry,) = model._persistent.positions.values()
    entry["identity"] = f"{kafka.cluster_id}/None"  # as under Kafka 2.7
    model.save(tmp_path)
    send(topic, clicks(40, 60))
    assert events_in(load(topic, tmp_path)) == 60


def test_nothing_is_read_from_a_topic_that_was_made_anew_while_the_daemon_was_frozen(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    send(topic, clicks(0, 40))
    daemon = start(topic, redis.url).wait_for_events(40)
    daemon.process.send_signal(signal.SIGSTOP)
    make_anew(kafka, topic)
    send(topic, clicks(100, 160))
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait_for_metric("recsys_learning_halted", 1).stop()
    assert events_in(load(topic, redis.url, prefix, accept_gap=True)) == 100


def test_an_instance_with_another_topic_does_not_stand_by(kafka, redis, prefix, start):
    topic, other = kafka.create_topic(), kafka.create_topic()
    send(topic, clicks(0, 1))
    leader = start(topic, redis.url).wait_for(lambda: checkpointed(redis.url, prefix).get("events_learned"))
    mistaken = start(other, redis.url)
    assert mistaken.ended() == 2
    assert f"reads topic {topic.rpartition('/')[2]}, and this instance would not" in mistaken.log
    leader.stop()
    start(other, redis.url).wait_for_log("is no longer read")


def test_a_refused_commit_is_an_outage(kafka, redis, prefix, start):
    topic = kafka.create_topic()
    member = KafkaConsumer(topic.rpartition("/")[2], bootstrap_servers=kafka.address, group_id=prefix)
    with contextlib.closing(member):
        wait_until(lambda: member.poll(100) or member.assignment())
        send(topic, clicks(0, 1))
        daemon = start(topic, redis.url, "--group", prefix).wait_for_events(1)
        daemon.wait_for(lambda: daemon.metrics()["recsys_outages"] == 1, "the refusal to show", 20)
        daemon.wait_for_log("other consumers are in the group")


def test_a_tombstone_is_no_fault(kafka, tmp_path):
    topic = kafka.create_topic()
    send(topic, [*clicks(0, 1), None, b"", *clicks(1, 2)])
    status = load(topic, tmp_path).status()
    assert [status[f"events_{name}"] for name in ("learned", "ignored", "rejected")] == [2, 1, 1]


def test_learning_goes_on_while_the_broker_of_the_dead_letters_is_down(redis, start):
    with Kafka(local=True) as first, SecondBroker(first) as second:
        with first.admin() as admin:
            homes = {"events": {"assignments": {0: [1]}}, "letters": {"assignments": {0: [2]}}}
            admin.create_topics(homes, wait_for_metadata=True)
        second.kill()
        topic = f"kafka://{first.address}/events"
        send(topic, [b"{", *clicks(0, 5)])
        daemon = start(topic, redis.url, "--dead-letter-topic", "letters", "--fresh").wait_for_events(5)
        assert daemon.metrics()["recsys_dead_letters_failed_total"] == 1
        daemon.stop()
