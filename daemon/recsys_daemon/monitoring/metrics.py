"""Every metric, in one list from which the docs are made too."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from recsys_daemon.monitoring.vitals import Vitals
from recsys_stream.events.batch import REASONS
from recsys_stream.events.omissions import OMISSIONS
from recsys_stream.model.engine import EVICTED

Reading = float | Mapping[str, float] | None


class Definition(NamedTuple):
    name: str  # a counter's ends in _total
    meaning: str
    read: Callable[[Vitals], Reading]
    label: str | None = None


def _model(key: str) -> Callable[[Vitals], Reading]:
    return lambda vitals: vitals.current.model.status()[key] if vitals.current.model else None


def _evicted(vitals: Vitals) -> Reading:
    status = vitals.current.model and vitals.current.model.status()
    return {kind: status[f"evicted_{kind}"] for kind in EVICTED} if status else None


def _omitted(vitals: Vitals) -> Reading:
    model = vitals.current.model
    return {OMISSIONS[code][0]: count for code, count in model.engine.omissions().items()} if model else None


def _age(moment: float | None) -> float | None:
    return None if moment is None else max(time.time() - moment, 0)


def _checkpoint_age(vitals: Vitals) -> Reading:
    manifest = vitals.current.persistent and vitals.current.persistent.manifest
    return _age(manifest.written_at / 1000) if manifest else None


METRICS = [
    Definition(
        "recsys_events_learned_total",
        "Interactions learned in the model's life, one per user and item.",
        _model("events_learned"),
    ),
    Definition("recsys_events_rejected_total", "Bad events skipped in the model's life.", _model("events_rejected")),
    Definition(
        "recsys_events_ignored_total",
        "Sound events left out in the model's life.",
        _model("events_ignored"),
    ),
    Definition("recsys_omissions_total", "The same by reason, but for those that 0.1.0 left out.", _omitted, "reason"),
    Definition(
        "recsys_rejections_total",
        "Bad events that this process has read.",
        lambda vitals: {reason: vitals.feed.rejections[reason] for reason in REASONS},
        "reason",
    ),
    Definition(
        "recsys_dead_letters_failed_total",
        "Rejected messages that could not be sent to the dead-letter topic.",
        lambda vitals: vitals.feed.dead_letters_failed,
    ),
    Definition(
        "recsys_consumer_lag",
        "Messages or file rows not yet read; 0 on a standby.",
        lambda vitals: vitals.feed.lag or 0,
    ),
    Definition(
        "recsys_learning_halted", "1 while a gap in the topic halts learning.", lambda vitals: vitals.feed.halted
    ),
    Definition(
        "recsys_missing_messages",
        "Messages that expired unread, while that halts learning.",
        lambda vitals: vitals.feed.missing_messages,
    ),
    Definition(
        "recsys_checkpoint_age_seconds",
        "Time since the newest checkpoint that this process wrote or read.",
        _checkpoint_age,
    ),
    Definition(
        "recsys_checkpoint_bytes_total",
        "Bytes of checkpoints that this process has written.",
        lambda vitals: vitals.checkpointer.bytes_written,
    ),
    Definition(
        "recsys_backup_age_seconds",
        "Time since the newest scheduled backup.",
        lambda vitals: _age(vitals.backups.backed_up_at),
    ),
    Definition(
        "recsys_vectors_published_total",
        "Vectors that this process has written to Redis.",
        lambda vitals: vitals.vector_publisher.vectors_written,
    ),
    Definition(
        "recsys_freshness_seconds",
        "From the latest events' reaching Kafka until their vectors were published.",
        lambda vitals: vitals.freshness,
    ),
    Definition(
        "recsys_hit_rate",
        "How often an event's item was in its user's top 20 just before, over the last 1,000 sampled.",
        lambda vitals: vitals.learner.quality.hit_rate("ranker"),
    ),
    Definition(
        "recsys_popular_hit_rate",
        "The same for the 20 most popular items.",
        lambda vitals: vitals.learner.quality.hit_rate("popular"),
    ),
    Definition(
        "recsys_requests_total",
        "Answers to API requests, and refusals.",
        lambda vitals: vitals.http.requests.copy(),
        "status",
    ),
    Definition(
        "recsys_longest_pause_seconds",
        "The longest that one batch has taken to learn in this process, with all that held it up.",
        lambda vitals: vitals.learner.longest_pause,
    ),
    Definition("recsys_users", "Users in the model.", _model("users")),
    Definition("recsys_items", "Items in the model.", _model("items")),
    Definition("recsys_erased_ids", "Erased users and aliases whose hashes the model holds.", _model("erased_ids")),
    Definition("recsys_memory_used_bytes", "What the model holds, as counted against its cap.", _model("memory_used")),
    Definition("recsys_max_memory_bytes", "That cap, `max_memory`.", _model("max_memory")),
    Definition(
        "recsys_evicted_total",
        f"What has gone for want of memory, in the model's life: {', '.join(EVICTED)}.",
        _evicted,
        "kind",
    ),
    Definition(
        "recsys_leader",
        "1 while this process learns and writes, 0 on a standby.",
        lambda vitals: vitals.current.leading,
    ),
    Definition(
        "recsys_outages",
        "Jobs that are waiting for Kafka or the store; the log names them.",
        lambda vitals: len(vitals.outages),
    ),
]


class _VitalsCollector(Collector):
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals

    def collect(self) -> Iterator[Metric]:
        for name, meaning, read, label in METRICS:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family, reading = kind(name, meaning, labels=[label] if label else []), read(self._vitals)
            if isinstance(reading, Mapping):
                for value, number in reading.items():
                    family.add_metric([value], number)
            elif reading is not None:
                family.add_metric([], reading)
            yield family


def registry_for(vitals: Vitals) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_VitalsCollector(vitals))
    ProcessCollector(registry=registry)
    return registry
