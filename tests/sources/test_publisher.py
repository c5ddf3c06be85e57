"""`Publisher` in a web server: forked, and with Kafka away."""

import subprocess
import sys
import threading

import pytest

from devtools.servers import free_port
from devtools.services import Kafka
from recsys_stream import Publisher
from recsys_stream.errors import InputError, OutageError
from recsys_stream.sources.kafka.address import KafkaAddress
from tests.shop_files import topic_events

FORKING = """
import multiprocessing, os, sys
from recsys_stream import Publisher

shop = Publisher(sys.argv[1], linger_ms=300)
shop.click("parent", "flushed")
shop.flush()
shop.click("parent", "pending")
for child in range(2):
    if not os.fork():
        shop.click(f"child {child}", "sent at exit")
        sys.exit()
    assert os.wait()[1] == 0
worker = multiprocessing.get_context("fork").Process(target=shop.click, args=("child 2", "sent at exit"))
worker.start()
worker.join()
shop.click("parent", "last")
shop.close()
"""


def sent_to(topic):
    return [event[1:3] for event in topic_events(KafkaAddress.parse(topic))]


def kafka_threads():
    return {thread for thread in threading.enumerate() if "recsys" in thread.name}


def test_each_process_of_a_forking_server_sends_its_own_events_once(kafka):
    topic = kafka.create_topic()
    run = subprocess.run([sys.executable, "-c", FORKING, topic], capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")
    children = [(f"child {child}", "sent at exit") for child in range(3)]
    assert sorted(sent_to(topic)) == [*children, ("parent", "flushed"), ("parent", "last"), ("parent", "pending")]


def test_it_is_made_and_takes_events_with_no_kafka_at_all():
    shop = Publisher(f"kafka://127.0.0.1:{free_port()}/events")
    shop.click("ann", "tent")
    with pytest.raises(OutageError, match=r"1 messages did not reach .*: no broker answers"):
        shop.close(1)


def test_events_wait_for_kafka_within_a_limit_and_any_loss_is_known(caplog):
    with Kafka() as broker:
        topic, threads = broker.create_topic(), kafka_threads()
        connected = Publisher(topic, buffer_bytes=50_000)
        connected.click("connected", "first")
        connected.flush()
        broker.kill()

        made_later, closed = Publisher(topic, buffer_bytes=50_000), Publisher(topic)
        for number in range(1000):
            connected.click("connected", number)
            made_later.click("made later", number)
        closed.click("closed", "lost")
        with pytest.raises(OutageError, match="1 messages did not reach"):
            closed.close(0.2)
        assert "the buffer of 50,000 bytes is full" in caplog.text

        broker.start()
        for shop, user in ((connected, "connected"), (made_later, "made later")):
            with pytest.raises(OutageError, match=f"^{shop.lost} messages did not reach"):
                shop.close(60)
            arrived = [item for each, item in sent_to(topic) if each == user and item != "first"]
            assert arrived == list(map(str, range(1000 - shop.lost)))
            assert 100 < len(arrived) < 1000
        assert (closed.lost, kafka_threads() - threads) == (1, set())


def test_a_working_kafka_slows_a_fast_sender_and_loses_nothing(kafka):
    topic = kafka.create_topic()
    with Publisher(topic, buffer_bytes=50_000) as shop:
        for number in range(5000):
            shop.click("ann", number)
    assert [item for _, item in sent_to(topic)] == list(map(str, range(5000)))


def test_the_clients_keep_to_the_limits_of_azure_event_hubs(kafka):
    topic = kafka.create_topic()
    options = KafkaAddress.parse(topic).client_options()
    assert options["request_timeout_ms"] > 20_000
    assert max(options["connections_max_idle_ms"], options["metadata_max_age_ms"]) < 240_000
    with Publisher(topic) as shop, pytest.raises(InputError, match="larger than Kafka takes"):
        shop.item("tent", title="x" * 1_046_528)
