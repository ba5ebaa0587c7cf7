"""Taking turns on a conversation, without ever waiting in a circle."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Sequence
from contextvars import ContextVar

from agentkit.contracts.errors import AgentError

# The turns that the current task works within. Each list is that turn's `_waits_for`, and tells it from later ones.
_within: ContextVar[tuple[tuple[Queue, list[Queue]], ...]] = ContextVar("agentkit_turns", default=())


class Queue:
    """The runs or calls on one conversation."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waits_for: list[Queue] | None = None
        """During a turn, the queues at which work that was started inside it waits."""

    async def acquire(self) -> None:
        turns = {queue: waits for queue, waits in _within.get() if queue._waits_for is waits}
        if self in turns:
            message = "a run started inside another on the same conversation would wait for it for ever"
            raise AgentError(
                "conflict", message, operation="run", phase="history", hint="Give it another conversation."
            )
        if turns and self._awaits(list(turns)):
            message = "runs started inside others would wait for each other's conversations for ever"
            hint = "Give the inner runs other conversations."
            raise AgentError("limit", message, detail="cycle", operation="run", phase="history", hint=hint)
        for waits in turns.values():
            waits.append(self)
        try:
            await self._lock.acquire()
        finally:
            for waits in turns.values():
                waits.remove(self)
        self._waits_for = []

    def enter(self) -> None:
        """Count the calling task, and those that it starts, as inside the turn that was acquired."""
        assert self._waits_for is not None
        _within.set((*_within.get(), (self, self._waits_for)))

    def release(self) -> None:
        self._waits_for = None
        self._lock.release()

    def _awaits(self, queues: Sequence[Queue]) -> bool:
        return any(each in queues or each._awaits(queues) for each in self._waits_for or ())


class Queues:
    """By a conversation's key. A queue goes when nobody holds it."""

    def __init__(self) -> None:
        self._queues: weakref.WeakValueDictionary[str, Queue] = weakref.WeakValueDictionary()

    def of(self, key: str) -> Queue:
        return self._queues.get(key) or self._queues.setdefault(key, Queue())
