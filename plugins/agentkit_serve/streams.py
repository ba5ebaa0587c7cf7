"""A stream is one run as the server shows it: its events for any number of readers, and in the end its outcome."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from agentkit import AgentError, AnyEvent, Usage, Waiting
from agentkit.authoring import dump_json, load_json
from agentkit_serve.positions import Position

Batch = list[tuple[str, AnyEvent]]
_LARGEST_BATCH = 256
_EVENT_BYTES = 400


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a run ended. `status` is the reason of its `stopped` event, or `cut_off` if its server died."""

    status: str
    output: Any = field(default=None, repr=False)
    waiting: tuple[Waiting, ...] = field(default=(), repr=False)
    error: AgentError | None = None
    usage: Usage = field(default_factory=Usage)

    def to_dict(self) -> dict[str, Any]:
        """Return the outcome as JSON data. What is `waiting` is under `pending`."""
        return {
            "status": self.status,
            "output": load_json(dump_json(self.output)),
            "pending": [waiting_to_dict(each) for each in self.waiting],
            "error": self.error and self.error.to_dict(),
            "usage": self.usage.to_dict(),
        }


def waiting_to_dict(waiting: Waiting) -> dict[str, Any]:
    call = {"id": waiting.call.id, "name": waiting.call.name, "arguments": waiting.call.arguments}
    return {
        **call,
        "call": call,
        "kind": waiting.kind,
        "question": waiting.question,
        "schema": waiting.schema,
    }


class Stream:
    """A run, from a prompt or a resumption up to its next stop. Leaving it does not end the run.

    `conversation` is None for a run that has none, until that is suspended. A run of another process, or one that
    ended long ago, has only its stored steps: whole messages, and no deltas.
    """

    def __init__(self, id: str, conversation: str | None) -> None:
        self.run_id, self.conversation = id, conversation

    async def __aiter__(self) -> AsyncIterator[AnyEvent]:
        """Every event from the first. The last is the `stopped` of the run as a whole."""
        async for events in self.bursts():
            for event in events:
                yield event

    async def bursts(self) -> AsyncIterator[list[AnyEvent]]:
        """Every event from the first, as many at a time as there are."""
        async for batch in self.batches():
            yield [event for _, event in batch]

    def batches(self, after: str | None = None) -> AsyncIterator[Batch]:
        """The events that follow the one whose id is `after`, each with its id, as many at a time as there are."""
        raise NotImplementedError

    async def outcome(self) -> Outcome:
        """Wait for the run's end."""
        raise NotImplementedError

    def is_delegated(self, event: AnyEvent) -> bool:
        """Whether an event is of a run that answers another member of a team, and not the caller."""
        return False


class LiveStream(Stream):
    """A run of this process. Each reader is only a place in one list, so a stalled one holds up nobody."""

    def __init__(self, id: str, conversation: str | None) -> None:
        super().__init__(id, conversation)
        self.events: list[AnyEvent] = []
        self.weight = 0
        self.ended: Outcome | None = None
        self._counts: list[int] = []
        self._delegates: set[str] = set()
        self._news: asyncio.Event | None = None

    def add(self, event: AnyEvent, *, delegated: bool) -> None:
        if delegated:
            self._delegates.add(event.run_id)
        self.weight += _EVENT_BYTES + (
            len(dump_json(event.message.to_dict())) * 3 if event.type == "message" else 0
        )
        self.events.append(event)
        self._counts.append(
            (self._counts[-1] if self._counts else 0) + (event.type == "message" and not delegated)
        )
        self._wake()

    def end(self, outcome: Outcome) -> None:
        self.ended = outcome
        self._wake()

    def is_delegated(self, event: AnyEvent) -> bool:
        return event.run_id in self._delegates

    async def bursts(self, at: int = 0) -> AsyncIterator[list[AnyEvent]]:
        while (events := self.events[at : at + _LARGEST_BATCH]) or not self.ended:
            if events:
                at += len(events)
                yield events
            else:
                await self._wait()

    async def batches(self, after: str | None = None) -> AsyncIterator[Batch]:
        had = Position.after(after, self.run_id)
        if (place := had.events) is None:
            return
        async for events in self.bursts(place):
            batch = Batch()
            for event in events:
                if now := self._step(had, place):
                    batch.append(((had := now).id(self.run_id), event))
                place += 1
            if batch:
                yield batch

    def _step(self, had: Position, place: int) -> Position | None:
        """The position after an event, or None if the stored steps have taken the reader past that."""
        event, is_last = self.events[place], self.ended and place == len(self.events) - 1
        now = Position(None if is_last else place + 1, max(had.messages, self._counts[place]), had.asked)
        if event.type == "approval_requested":
            return now.asking(event.call.id)
        return now if is_last or not place or self._counts[place - 1] >= had.messages else None

    async def outcome(self) -> Outcome:
        while not self.ended:
            await self._wait()
        return self.ended

    async def _wait(self) -> None:
        self._news = self._news or asyncio.Event()
        await self._news.wait()

    def _wake(self) -> None:
        if self._news:
            self._news.set()
            self._news = None
