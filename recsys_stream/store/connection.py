"""A connection to the Redis primary that holds one model: alone, behind Sentinel, or in a cluster."""

import contextlib
import re
import ssl
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url, to_bool
from redis.retry import Retry

from recsys_stream.errors import OutageError, SettingsError
from recsys_stream.store import tls
from recsys_stream.store.base import REDIS_SCHEMES, FencedError, FullError, checked_prefix, is_redis

TIMEOUT_SECONDS = 5
SENTINEL_TIMEOUT_SECONDS, SENTINEL_EVERY_SECONDS = 0.5, 0.25
SCAN_KEYS = 5000

_URL = re.compile(
    r"(?P<scheme>rediss?)(?P<sentinel>\+sentinel)?://(?P<login>.*@)?(?P<hosts>[^/?]*)(?P<rest>.*)", re.DOTALL
)
_OWN_OPTIONS = ("sentinel_username", "sentinel_password", "hash_tag")
_FORMS = "redis://[[user]:password@]host:port[/db] or redis+sentinel://[[user]:password@]host:port,host:port/name[/db]"


class Keys:
    def __init__(self, prefix: str) -> None:
        base = f"{prefix}:".encode()
        self.user, self.item = base + b"user:", base + b"item:"  # followed by an id
        self.guest = base + b"guest"
        self.trending = base + b"trending"
        self.unavailable = base + b"unavailable"
        self.meta = base + b"meta"
        self.items = base + b"items"
        self.changes = base + b"changes"
        self.erasures = base + b"erasures"
        self.lease = base + b"lease"
        self.term = base + b"lease:term"
        self.checkpoint = base + b"checkpoint"
        self.pieces = base + b"checkpoint:pieces"
        self.piece = base + b"checkpoint:piece:"  # followed by a name


class Primary(NamedTuple):
    client: Any
    keys: Keys


class Connection:
    """Connects on first use, and looks for the primary again after any fault."""

    def __init__(self, url: str, prefix: str) -> None:
        if not is_redis(url):
            raise SettingsError(f"a Redis URL starts with {', '.join(REDIS_SCHEMES)}")
        self._prefix = checked_prefix(prefix)
        self.primary: Primary | None = None
        self._finding = threading.Lock()
        self._service: str | None = None
        self._asked_at = 0.0  # the sentinels
        self._shards: list[dict[str, Any]] = []  # the options for each primary of a cluster
        try:
            self._seeds, where = self._parse(url)
        except (ValueError, TypeError, redis.RedisError):
            # The library's message may quote a part of the password.
            raise SettingsError(f"the Redis URL is malformed; it reads {_FORMS}") from None
        self._name = f"Redis at {where}"

    def __str__(self) -> str:
        return self._name

    def connect(self) -> Primary:
        with self.calling() as primary:
            return primary

    @contextlib.contextmanager
    def calling(self) -> Iterator[Primary]:
        """Turns the client's errors into ours."""
        try:
            yield self.current() or self._connect()
        except redis.RedisError as error:
            raise self.failure(error) from error

    def current(self) -> Primary | None:
        """Without waiting. After a failover that Sentinel is told to make, the old primary goes on answering."""
        if self._service and self.primary and time.monotonic() > self._asked_at + SENTINEL_EVERY_SECONDS:
            self._asked_at = time.monotonic()
            threading.Thread(target=self._follow_sentinels, name="sentinels", daemon=True).start()
        return self.primary

    def scan_all(self, pattern: str) -> list[bytes]:
        """On every shard."""
        with self.calling() as primary:
            found = []
            for options in self._shards or [primary.client.options]:
                with _client(options) as client:
                    found += client.scan_iter(pattern, SCAN_KEYS)
            return found

    def failure(self, error: redis.RedisError) -> Exception:
        if str(error).startswith("FENCED"):
            return FencedError(f"{self} refused a write: {str(error).removeprefix('FENCED ')}")
        if isinstance(error, redis.OutOfMemoryError) or "because of: OOM" in str(error):
            return FullError(f"{self} is full: it has reached its maxmemory")
        self.primary = None
        if isinstance(error, redis.AuthenticationError):
            return OutageError(f"{self} refused the user name or password")
        return OutageError(f"cannot use {self}: {str(error).partition(chr(10))[0][:200]}")

    def close(self) -> None:
        primary, self.primary = self.primary, None
        if primary:
            primary.client.connection_pool.disconnect()

    def _parse(self, url: str) -> tuple[list[dict[str, Any]], str]:
        """The client's options for each host in the URL, and a name for them that holds no secret."""
        found = _URL.fullmatch(url)
        if found is None:
            urls, where = [url], urlsplit(url).path
        else:
            rest, where = found["rest"], found["hosts"]
            if found["sentinel"]:
                self._service, rest = re.match(r"/?([^/?]*)(.*)", rest, re.DOTALL).groups()  # type: ignore[union-attr]
            if (
                self._service == ""
                or re.search(r"[/?#]", found["login"] or "")
                or not re.fullmatch(r"(/\d*)?(\?.*)?", rest)
            ):
                raise ValueError
            urls = [f"{found['scheme']}://{found['login'] or ''}{host}{rest}" for host in where.split(",")]
        # No retries, so that no command is ever sent twice behind our back.
        defaults = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS, "protocol": 2}
        seeds = [defaults | {"retry": Retry(NoBackoff(), 0)} | parse_url(one) for one in urls]  # type: ignore[no-untyped-call]
        own = [{name: seed.pop(name, None) for name in _OWN_OPTIONS} for seed in seeds][-1]
        self._sentinel_login = {"username": own["sentinel_username"], "password": own["sentinel_password"], "db": 0}
        self._forces_tag = to_bool(own["hash_tag"])  # type: ignore[no-untyped-call]
        for seed in seeds:
            if seed.get(
                "ssl_ca_certs"
            ):  # Python 3.13 would refuse an authority that plain `openssl req -x509` has made
                seed.setdefault("ssl_exclude_verify_flags", [ssl.VERIFY_X509_STRICT])
        if not (seeds[0]["socket_timeout"] > 0 and seeds[0]["socket_connect_timeout"] > 0):
            raise ValueError
        redis.ConnectionPool(**seeds[0]).make_connection()  # finds unknown options, without connecting
        return seeds, where

    def _connect(self) -> Primary:
        with self._finding:
            if self.primary is None:
                for seed in self._seeds[:-1]:
                    with contextlib.suppress(redis.RedisError):
                        self.primary = self._find_primary(seed)
                        return self.primary
                self.primary = self._find_primary(self._seeds[-1])
            return self.primary

    def _find_primary(self, seed: dict[str, Any]) -> Primary:
        # The prefix is a hash tag, so one node holds all of a model's keys and can run its scripts.
        plain, tagged = Keys(self._prefix), Keys(f"{{{self._prefix}}}")
        if self._service:
            return Primary(_client(_at(seed, *self._ask_sentinel(seed))), tagged if self._forces_tag else plain)
        client = _client(seed)
        if self._forces_tag:  # a proxy finds the node
            return Primary(client, tagged)
        try:
            slots = client.execute_command("CLUSTER", "SLOTS")
        except redis.ResponseError:
            return _redirected(client, tagged) if _is_cluster(client) else Primary(client, plain)
        slot = redis.crc.key_slot(tagged.meta)
        nodes = {(host or seed["host"], port) for _, _, (host, port, *_), *_ in slots}
        for first, last, (host, port, *_), *_ in slots:
            if first <= slot <= last:
                options = _at(seed, host or seed["host"], port)
                self._shards = [options | _host(*node) for node in nodes]
                return Primary(_client(options), tagged)
        raise redis.ConnectionError("no node of the cluster serves this prefix")

    def _ask_sentinel(self, seed: dict[str, Any]) -> Any:
        quick = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], SENTINEL_TIMEOUT_SECONDS)
        with _client(seed | self._sentinel_login | quick) as sentinel:
            address = sentinel.sentinel_get_master_addr_by_name(self._service, return_responses=True)
        if not address:
            raise redis.ConnectionError(f"Sentinel knows no primary named {self._service}")
        return address

    def _follow_sentinels(self) -> None:
        primary, self._asked_at = self.primary, time.monotonic() + TIMEOUT_SECONDS
        for seed in self._seeds:
            with contextlib.suppress(redis.RedisError):
                if primary and not _host(*self._ask_sentinel(seed)).items() <= primary.client.options.items():
                    self.primary = None
                break
        self._asked_at = time.monotonic()


def _is_cluster(client: Any) -> bool:
    """For a user who may not ask about slots. Anybody may say HELLO, though a proxy may not know it."""
    try:
        facts = client.execute_command("HELLO")
    except redis.ResponseError:
        return False
    return (facts if isinstance(facts, dict) else dict(zip(facts[::2], facts[1::2], strict=True))).get(
        b"mode"
    ) == b"cluster"


def _redirected(client: Any, keys: Keys) -> Primary:
    try:
        client.get(keys.guest)
    except redis.exceptions.MovedError as moved:
        return Primary(_client(_at(client.options, moved.host or client.options["host"], moved.port)), keys)
    return Primary(client, keys)


def _at(seed: dict[str, Any], host: str | bytes, port: int | bytes) -> dict[str, Any]:
    """The options for a node that the seed has named. Its certificate may bear the seed's name, and not its address."""
    options = seed | _host(host, port)
    if seed.get("connection_class") is redis.SSLConnection and options["host"] != seed["host"]:
        try:
            with _client(options) as client:
                client.ping()
        except redis.ConnectionError as error:
            if "mismatch" not in str(error):
                raise
            return options | {"connection_class": tls.NamedConnection, "certified_name": seed["host"]}
    return options


def _client(options: dict[str, Any]) -> Any:
    # A reader may be shared by any number of threads.
    options = {"max_connections": 2**31} | options
    client: Any = redis.Redis.from_pool(redis.ConnectionPool(**options))
    client.options = options
    return client


def _host(host: str | bytes, port: int | bytes) -> dict[str, Any]:
    return {"host": host.decode() if isinstance(host, bytes) else host, "port": int(port)}
