"""Whether a store can be written, and would keep what is written."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import redis

from recsys_daemon.cli.checks.findings import OK, PROBLEM, WARNING, Finding
from recsys_daemon.runtime.options import RunOptions
from recsys_stream.store.base import Store
from recsys_stream.store.redis import RedisStore

FULL_SHARE = 0.8
# Redis refuses a script with this first line wherever it would refuse a write: on a replica, or when full.
_WRITES_NOTHING = "#!lua\nreturn 1"


def check_store(store: Store, options: RunOptions) -> Iterator[Finding]:
    if options.backup_dir:
        yield _check_directory(options.backup_dir, "backups")
    if not isinstance(store, RedisStore):
        yield _check_directory(Path(options.store, options.prefix), "store")
        return
    with store.connection.calling() as (client, keys):
        client.ping()
        try:
            with client.pipeline() as transaction:
                transaction.watch(keys.term)
                transaction.unwatch()
                transaction.multi()
                transaction.eval(_WRITES_NOTHING, 1, keys.lease).execute()
            yield Finding(OK, "store", f"{store} answers and takes writes")
        except redis.ResponseError as error:
            yield Finding(
                PROBLEM,
                "store",
                f"{store} must be a primary, version 7 or later, that runs scripts and transactions: {error}",
            )
        try:
            info = client.info()
        except redis.ResponseError:
            info = {}
        yield from _check_memory(info)
        yield _check_persistence(client, info)


def _check_directory(folder: Path, subject: str) -> Finding:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding(OK, subject, f"{folder} can be written")
    return Finding(PROBLEM, subject, f"{nearest} must be a directory that this user may write to")


def _check_memory(info: dict[str, Any]) -> Iterator[Finding]:
    # From INFO, which managed services allow where they block CONFIG.
    policy, limit = info.get("maxmemory_policy"), info.get("maxmemory", 0)
    if policy is None:
        yield Finding(WARNING, "eviction", "Redis does not tell its maxmemory-policy; see that it is noeviction")
    elif policy.startswith("allkeys"):
        yield Finding(PROBLEM, "eviction", f"maxmemory-policy {policy} can evict checkpoints; set it to noeviction")
    else:
        yield Finding(OK, "eviction", f"maxmemory-policy {policy} evicts none of the model's keys")
    if limit and info["used_memory"] > FULL_SHARE * limit:
        yield Finding(WARNING, "memory", f"Redis uses {info['used_memory'] / limit:.0%} of its maxmemory; raise it")


def _check_persistence(client: Any, info: dict[str, Any]) -> Finding:
    advice = "set appendonly yes, or take backups with --backup-dir"
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding(PROBLEM, "persistence", "Redis's last write to its disk failed; see its log")
    if info.get("aof_enabled"):
        return Finding(OK, "persistence", "the append-only file is on")
    try:
        takes_snapshots = any(client.config_get("save").values())
    except redis.ResponseError:
        return Finding(WARNING, "persistence", f"no append-only file is seen, and CONFIG is blocked; {advice}")
    loss = "what was learned since its last snapshot" if takes_snapshots else "the model"
    return Finding(WARNING, "persistence", f"a restart of Redis loses {loss}; {advice}")
