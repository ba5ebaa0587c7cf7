"""An agentkit store that keeps logs in Redis or Valkey."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import pydantic
from pydantic_core import PydanticCustomError
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

import agentkit
from agentkit import AgentError, LogPage
from agentkit.authoring import Seconds

# The client lets a URL override any option, among them the decoding and retries that the store relies on.
_URL_OPTIONS = {"db", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}

# Each call on a log is one script, which the server runs atomically but does not roll back if it fails.
# So each begins with this, which checks all of its keys before any is written.
_PRELUDE = """
local list, bounds, index, key = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local stored, listed = redis.call('HGET', bounds, key), redis.call('ZSCORE', index, key)
local first, stop = string.match(stored or '0 0', '^(%d+) (%d+)$')
first, stop = tonumber(first), tonumber(stop)
if not first or redis.call('LLEN', list) ~= stop - first or (not stored) ~= (not listed) then
    return redis.error_reply('DAMAGED the log does not match its bounds or the index')
end
"""
_APPEND = """
if stop ~= tonumber(ARGV[2]) then return 0 end
if #ARGV == 2 then return 1 end
-- In batches, since Lua unpacks only a few thousand values at once.
for i = 3, #ARGV, 1000 do redis.call('RPUSH', list, unpack(ARGV, i, math.min(i + 999, #ARGV))) end
redis.call('HSET', bounds, key, string.format('%d %d', first, stop + #ARGV - 2))
redis.call('ZADD', index, 0, key)
return 1
"""
_READ = """
local start = math.min(math.max(tonumber(ARGV[2]), first), stop)
local count = math.min(tonumber(ARGV[3]), stop - start)
if count <= 0 then return {{}, start, stop} end
return {redis.call('LRANGE', list, start - first, start - first + count - 1), start, stop}
"""
_TRUNCATE = """
local count = math.min(tonumber(ARGV[2]), stop) - first
if count <= 0 then return end
-- LTRIM goes first: a full server refuses HSET, unless the script has already written.
redis.call('LTRIM', list, count, -1)
redis.call('HSET', bounds, key, string.format('%d %d', first + count, stop))
"""


class Settings(agentkit.Settings):
    url: pydantic.SecretStr = pydantic.Field(
        description="redis://user:password@host:port/db, or rediss:// for TLS, or unix:///path."
    )
    namespace: str = pydantic.Field(
        default="agentkit", pattern=r"^[A-Za-z0-9_.:-]+$", description="Keeps apart stores in one database."
    )
    timeout: Seconds = pydantic.Field(default=10, description="Time to connect, and to wait for a reply.")
    connections: int = pydantic.Field(default=16, gt=0, description="Calls at once; others wait.")

    @pydantic.field_validator("url")
    @classmethod
    def _check_url(cls, url: pydantic.SecretStr) -> pydantic.SecretStr:
        if not _usable(url.get_secret_value().strip()):
            raise PydanticCustomError(
                "url",
                "should be like redis://:password@host:6379/0, with the password percent-encoded, "
                f"and no options but {', '.join(sorted(_URL_OPTIONS))}",
            )
        return url


class RedisStore:
    """A `StateStore` on a client that its caller owns."""

    def __init__(self, client: Redis, namespace: str) -> None:
        self._client = client
        # A namespace holds no brace, so no key of one can spell a key of another.
        self._prefix = f"{{{namespace}}}:"

    async def append(self, key: str, entries: Sequence[bytes], *, expected: int) -> None:
        if not await self._run(_APPEND, key, expected, *entries):
            raise AgentError("conflict", "another writer changed the log", hint="Read it, and try again.")

    async def read(self, key: str, *, start: int = 0, limit: int = 1000) -> LogPage:
        return LogPage(*await self._run(_READ, key, start, limit))

    async def truncate(self, key: str, *, before: int) -> None:
        await self._run(_TRUNCATE, key, before)

    async def keys(self, prefix: str, *, after: str = "", limit: int = 100) -> Sequence[str]:
        # Members with equal scores are in byte order, and U+0080 sorts after all of ASCII.
        low, high = f"({after}" if after and after >= prefix else f"[{prefix}", f"({prefix}\x80"
        with _classified():
            found: Any = await self._client.zrangebylex(f"{self._prefix}keys", low, high, 0, limit)
        return [key.decode() for key in found]

    async def _run(self, script: str, key: str, *arguments: int | bytes) -> Any:
        names = [self._prefix + name for name in (f"log:{key}", "bounds", "keys")]
        with _classified():
            return await self._client.eval(_PRELUDE + script, len(names), *names, key, *arguments)


@agentkit.hookimpl
@contextlib.asynccontextmanager
async def agentkit_open_store(settings: Settings, host: agentkit.Host) -> AsyncIterator[agentkit.StateStore]:
    url = settings.url.get_secret_value()
    if password := urlsplit(url).password:
        host.add_secret(password)
        host.add_secret(unquote(password))
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=settings.connections,
        timeout=settings.timeout,
        socket_timeout=settings.timeout,
        socket_connect_timeout=settings.timeout,
        # An append that is sent again after a lost reply would conflict with itself.
        retry=Retry(NoBackoff(), 0),
    )
    async with contextlib.aclosing(Redis.from_pool(pool)) as client:
        with _classified():
            await client.ping()
        yield RedisStore(client, settings.namespace)


def _usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    options = parse_qs(parts.query)
    allowed = _URL_OPTIONS if parts.scheme == "rediss" else {"db"}
    if parts.fragment or options.keys() - allowed or not options.get("db", ["0"])[0].isdecimal():
        return False
    if url.startswith("unix://"):
        return bool(parts.path)
    # The client would take a missing host as localhost, and a misspelt database as 0.
    located = parts.hostname and port != 0 and re.fullmatch(r"/?[0-9]*", parts.path)
    return url.startswith(("redis://", "rediss://")) and bool(located)


# detail: (what happened, what to do, whether it can pass)
_WORDING = {
    "authentication_rejected": ("rejected the credentials", "Check the user and password in url.", False),
    "permission_denied": ("denied a command", "Check the user's ACL, and that url is the primary's.", False),
    "service_unavailable": ("is loading its data or is busy", "Try again later.", True),
    "remote_deadline_exceeded": ("took too long", "Check the server's load, or raise timeout.", True),
    "transport_failure": ("could not be reached", "Check that it is running, and url.", True),
    "storage_full": ("is out of memory", "Raise its maxmemory, or delete conversations.", False),
    "corrupt_state": (
        "holds a log that was evicted or changed by another program",
        "Restore a backup or choose another namespace, and set maxmemory-policy to noeviction.",
        False,
    ),
    "storage_failure": ("failed a command", "Check its log, and the database's number in url.", False),
}

# The first match wins: the client makes the first two of these kinds of ConnectionError.
_BY_CLASS = {
    exceptions.AuthenticationError: "authentication_rejected",
    exceptions.BusyLoadingError: "service_unavailable",
    exceptions.NoPermissionError: "permission_denied",
    exceptions.ReadOnlyError: "permission_denied",
    exceptions.OutOfMemoryError: "storage_full",
    exceptions.TimeoutError: "remote_deadline_exceeded",
    exceptions.ConnectionError: "transport_failure",
    OSError: "transport_failure",
}
_BY_CODE = {"DAMAGED": "corrupt_state", "WRONGTYPE": "corrupt_state", "BUSY": "service_unavailable"}


@contextlib.contextmanager
def _classified() -> Iterator[None]:
    """Raise the client's exceptions as errors that are safe to log."""
    try:
        yield
    except (exceptions.RedisError, OSError) as exc:
        by_code = _BY_CODE.get(str(exc).partition(" ")[0], "storage_failure")
        detail = next((detail for kind, detail in _BY_CLASS.items() if isinstance(exc, kind)), by_code)
        what, hint, retryable = _WORDING[detail]
        raise AgentError(
            "integration",
            f"the Redis server {what}",
            detail=detail,
            hint=hint,
            retryable=retryable,
            native=exc,
        ) from None
