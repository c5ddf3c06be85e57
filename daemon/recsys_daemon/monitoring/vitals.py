"""All that the metrics, the probes and `/v1/status` read. A thread is handed only the parts that it needs."""

from dataclasses import dataclass

from recsys_daemon.monitoring import figures
from recsys_daemon.monitoring.outages import Outages
from recsys_daemon.monitoring.supervisor import Supervisor
from recsys_stream import Recommender
from recsys_stream.persistence import PersistentModel


@dataclass(slots=True)
class Current:
    """The model that this process holds, and its role. The main thread writes it."""

    model: Recommender | None = None  # once it can answer
    persistent: PersistentModel | None = None  # the demo has none
    leading: bool = False

    def is_ready(self) -> bool:
        return self.model is not None and (self.persistent is None or self.persistent.manifest is not None)


class Vitals:
    def __init__(self) -> None:
        self.supervisor = Supervisor()
        self.outages = Outages()
        self.current = Current()
        self.feed = figures.FeedFigures()
        self.learner = figures.LearnerFigures()
        self.checkpointer = figures.CheckpointerFigures()
        self.vector_publisher = figures.VectorPublisherFigures()
        self.backups = figures.BackupFigures()
        self.http = figures.HttpFigures()

    @property
    def freshness(self) -> float | None:
        """Seconds until the latest events' vectors were published or, with no Redis, until they were learned."""
        published = self.vector_publisher.freshness
        return self.learner.freshness if published is None else published

    def end_term(self) -> None:
        """Forget what is true only of a leader. Counts go on."""
        self.current.leading = False
        self.learner.freshness = self.vector_publisher.freshness = None
        self.feed.lag, self.feed.halted, self.feed.missing_messages = None, False, 0
        self.outages.forget_all_but("the lease")
