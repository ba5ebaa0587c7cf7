"""A run's handle. It stamps, gates, times and ends a run in the same way for every runtime."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Generic, Self

from typing_extensions import TypeVar

from agentkit.contracts.commands import Command
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.events import AnyEvent
from agentkit.contracts.messages import Message
from agentkit.hosting.tasks import Outcome, ending, must_pass, outcome, see_through, spawn
from agentkit.run.admission import Admission, Ticket
from agentkit.run.control import Control
from agentkit.run.ending import RunResult, conclude
from agentkit.run.feed import Reader
from agentkit.run.middleware import around
from agentkit.run.state import RunState

T = TypeVar("T", default=str, covariant=True)


class Run(Generic[T]):
    """One prompt on its way to one result. `async with` begins it, and leaving the block ends it."""

    def __init__(self, state: RunState, admission: Admission) -> None:
        self._state, self._admission = state, admission
        self._scope = state.scope
        self._ticket = Ticket(admission, state.scope.cancel)
        self._carried_out = False
        self._control = Control(state)
        self._task: asyncio.Task[Outcome] | None = None

    @property
    def run_id(self) -> str:
        return self._state.run.run_id

    @property
    def capabilities(self) -> frozenset[str]:
        """The commands that this run takes."""
        return self._control.capabilities

    async def __aenter__(self) -> Self:
        self._begin()
        if self._state.feed.watched:
            try:
                await self._control.await_session()
            except BaseException:
                await self.aclose()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[AnyEvent]:
        """Every event from the first, however late the reader comes. The last is `stopped`."""
        self._begin()
        return Reader(self._state.feed)

    async def result(self) -> RunResult[T]:
        """Wait for the answer, or raise the run's error. Cancelling this wait does not end the run."""
        task = self._begin()
        await ending(task)
        result: RunResult[T] = outcome(task).unwrap()
        return result

    async def aclose(self) -> None:
        """End the run if it is unfinished, and wait until none of its work is active."""
        self._scope.cancel("it was closed before it finished")
        if self._task and not self._task.done():
            await see_through(self._task, patient=self._ticket not in self._admission.enclosing())

    async def intervene(self, command: Command) -> None:
        """Steer the run. Returns once the command is accepted."""
        self._begin()
        await self._control.take(command)

    def _begin(self) -> asyncio.Task[Outcome]:
        if self._task is None:
            self._admission.check_open("run")
            self._state.begin()
            self._task = self._admission.live[self._ticket] = spawn("run", self._supervise)
            if not self._scope.ended:
                self._scope.spawn("the runtime or its model", self._work)
        return self._task

    async def _work(self) -> None:
        state, scope = self._state, self._scope
        try:
            if state.admit:
                scope.clock.start()
                await state.admit()
                scope.clock.count(-1)
            await self._ticket.wait(state.keeper.key)
            scope.clock.start()
            carry_out = around(state.agent.middleware, "around_run", self._carry_out, state.run)
            output = await carry_out(state.request.prompt)
            await state.close_with(output)
            scope.end(output)
        except BaseException as exc:
            if isinstance(exc, asyncio.CancelledError) and must_pass(exc):
                scope.cancel("its task was cancelled")
            else:
                scope.end(error=self._classified(exc))

    async def _carry_out(self, prompt: Message | None) -> Any:
        state = self._state
        if self._carried_out:
            raise AgentError(
                "integration", "around_run called proceed twice", detail="plugin_broken", operation="run"
            )
        self._carried_out = True
        try:
            await state.prepare(prompt)
            async with state.agent.runtime.get().start(state) as session:
                await self._control.attach(session)
                try:
                    output = await session.result()
                finally:
                    self._control.answered = True
        except BaseException as exc:
            raise (exc if must_pass(exc) else self._classified(exc)) from None
        return (
            state.answers.value(output)
            if state.answers and not state.farewell and isinstance(output, str)
            else output
        )

    def _classified(self, exc: BaseException) -> BaseException:
        if isinstance(exc, KeyboardInterrupt) or (isinstance(exc, AgentError) and exc.operation == "run"):
            return exc
        return classify(exc, operation="run", phase="response", component=self._state.agent.runtime.label)

    async def _supervise(self) -> RunResult[T]:
        try:
            await ending(self._scope.verdict)
        except asyncio.CancelledError:  # The event loop is shutting down.
            self._scope.cancel("its task was cancelled")
        try:
            await self._control.settle()
            return await conclude(self._state)
        finally:
            self._state.feed.close()
            self._ticket.leave()
            self._state.loosen()
