"""Logs as Redis lists. Each call on a log is one Lua script, which the server runs atomically."""

from collections.abc import Sequence
from typing import Any

from redis.asyncio import Redis
from redis.commands.core import AsyncScript

from agentkit import AgentError, LogPage
from agentkit_redis.failures import classified

# A script that fails is not rolled back, so each checks all of its keys before it writes any.
_LOCATE = """
local list, bounds, index, key = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local stored = redis.call('HGET', bounds, key)
local head, tail = string.match(stored or '0 0', '^(%d+) (%d+)$')
head, tail = tonumber(head), tonumber(tail)
local listed = redis.call('ZSCORE', index, key)
if not head or redis.call('LLEN', list) ~= tail - head or (not stored) ~= (not listed) then
    return redis.error_reply('DAMAGED the log does not match its bounds or the index')
end
local function save() redis.call('HSET', bounds, key, string.format('%d %d', head, tail)) end
"""

_APPEND = """
if tail ~= tonumber(ARGV[2]) then return 0 end
if #ARGV == 2 then return 1 end
-- In batches, since Lua unpacks only a few thousand values at once.
for first = 3, #ARGV, 1000 do
    redis.call('RPUSH', list, unpack(ARGV, first, math.min(first + 999, #ARGV)))
end
tail = tail + #ARGV - 2
save()
redis.call('ZADD', index, 0, key)
return 1
"""

_READ = """
local start = math.min(math.max(tonumber(ARGV[2]), head), tail)
local stop = math.min(start + tonumber(ARGV[3]), tail)
if stop <= start then return {{}, start, tail} end
return {redis.call('LRANGE', list, start - head, stop - head - 1), start, tail}
"""

_TRUNCATE = """
local before = math.min(tonumber(ARGV[2]), tail)
if before <= head then return end
redis.call('LTRIM', list, before - head, -1)
head = before
save()
"""


class RedisStore:
    """A `StateStore` on a client that its caller owns."""

    def __init__(self, client: Redis, namespace: str) -> None:
        self._client = client
        # A namespace holds no brace, so no key of one can spell a key of another.
        self._prefix = f"{{{namespace}}}:"
        self._index = f"{self._prefix}keys"
        self._append = client.register_script(_LOCATE + _APPEND)
        self._read = client.register_script(_LOCATE + _READ)
        self._truncate = client.register_script(_LOCATE + _TRUNCATE)

    async def append(self, key: str, entries: Sequence[bytes], *, expected: int) -> None:
        if not await self._run(self._append, key, expected, *entries):
            raise AgentError("conflict", "another writer changed the log", hint="Read it, and try again.")

    async def read(self, key: str, *, start: int = 0, limit: int = 1000) -> LogPage:
        return LogPage(*await self._run(self._read, key, start, limit))

    async def truncate(self, key: str, *, before: int) -> None:
        await self._run(self._truncate, key, before)

    async def keys(self, prefix: str, *, after: str = "", limit: int = 100) -> Sequence[str]:
        # Members with equal scores are in byte order, and no ASCII key holds the byte 0xff.
        low = f"({after}" if after and after >= prefix else f"[{prefix}"
        high = b"(" + prefix.encode() + b"\xff"
        with classified():
            found: Any = await self._client.zrangebylex(self._index, low, high, 0, limit)
        return [key.decode() for key in found]

    async def _run(self, script: AsyncScript, key: str, *arguments: int | bytes) -> Any:
        names = [f"{self._prefix}log:{key}", f"{self._prefix}bounds", self._index]
        with classified():
            return await script(names, [key, *arguments])
