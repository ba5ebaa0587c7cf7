"""This module remembers idempotency keys for requests that name no conversation, and so leave nothing stored."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agentkit_serve.callers import Caller
from agentkit_serve.errors import invalid
from agentkit_serve.inbox import digest
from agentkit_serve.streams import LiveStream, Stream

_SECONDS_KEPT, _MOST_KEPT = 3600, 10_000
_Name = tuple[str | None, str, str]


class _First(NamedTuple):
    request: str
    at: float
    stream: Stream

    @property
    def weight(self) -> int:
        return self.stream.weight if isinstance(self.stream, LiveStream) else 0


class Repeats:
    """The streams of this process's last requests that had a key. They hold about `most_bytes` of events."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._firsts: dict[_Name, _First] = {}
        self._locks: weakref.WeakValueDictionary[_Name, asyncio.Lock] = weakref.WeakValueDictionary()

    async def once(
        self, caller: Caller, key: str, request: str, start: Callable[[], Awaitable[Stream]]
    ) -> Stream:
        """Return the stream of the caller's earlier request with this key, or else of `start()`.

        A key that comes again with another text as its `request` is `invalid_input`.
        """
        name, request = (caller.tenant, caller.user, digest(key)), digest(request)
        async with self._locks.setdefault(name, asyncio.Lock()):
            self._trim()
            if not (first := self._firsts.get(name)):
                first = self._firsts[name] = _First(request, time.monotonic(), await start())
        if first.request != request:
            raise invalid("this Idempotency-Key came with another request before", "Give each its own.")
        return first.stream

    def _trim(self) -> None:
        weight, too_old = sum(each.weight for each in self._firsts.values()), time.monotonic() - _SECONDS_KEPT
        for name, first in list(self._firsts.items()):
            if weight <= self._most_bytes and len(self._firsts) < _MOST_KEPT and first.at > too_old:
                return
            if not isinstance(first.stream, LiveStream) or first.stream.ended:
                weight -= self._firsts.pop(name).weight
