"""The daemon as a process, watched from outside."""

import os
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from devtools import releases
from devtools.servers import wait_until

COMMAND = str(Path(sys.executable).with_name("recsys-stream"))


def program(release: str | None = None) -> tuple[list[str], dict[str, str]]:
    """The command `recsys-stream` and its environment: this checkout's, or those of a release's commit."""
    if release is None:
        return [COMMAND], dict(os.environ)
    return releases.command(release), os.environ | releases.environment(release)


class Daemon:
    def __init__(self, *flags: object, env: dict[str, str] | None = None, release: str | None = None) -> None:
        command, environment = program(release)
        arguments = [*command, "run", "--http", "127.0.0.1:0", *map(str, flags)]
        self.process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment | (env or {}))
        self.log = ""
        self._reading = threading.Thread(target=self._read_log, daemon=True)
        self._reading.start()

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                self.log += line

    def wait_for(self, condition: Callable[[], object], what: str = "the condition", seconds: float = 120) -> Self:
        def met() -> object:
            assert self.process.poll() is None, f"the daemon ended:\n{self.log}"
            return condition()

        wait_until(met, seconds, what)
        return self

    def wait_for_log(self, text: str) -> Self:
        return self.wait_for(lambda: text in self.log, f"{text!r} in the log")

    def wait_for_metric(self, name: str, value: float) -> Self:
        return self.wait_for(lambda: self.metrics().get(name) == value, f"{name} to be {value}")

    def wait_for_events(self, count: int) -> Self:
        return self.wait_for_metric("recsys_events_learned_total", count)

    @property
    def url(self) -> str:
        self.wait_for_log("listening on")
        return str(re.findall(r"http://[\d.]+:\d+", self.log)[0])

    def get(self, path: str, body: bytes | None = None, **headers: str) -> tuple[int, str]:
        try:
            with urllib.request.urlopen(urllib.request.Request(self.url + path, body, headers), timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def metrics(self) -> dict[str, float]:
        """A label's value follows the name after a colon."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            ":".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples
        }

    def ended(self) -> int:
        status = self.process.wait(60)
        self._reading.join()
        return status

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        assert self.ended() == 0, self.log
        assert "Traceback" not in self.log

    def kill(self) -> None:
        self.process.kill()
        self.ended()
