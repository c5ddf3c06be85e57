"""Finds a table's rows by a hash. It is derived from the rows, and never saved.

Linear hashing: the index grows by splitting one bucket at a time, so learning never pauses for it.
"""

from recsys_stream.jit import routine, step
from recsys_stream.model.records import I4, I8, Record
from recsys_stream.model.storage.table import Table, at, prefetch


class Bucket(Record):
    first: I4


class Link(Record):
    key: I4  # 0 for a row that is not indexed
    next: I4


class Index(Record):
    buckets: Table[Bucket]
    links: Table[Link]  # one per row
    mask: I8
    secret: I8  # odd and random, so that nobody can choose ids that share a bucket


def buckets_for(rows: int) -> int:
    return rows + 2


@step
def _key(index: Index, hashed: int) -> int:
    return int(((hashed * index.secret) >> 33) & 0x7FFFFFFF) or 1


@step
def _bucket(index: Index, key: int) -> int:
    bucket = key & index.mask
    return int(bucket if bucket < index.buckets.extent.used else bucket & (index.mask >> 1))


@step
def prefetch_bucket(index: Index, hashed: int) -> None:
    prefetch(index.buckets, _bucket(index, _key(index, hashed)))


@step
def bucket_head(index: Index, hashed: int) -> int:
    return int(at(index.buckets, _bucket(index, _key(index, hashed))).first)


@step
def prefetch_link(index: Index, hashed: int, second: bool) -> None:
    row = bucket_head(index, hashed)
    prefetch(index.links, at(index.links, row).next if second else row)


@step
def likely_match(index: Index, hashed: int) -> int:
    """Among a bucket's first three rows, and with no branch to mispredict."""
    key, first = _key(index, hashed), bucket_head(index, hashed)
    second = int(at(index.links, first).next)
    later = second if at(index.links, second).key == key else int(at(index.links, second).next)
    return first if at(index.links, first).key == key else later


@step
def next_match(index: Index, hashed: int, after: int) -> int:
    """The next row after `after`, or the first after 0, that may have this hash."""
    key = _key(index, hashed)
    row = at(index.links, after).next if after else bucket_head(index, hashed)
    while row and at(index.links, row).key != key:
        row = at(index.links, row).next
    return int(row)


@step
def _push(index: Index, row: int) -> None:
    link = at(index.links, row)
    bucket = at(index.buckets, _bucket(index, link.key))
    link.next = bucket.first
    bucket.first = row


@routine
def insert(index: Index, hashed: int, row: int) -> None:
    extent = index.buckets.extent
    extent.live += 1
    while extent.used < extent.live:
        if extent.used > index.mask:
            index.mask = index.mask * 2 + 1
        split = at(index.buckets, extent.used & (index.mask >> 1))
        prefetch(index.links, at(index.buckets, (extent.used + 8) & (index.mask >> 1)).first)
        soon = at(index.buckets, (extent.used + 4) & (index.mask >> 1))
        prefetch(index.links, at(index.links, soon.first).next)
        extent.used += 1
        moving, split.first = split.first, 0
        while moving:
            following = at(index.links, moving).next
            _push(index, moving)
            moving = following
    at(index.links, row).key = _key(index, hashed)
    _push(index, row)


@routine
def remove(index: Index, row: int) -> None:
    link = at(index.links, row)
    if not link.key:
        return
    bucket = at(index.buckets, _bucket(index, link.key))
    if bucket.first == row:
        bucket.first = link.next
    else:
        before = at(index.links, bucket.first)
        while before.next != row:
            before = at(index.links, before.next)
        before.next = link.next
    link.key = link.next = 0
    index.buckets.extent.live -= 1
