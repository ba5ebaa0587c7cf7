"""Which of an agent's runs may work now, and which wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from agentkit.contracts.errors import AgentError
from agentkit.hosting.tasks import Outcome
from agentkit.run.queues import Queue, Queues

# The runs that the current task is working for, outermost first. Tasks and tool threads inherit it.
_within: ContextVar[tuple[Ticket, ...]] = ContextVar("agentkit_runs", default=())


class Admission:
    """An agent's live runs."""

    def __init__(self, concurrent_runs: int) -> None:
        self.slots = asyncio.Semaphore(concurrent_runs)
        self.size = concurrent_runs
        self.live: dict[Ticket, asyncio.Task[Outcome]] = {}
        self.queues = Queues()
        self.closed = False

    def check_open(self, operation: str) -> None:
        if self.closed:
            raise AgentError("closed", "the agent is closed", operation=operation, hint="Build another.")

    def enclosing(self) -> list[Ticket]:
        """This agent's live runs that the caller is a part of."""
        return [ticket for ticket in _within.get() if ticket in self.live]

    def deadlocked(self, on_the_way: tuple[Admission, ...] = ()) -> bool:
        """Whether every slot is held by a run that waits, in the end, for a slot that cannot come free."""
        if self in on_the_way:
            return True
        held_up = [
            t for t in self.live if any(each.deadlocked((*on_the_way, self)) for each in set(t.waits_for))
        ]
        return len(held_up) >= self.size

    def close(self) -> dict[asyncio.Task[Outcome], str]:
        """End every run, and return their tasks."""
        self.closed = True
        for ticket in self.live:
            ticket.stop("the agent was closed")
        return dict.fromkeys(self.live.values(), "a run")


class Ticket:
    """One run's place, from its start until it has wholly ended."""

    def __init__(self, admission: Admission, stop: Callable[[str], Any]) -> None:
        self._admission, self.stop = admission, stop
        self.waits_for: list[Admission] = []
        """The agents at which runs that were started inside this one are queued."""
        self._has_slot = False
        self._queue: Queue | None = None

    async def wait(self, conversation: str | None) -> None:
        """Return when the run may work. From then on, the calling task counts as inside it."""
        admission, outer = self._admission, _within.get()
        for ticket in outer:
            ticket.waits_for.append(admission)
        try:
            if outer and admission.slots.locked() and admission.deadlocked():
                raise AgentError(
                    "limit",
                    "a run started inside another would wait for it for ever: concurrent_runs is used up",
                    detail="concurrent_runs",
                    operation="run",
                    phase="request",
                    hint="Raise limits.concurrent_runs.",
                )
            if conversation:  # First, so that a run which waits for another holds no slot meanwhile.
                await (queue := admission.queues.of(conversation)).acquire()
                self._queue = queue
                queue.enter()
            await admission.slots.acquire()
        finally:
            for ticket in outer:
                ticket.waits_for.remove(admission)
        self._has_slot = True
        _within.set((*_within.get(), self))

    def leave(self) -> None:
        if self._queue:
            self._queue.release()
            self._queue = None
        del self._admission.live[self]
        del self.stop  # A task that outlives the run may still hold this ticket.
        if self._has_slot:
            self._admission.slots.release()
