"""A run's place in its conversation: joining it, saving each step, and saying how the run ended."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from agentkit.contracts.errors import AgentError
from agentkit.conversations.keys import conversation_key
from agentkit.conversations.logs import Logs, until_won
from agentkit.conversations.recorder import Recorder
from agentkit.conversations.transcript import Transcript

if TYPE_CHECKING:
    from agentkit.run.state import RunState

T = TypeVar("T")


class Keeper:
    """A run that has no conversation is saved only if it is suspended, under an id that is made up then."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.conversation = state.run.conversation
        self.move(state.agent.logs, state.agent.history.name or state.agent.name, None)
        self.recorder: Recorder | None = None
        self._transcript: Transcript | None = None
        self._unsaved: list[tuple[str, dict[str, Any]]] = []

    def move(self, logs: Logs, space: str, spare_id: str | None) -> None:
        """Use these logs, under this agent's name. `spare_id` is the id to make up, if one is needed."""
        self._logs, self._space, self._spare_id = logs, space, spare_id
        self.key: str | None = None if self.conversation is None else self._key_of(self.conversation)

    async def read(self) -> Transcript | None:
        if self.key:
            logs = self._logs
            self._transcript = await self._fatally(logs.catch_up(logs.borrow(self.key), "run"))
        return self._transcript

    async def join(self, begin: Callable[[Recorder], None]) -> None:
        """Write what `begin` notes at the end of the log, reading again if another process gets there first."""
        state = self._state

        async def attempt() -> None:
            assert self.conversation
            if lost := self.recorder:
                self._transcript = await self._logs.catch_up(lost.transcript, "run")
            state.scope.check_live()
            assert self._transcript
            self.recorder, recorder = (
                None,
                Recorder(self._logs, self._transcript, self.conversation, state.run.run_id),
            )
            # A store that sends a write twice reports a conflict with its own first try.
            runs, run_id = self._transcript.runs if lost else [], state.run.run_id
            if any(run.latest == run_id for run in runs[:-1]):
                message = "another run has taken over this conversation"
                raise AgentError("conflict", message, operation="run", phase="history")
            if not (runs and runs[-1].latest == run_id):
                begin(recorder)
            self.recorder = recorder
            await recorder.flush()

        if self._transcript:
            await self._fatally(until_won(attempt))

    def note(self, type: str, **fields: Any) -> None:
        if self.recorder:
            self.recorder.note(type, **fields)
        elif self.key is None:
            self._unsaved.append((type, fields))

    async def save(self) -> None:
        """Make the noted steps durable."""
        if self.recorder and not self.recorder.settled:
            await self._fatally(self.recorder.flush())

    def save_soon(self) -> None:
        """Begin to save, for a caller that cannot wait. The next `save` raises a failure."""
        if self.recorder:
            self.recorder.start()

    async def end(self, status: str, timeout: float) -> None:
        """Record how the run ended. A second call corrects the first."""
        if status == "suspended" and not (self._state.approvals.pending and self._state.agent.resumable):
            status = "error"  # Nothing could resume it, and it must not block the conversation.
        if status == "suspended" and self.key is None:
            self._make_up_conversation()
        if self.recorder and not self.recorder.failure:
            self.recorder.note("end", status=status)
            try:
                await self.recorder.flush(timeout)
            except AgentError:
                if status == "completed":  # Should the write yet go through, the caller was told otherwise.
                    self.recorder.note("end", status="error")
                raise

    def release(self) -> None:
        if self.recorder:
            self.recorder.release()

    async def _fatally(self, call: Awaitable[T]) -> T:
        """A store's failure ends the run at once, whichever task meets it and whatever would catch it."""
        try:
            return await call
        except AgentError as exc:
            self._state.scope.end(error=exc)
            raise

    def _make_up_conversation(self) -> None:
        state = self._state
        self.conversation = self._spare_id or state.run.run_id
        self.key = self._key_of(self.conversation)
        self.recorder = Recorder(self._logs, Transcript(self.key), self.conversation, state.run.run_id)
        self.note("begin", **state.request.stored_form())
        for type, fields in self._unsaved:
            self.note(type, **fields)

    def _key_of(self, conversation: str) -> str:
        return conversation_key(self._state.run.tenant, self._state.run.user, self._space, conversation)
