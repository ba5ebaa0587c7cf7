"""A `ChildRun` is a run as its `Parent` holds it, with the few more things that only a parent may do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message
from agentkit.contracts.waits import Waiting
from agentkit.hosting.tasks import outcome
from agentkit.run.budget import Budget
from agentkit.run.loop import Loop
from agentkit.run.options import RunRequest
from agentkit.run.run import Run

T = TypeVar("T")

_AT_ONCE = 1.0


class ChildRun(Run[Any]):
    """A run inside something larger, such as a team. Users never get one."""

    @property
    def context(self) -> RunContext:
        return self._spec.run

    @property
    def request(self) -> RunRequest:
        return self._spec.request

    @property
    def budget(self) -> Budget:
        return self._spec.budget

    @property
    def origin(self) -> str:
        """The id of the run that was given the prompt. It is this run's own, unless it was resumed."""
        return self._record.origin

    @property
    def has_deltas(self) -> bool:
        return self._record.feed.has_deltas

    @property
    def has_answered(self) -> bool:
        """Whether its runtime is done, so that it takes no more commands."""
        return self._control.answered

    @property
    def conversation(self) -> str | None:
        """The id under which it is stored, also one that was made up when it was suspended."""
        return self._record.saving.conversation

    async def cannot_be_journalled(self) -> bool:
        """Whether the record of its first model call fails. A run that must queue is not waited for."""
        if not (self._ticket.has_slot and isinstance(self._spec.agent.runtime.value, Loop)):
            return False
        if not await self._record.await_first_request(_AT_ONCE):
            return False
        error = self._scope.verdict.error
        return isinstance(error, AgentError) and error.kind == "audit"

    def note_totals(self) -> None:
        """Store what has been spent, after the team has counted something against its caps."""
        self._spec.ledger.note()

    def finish_with(self, message: Message) -> None:
        """End the run at its next turn, with this message in place of the model's answer."""
        self._spec.finish_with(message)

    def cancel(self) -> None:
        self._scope.cancel("it was closed before it finished")

    async def first(self, wait: Callable[[], Awaitable[Any]], work: Callable[[], Awaitable[T]]) -> T | None:
        """Wait, then work within the run's deadline, before the run begins.

        Whatever stops either ends the run, which so gets its records and events. The result is then None.
        """
        scope = self._scope

        async def both() -> T:
            await wait()
            scope.clock.start()
            value = await work()
            scope.clock.count(-1)
            return value

        if not scope.ended:
            task = scope.spawn("the store", both)
            either: list[asyncio.Future[Any]] = [task, scope.decided]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not scope.ended and (error := outcome(task).error):
            scope.end(error=error)
        return None if scope.ended else outcome(task).value

    async def ask_through(self, call_id: str, waits: Sequence[Waiting]) -> list[RespondToApproval]:
        """Get decisions on the calls of another run, which this run's call `call_id` has started.

        Ids are unique only within a conversation, so each is known here by the call that it came through.
        """
        renamed = [replace(each, call=replace(each.call, id=f"{call_id}/{each.call.id}")) for each in waits]
        decisions = await self._spec.approvals.ask(renamed, within=call_id)
        return [replace(made, call_id=each.call.id) for each, made in zip(waits, decisions, strict=True)]

    def withdraw(self, call_id: str) -> None:
        """No longer suspend for what was asked through this call."""
        self._spec.approvals.withdraw(call_id)
