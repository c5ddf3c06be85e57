"""K-means over user or item vectors, with group numbers that last while the model moves."""

import collections
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from recsys_stream.errors import InputError
from recsys_stream.events.schema import Id, id_bytes
from recsys_stream.model.engine import Engine
from recsys_stream.model.numeric.top_k import Floats
from recsys_stream.model.serving import descriptions, lists
from recsys_stream.model.storage.registry import RowNumbers

MOST_GROUPS = 100
FITTED_MEMBERS = 50_000
ANCHORS = 40  # members remembered per group, by which it is known again
REMEMBERED_SEGMENTATIONS = 4
WORTH_RENUMBERING = 0.99  # a fresh fit replaces the continued one only if it is this much tighter
SHOWN = 5
FEATURE_SAMPLE = 200
_ROWS_PER_TURN = 4096
_NOTE = "segments"


@dataclass(frozen=True)
class Group:
    id: int
    size: int
    typical_items: list[str]
    features: list[str]  # "field=value", the most telling first


@dataclass(frozen=True)
class Segments:
    of: str
    groups: list[Group]
    centres: Floats = field(repr=False)
    table: pa.Table = field(repr=False)  # id and group, for every member
    inertia: float  # the sum of squared distances to the centres
    member_named: Callable[[bytes], bytes] = field(repr=False)

    def __iter__(self) -> Iterator[Group]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def group_of(self, member: Id) -> int | None:
        """An alias is in its account's group."""
        place = self.table["id"].index(self.member_named(id_bytes(member)).decode(errors="replace")).as_py()
        return None if place < 0 else int(self.table["group"][place].as_py())

    def map(self) -> Floats:
        """A point for each group, from -1 to 1, along the two directions in which the groups differ most."""
        left, strengths, _ = np.linalg.svd(self.centres - self.centres.mean(0), full_matrices=False)
        points = np.pad(left * strengths, ((0, 0), (0, 2)))[:, :2]
        return np.asarray(points / np.maximum(np.abs(points).max(0), 1e-9))

    def members(self, group: int) -> list[str]:
        return list(self.table["id"].filter(np.asarray(self.table["group"]) == group).to_pylist())


class _Population:
    def __init__(self, engine: Engine, of: str) -> None:
        self.engine, self.is_users = engine, of == "users"
        self.names = engine.users if self.is_users else engine.items
        with engine.lock:
            self.extent = self.names.extent()

    def member_named(self, name: bytes) -> bytes:
        with self.engine.lock:
            row = self.names.find_one(name) if self.is_users else 0
            return self.names.spell(np.array(descriptions.ring_of(self.engine.reader, row)[:1]))[0] if row else name

    def read(self, rows: RowNumbers) -> tuple[RowNumbers, Floats]:
        """Those of the rows that are members, and their factors. Hold the engine's lock."""
        engine = self.engine
        rows = engine.accounts(rows) if self.is_users else self.names.live(rows)
        vectors = engine.user_vectors(rows) if self.is_users else engine.item_vectors(rows)
        return rows, vectors[:, : engine.settings.factors]

    def read_in_turns(self, rows: RowNumbers) -> tuple[RowNumbers, Floats]:
        parts = []
        for start in range(0, max(len(rows), 1), _ROWS_PER_TURN):
            with self.engine.lock:
                parts.append(self.read(rows[start : start + _ROWS_PER_TURN]))
        return np.concatenate([rows for rows, _ in parts]), np.concatenate([vectors for _, vectors in parts])


def segment(engine: Engine, of: str, k: int, like: Mapping[Id, int] | None = None) -> Segments:
    if of not in ("users", "items"):
        raise InputError(f'of must be "users" or "items", not {of!r}')
    if k > MOST_GROUPS:
        raise InputError(f"k may be {MOST_GROUPS} at most")
    people, key = _Population(engine, of), f"{of}/{k}"
    drawn = min(people.extent, FITTED_MEMBERS * people.extent // max(len(people.names), 1) + 1)
    rows, vectors = people.read_in_turns(np.sort(np.random.default_rng(0).choice(people.extent, drawn, replace=False)))
    if not engine.settings.factors or len(np.unique(vectors[: 100 * k], axis=0)) < k > len(np.unique(vectors, axis=0)):
        raise InputError(f"k is {k}, and there are fewer {of} than that with vectors of their own")
    with threadpool_limits(1):  # the other core is the learner's
        centres = _fit(vectors, k, _earlier_centres(people, k, like, engine.notes.get(_NOTE, {}).get(key)))
        table, inertia = _assign(people, centres)
        labels, distances = _nearest(vectors, centres)
    samples = [rows[labels == group][np.argsort(distances[labels == group], kind="stable")] for group in range(k)]
    with engine.lock:
        anchors = [people.names.references(members[:ANCHORS]).tolist() for members in samples]
        earlier = [(name, note) for name, note in engine.notes.get(_NOTE, {}).items() if name != key]
        engine.notes = engine.notes | {_NOTE: dict([*earlier[1 - REMEMBERED_SEGMENTATIONS :], (key, anchors)])}
    sizes, features = np.bincount(table["group"], minlength=k), _telling_features(people, samples)
    groups = [
        Group(
            group,
            int(sizes[group]),
            _typical_items(people, samples[group], centres[group] - vectors.mean(0)),
            features[group],
        )
        for group in range(k)
    ]
    return Segments(of, groups, centres, table, inertia, people.member_named)


def _earlier_centres(people: _Population, k: int, like: Mapping[Id, int] | None, anchors: Any) -> Floats | None:
    """Where the members of each earlier group are now."""
    with people.engine.lock:
        if like is not None:
            members: dict[int, list[bytes]] = {group: [] for group in range(k)}
            for member, group in like.items():
                if group in members and len(members[group]) < _ROWS_PER_TURN // 4:
                    members[group].append(id_bytes(member))
            groups = [people.names.find(ids) for ids in members.values()]
        else:
            groups = [people.names.resolve(np.array(stored, np.int64)) for stored in anchors or []]
    found = [people.read_in_turns(rows)[1] for rows in groups]
    if not any(map(len, found)):
        return None
    return np.array([vectors.mean(0) if len(vectors) else np.zeros(vectors.shape[1]) for vectors in found], np.float32)


def _fit(vectors: Floats, k: int, earlier: Floats | None) -> Floats:
    fit = KMeans(k, n_init=10 if len(vectors) < 10_000 else 3, max_iter=100, random_state=0).fit(vectors)
    if earlier is None:  # numbered by their oldest members
        firsts = [np.argmax(fit.labels_ == group) for group in range(k)]
        return np.asarray(fit.cluster_centers_[np.argsort(firsts)])
    continued = KMeans(k, init=earlier, n_init=1, max_iter=100).fit(vectors)
    centres = (fit if fit.inertia_ < WORTH_RENUMBERING * continued.inertia_ else continued).cluster_centers_
    _, order = linear_sum_assignment(((earlier[:, None] - centres[None]) ** 2).sum(2))
    return np.asarray(centres[order])


def _nearest(vectors: Floats, centres: Floats) -> tuple[NDArray[np.intp], Floats]:
    distances = (centres**2).sum(1) - 2 * vectors @ centres.T
    return distances.argmin(1), distances.min(1) + (vectors**2).sum(1)


def _assign(people: _Population, centres: Floats) -> tuple[pa.Table, float]:
    chunks, inertia = [], 0.0
    for start in range(0, people.extent, _ROWS_PER_TURN):
        with people.engine.lock:
            rows, vectors = people.read(np.arange(start, min(start + _ROWS_PER_TURN, people.extent)))
            ids = people.names.as_column(rows)
        labels, distances = _nearest(vectors, centres)
        chunks.append(pa.record_batch({"id": ids, "group": labels.astype(np.int32)}))
        inertia += float(distances.sum(dtype=np.float64))
    return pa.Table.from_batches(chunks), inertia


def _typical_items(people: _Population, members: RowNumbers, leaning: Floats) -> list[str]:
    """Of users, what they lean to more than others do. Of items, the most popular."""
    engine = people.engine
    with engine.lock:
        if people.is_users:
            engine.update_sketch()
            rows = lists.for_leaning(engine.reader, leaning, SHOWN)
        else:
            members = engine.items.live(members)
            rows = members[np.argsort(-engine.items.rows["popularity"][members], kind="stable")[:SHOWN]]
        return [item.decode() for item in engine.items.spell(rows)]


def _telling_features(people: _Population, samples: list[RowNumbers]) -> list[list[str]]:
    """Those that are most over-represented in each group."""
    shares: list[dict[str, float]] = []
    overall: dict[str, float] = collections.defaultdict(float)
    for members in samples:
        rows = members[:: len(members) // FEATURE_SAMPLE + 1].tolist()
        counts: collections.Counter[str] = collections.Counter()
        for row in rows:
            with people.engine.lock:
                counts.update(descriptions.learned_features(people.engine.reader, people.is_users, row))
        shares.append({name: count / len(rows) for name, count in counts.items()})
        for name, share in shares[-1].items():
            overall[name] += share * len(members) / sum(map(len, samples))
    excesses = [sorted(((overall[name] - share, name) for name, share in group.items())) for group in shares]
    return [[name for lack, name in group[:SHOWN] if lack < -0.05] for group in excesses]
