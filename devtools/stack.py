"""Kafka, Redis and the daemon, with the demo's log flowing through the topic."""

import subprocess
import sys
import tempfile

import pyarrow.parquet as pq

from devtools.daemon import COMMAND
from devtools.servers import wait_until
from devtools.services import until_interrupted, usual_ports
from recsys_daemon.cli import demo, journey
from recsys_stream import Publisher, Reader

BACKLOG_EVENTS, LIVE_RATE = 300_000, 2000


def serve() -> None:
    log = journey.purchases()
    with usual_ports() as (broker, store), tempfile.TemporaryDirectory() as folder:
        topic, backlog, live = broker.create_topic(3, "events"), f"{folder}/backlog.parquet", f"{folder}/live.parquet"
        pq.write_table(log[:BACKLOG_EVENTS], backlog)
        pq.write_table(log[BACKLOG_EVENTS:], live)
        # In a session of its own, so that Ctrl-C reaches it from here, while Redis can still take its checkpoint.
        with subprocess.Popen(
            [COMMAND, "run", "--source", topic, "--store", store.url], start_new_session=True
        ) as daemon:
            try:
                with Publisher(topic) as shop:
                    for event in [*journey.products(), *journey.households()]:
                        shop.send(event)
                subprocess.run([COMMAND, "publish", backlog, "--to", topic], check=True)
                wait_until(lambda: daemon.poll() is not None or store.events_published() >= BACKLOG_EVENTS, 300)
                if daemon.poll() is not None:
                    sys.exit(daemon.returncode)
                demo.show_households(log[:BACKLOG_EVENTS], Reader(store.url).recommend, as_json=False)
                print(f"\nThose lists came from Redis. The rest of the year now flows at {LIVE_RATE:,} events/s. Try:")
                print(f"  {COMMAND} status --store {store.url}\n  http://127.0.0.1:8750 in a browser", flush=True)
                subprocess.run([COMMAND, "publish", live, "--to", topic, "--rate", str(LIVE_RATE)], check=True)
                daemon.wait()
            finally:
                daemon.terminate()


if __name__ == "__main__":
    until_interrupted(serve)
