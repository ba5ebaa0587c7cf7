"""What commands do to a run whose model and tools are the agent's own."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from agentkit.contracts.commands import Command, InjectMessage, Pause, RespondToApproval, Resume, UpdateBudget
from agentkit.contracts.messages import Message

if TYPE_CHECKING:
    from agentkit.run.state import RunState

T = TypeVar("T")


class Steering:
    """`unread` are the injected messages that the model has yet to be sent."""

    def __init__(self, state: RunState) -> None:
        self.unread: list[Message] = []
        self._state = state
        self._pause: asyncio.Event | None = None
        self._model_call: asyncio.Timeout | None = None

    def apply(self, command: Command) -> None:
        """`Cancel` needs nothing here: the run ends its session."""
        state = self._state
        match command:
            case InjectMessage():
                self.unread.append(Message("user", command.text, author=command.issued_by))
                state.keeper.note("unread", message=self.unread[-1])
                state.keeper.save_soon()
                if command.priority == "interrupt" and self._model_call and not self._model_call.expired():
                    self._model_call.reschedule(0)
            case Pause():
                self._pause = self._pause or asyncio.Event()
            case Resume() if self._pause:
                self._pause.set()
                self._pause = None
            case UpdateBudget():
                totals = {"tokens": command.tokens, "turns": command.turns}
                changes = {name: total for name, total in totals.items() if total is not None}
                state.budget.update(changes)
                state.keeper.note("budget", **changes)
                state.keeper.save_soon()
            case RespondToApproval():
                state.approvals.respond(command)

    async def hold(self) -> None:
        """Wait while the run is paused."""
        while self._pause and not self._state.scope.ended:
            with self._state.scope.clock.idle():
                await self._pause.wait()
        self._state.scope.check_live()

    async def turn(self, ask_model: Callable[[], Awaitable[T]]) -> T:
        """Ask the model, with all that was injected. An interrupt abandons the call, and it is asked again."""
        while True:
            await self.hold()
            if self.unread:
                await self._state.record(self.unread.pop(0))
                continue
            # A timeout with no deadline is asyncio's way to cancel one block of a task.
            self._model_call = call = asyncio.timeout(None)
            try:
                async with call:
                    return await ask_model()
            except Exception:
                if not call.expired():
                    raise
            finally:
                self._model_call = None
