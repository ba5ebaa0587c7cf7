"""Saving is a run's part in its conversation's log: joining it, writing each step, and saying how it ended."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.conversations.keys import conversation_key, is_listed
from agentkit.conversations.logs import Logs, until_won
from agentkit.conversations.recorder import Recorder
from agentkit.conversations.transcript import Transcript
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.appender import Overtime
from agentkit.run.options import RunRequest
from agentkit.run.scope import Scope

if TYPE_CHECKING:
    from agentkit.conversations.index import Index

T = TypeVar("T")


class Saving:
    """One run's writer. A run with no conversation is saved only if it is suspended, under an id made up then.

    `space` is the agent's name in the log's key, and `spare_id` the id to make up, if not the run's own.
    """

    def __init__(
        self, run: RunContext, scope: Scope, request: RunRequest, logs: Logs, space: str, spare_id: str | None
    ) -> None:
        self._run, self._scope, self.request = run, scope, request
        self._logs, self._space, self._spare_id = logs, space, spare_id
        self.conversation = run.conversation
        self.key: str | None = None if self.conversation is None else self._key_of(self.conversation)
        self.recorder: Recorder | None = None
        self.withdrawn = False
        """Whether the run's stored answer was refused after all, and so was never given."""
        self._transcript: Transcript | None = None
        self._index: Index | None = None
        self._released = False
        self._state: dict[str, str] = {}
        self._early: asyncio.Lock | None = None
        self._unsaved: list[tuple[str, dict[str, Any]]] = []

    async def read(self, window: HistorySettings) -> Transcript | None:
        if self.key:
            known = self._transcript or self._logs.borrow(self.key)
            if known.window not in (None, window):  # Another member of the team was shown less.
                known = Transcript(self.key)
            self._transcript = await self.fatally(self._logs.catch_up(known, "run"))
        return self._transcript

    async def join(self, begin: Callable[[Recorder], None]) -> None:
        """Write what `begin` notes at the end of the log, reading again if another process gets there first."""

        async def attempt() -> None:
            assert self.conversation
            if lost := self.recorder:
                self._transcript = await self._logs.catch_up(lost.transcript, "run")
            self._scope.check_live()
            assert self._transcript
            self.recorder = None
            recorder = Recorder(self._logs, self._transcript, self.conversation, self._run.run_id)
            # A store that sends a write twice reports a conflict with its own first try.
            runs, run_id = self._transcript.runs if lost else [], self._run.run_id
            if any(run.latest == run_id for run in runs[:-1]):
                message = "another run has taken over this conversation"
                raise AgentError("conflict", message, operation="run", phase="history")
            if not (runs and runs[-1].latest == run_id):
                begin(recorder)
            self.recorder = recorder
            recorder.start()
            # Side by side, a store can commit both writes at once. But should this one fail after a tombstone,
            # the index would list a conversation that was deleted.
            if side_by_side := self._transcript.begun or not self._transcript.end:
                self._note_use()
            await recorder.flush()
            if not side_by_side:
                self._note_use()

        if self._transcript:
            async with self._early or contextlib.nullcontext():
                await self.fatally(until_won(attempt))

    async def state(self, name: str, window: HistorySettings) -> str | None:
        """The JSON text that the conversation keeps under this name."""
        if self.key and not self._transcript:
            async with self._before_joining():
                await self.read(window)
        return self._known_state(name)

    async def update_state(
        self, name: str, change: Callable[[str | None], str], window: HistorySettings
    ) -> str:
        """A run that has joined is its conversation's only writer. Until then, it competes for the log's end."""
        if self.key and not self.recorder:
            async with self._before_joining():
                if not self.recorder:
                    write = functools.partial(self._update_early, name, change, window, os.urandom(8).hex())
                    return str(await until_won(write))
        old = self._known_state(name)
        if (new := change(old)) != old:
            self._state[name] = new
            self.note("state", name=name, json=new)
        await self.save()
        return new

    async def _update_early(
        self, name: str, change: Callable[[str | None], str], window: HistorySettings, write: str
    ) -> str:
        transcript = await self.read(window)
        assert transcript and self.conversation
        if transcript.state_write == write:  # A store that sent it twice has reported a conflict with itself.
            return transcript.state[name]
        if (new := change(old := transcript.state.get(name))) != old:
            recorder = Recorder(self._logs, transcript, self.conversation, self._run.run_id)
            recorder.note("state", name=name, json=new, id=write)
            await recorder.flush()
        return new

    def _known_state(self, name: str) -> str | None:
        return self._state.get(name) or (self._transcript.state.get(name) if self._transcript else None)

    def _before_joining(self) -> asyncio.Lock:
        self._early = self._early or asyncio.Lock()
        return self._early

    def note(self, type: str, **fields: Any) -> None:
        if self._released:  # Work that was given up has woken, and the log may be another run's by now.
            return
        if self.recorder:
            self.recorder.note(type, **fields)
        elif self.key is None:
            self._unsaved.append((type, fields))

    async def save(self) -> None:
        """Make the noted steps durable."""
        if self.recorder and not self.recorder.settled:
            await self.fatally(self.recorder.flush())

    def save_soon(self) -> None:
        """Begin to save, for a caller that cannot wait. The next `save` raises a failure."""
        if self.recorder:
            self.recorder.start()

    async def end(self, status: str, timeout: float, overtime: Overtime | None = None, **facts: Any) -> None:
        """Record how the run ended. A second call corrects the first."""
        if status == "suspended" and self.key is None:
            self._make_up_conversation()
        if self.recorder and self.recorder.failure and status in ("completed", "suspended"):
            raise self.recorder.failure  # It is that of a write which no step has waited for.
        if self.recorder and not self.recorder.failure:
            self.recorder.note("end", status=status, withdrawn=self.withdrawn or None, **facts)
            try:
                await self.recorder.flush(timeout, overtime)
            except AgentError:
                if status == "completed":  # Should the write yet go through, the caller was told otherwise.
                    self.recorder.note("end", status="error")
                raise
            if not self._index or self._index.last[1] != self.conversation:  # Another was used meanwhile.
                self._note_use()

    async def settle(self, timeout: float) -> None:
        """Wait briefly for the index, so that any process finds the conversation once the run has ended."""
        if self._index:
            await self._index.settle(timeout)

    def release(self) -> None:
        self._released = True
        if self.recorder:
            self.recorder.release()
        elif self._transcript:  # The run was refused before it wrote.
            self._logs.give_back(self._transcript)

    async def fatally(self, call: Awaitable[T]) -> T:
        """A store's failure ends the run at once, whichever task meets it and whatever would catch it."""
        try:
            return await call
        except AgentError as exc:
            if (
                exc.phase == "history"
            ):  # Any other is from a plugin's function, and is that plugin's to handle.
                self._scope.end(error=exc)
            raise

    def _note_use(self) -> None:
        if self.key and self.conversation and is_listed(self._space):
            from agentkit.conversations.index import Index

            self._index = Index.of(self._logs, self.key)
            self._index.note(self.conversation)

    def _make_up_conversation(self) -> None:
        self.conversation = self._spare_id or self._run.run_id
        self.key = self._key_of(self.conversation)
        self.recorder = Recorder(self._logs, Transcript(self.key), self.conversation, self._run.run_id)
        self.note("begin", **self.request.stored_form())
        for type, fields in self._unsaved:
            self.note(type, **fields)

    def _key_of(self, conversation: str) -> str:
        return conversation_key(self._run.tenant, self._run.user, self._space, conversation)
