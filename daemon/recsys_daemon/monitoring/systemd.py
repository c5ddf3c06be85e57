"""Tells systemd when the daemon is ready, and that it is still making progress."""

import contextlib
import os
import socket
from collections.abc import Callable

from recsys_daemon.monitoring.supervisor import Supervisor

EVERY_SECONDS = 0.25
START_EXTENSION_USEC = 30_000_000


def keep_notifying(supervisor: Supervisor, is_ready: Callable[[], bool]) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:

        def notify(state: str) -> None:
            with contextlib.suppress(OSError):  # systemd is restarting itself, and will listen again
                channel.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)

        while not is_ready() and not supervisor.stop.wait(EVERY_SECONDS):
            notify(f"EXTEND_TIMEOUT_USEC={START_EXTENSION_USEC}")
        if is_ready():
            notify("READY=1")
        while not supervisor.stop.wait(EVERY_SECONDS * 4):
            if not supervisor.stalled():
                notify("WATCHDOG=1")
        notify("STOPPING=1")
