"""Sets a process up as the daemon: signals, HTTP, systemd, and then the worker."""

import signal
import sys

from recsys_daemon.monitoring import systemd
from recsys_daemon.monitoring.vitals import Vitals
from recsys_daemon.runtime.options import RunOptions
from recsys_daemon.runtime.worker import Worker
from recsys_daemon.warm_up import announce_compiling

# A request or the learner needs the GIL several times for a moment, and should not wait 5 ms for it each time.
SWITCH_SECONDS = 0.00005


def run_daemon(options: RunOptions) -> Vitals:
    vitals = Vitals()
    supervisor = vitals.supervisor
    worker = Worker(options, vitals)
    sys.setswitchinterval(SWITCH_SECONDS)
    announce_compiling()
    if options.http:
        from recsys_daemon.web.server import serve

        serve(*options.http, options.token, vitals)
    supervisor.spawn("systemd", lambda: systemd.keep_notifying(supervisor, vitals.current.is_ready))

    def stop_gently() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            # On a thread, since the signal may arrive while this one holds the event's lock.
            signal.signal(number, lambda *_: supervisor.spawn("signal", supervisor.stop.set))

    worker.run(on_loaded=stop_gently)
    return vitals
