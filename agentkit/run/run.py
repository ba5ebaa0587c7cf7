"""A run's handle. It stamps, gates, times and ends a run in the same way for every runtime."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Generic, Self

from typing_extensions import TypeVar

from agentkit.contracts.commands import Cancel, Command, check_command
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.events import AnyEvent, Intervened, Started, Stopped, StopReason
from agentkit.contracts.messages import Message
from agentkit.contracts.runtimes import RuntimeSession
from agentkit.contracts.usage import Usage
from agentkit.hosting.tasks import Outcome, must_pass, outcome, see_through, spawn, wait_for_all
from agentkit.run.admission import Admission, Ticket
from agentkit.run.clock import Clock
from agentkit.run.feed import Reader
from agentkit.run.state import RunState

T = TypeVar("T", default=str, covariant=True)

_log = logging.getLogger("agentkit")
_GRACE = 1.0
_REASONS: dict[str, StopReason] = {
    "cancelled": "cancelled",
    "timeout": "timeout",
    "approval_required": "suspended",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class RunResult(Generic[T]):
    """A complete answer. `messages` are this run's new ones, the prompt first."""

    output: T
    messages: tuple[Message, ...] = field(repr=False)
    usage: Usage
    run_id: str
    agent: str
    audit: Any = None


class Run(Generic[T]):
    """One prompt on its way to one result. `async with` begins it, and leaving the block ends it."""

    def __init__(self, state: RunState, admission: Admission) -> None:
        self._state, self._admission = state, admission
        self._ticket = Ticket(admission, self._cancel)
        self._clock = Clock(state.limits.timeout, self._time_out)
        self._session: RuntimeSession | None = None
        self._task: asyncio.Task[Outcome] | None = None
        self._unwinding: list[asyncio.Task[Outcome]] = []
        self._verdict: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    @property
    def run_id(self) -> str:
        return self._state.run.run_id

    @property
    def capabilities(self) -> frozenset[str]:
        """The commands that this run takes."""
        offered = frozenset(self._state.agent.runtime.value.capabilities)
        return offered.intersection(self._session.capabilities) if self._session else offered

    async def __aenter__(self) -> Self:
        self._begin()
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
        await wait_for_all([task])
        result: RunResult[T] = outcome(task).unwrap()
        return result

    async def aclose(self) -> None:
        """End the run if it is unfinished, and wait until none of its work is active."""
        self._cancel("it was closed before it finished")
        if self._task:
            await see_through(self._task, patient=self._ticket not in self._admission.enclosing())

    async def intervene(self, command: Command) -> None:
        """Steer the run. Returns once the command is accepted."""
        check_command(command)
        self._begin()
        if command.capability not in self.capabilities:
            message = f"this run cannot take {type(command).__name__}"
            raise AgentError("unsupported", message, detail="capability_not_supported", operation="intervene")
        if self._verdict.done():
            raise AgentError("closed", "the run has finished", operation="intervene")
        if self._session:
            await self._session.intervene(command)
        self._state.feed.add(Intervened, {"command": command})
        if isinstance(command, Cancel):
            self._cancel("it was told to", command.reason)

    def _begin(self) -> asyncio.Task[Outcome]:
        if self._task is None:
            self._admission.check_open("run")
            self._state.feed.add(Started, {})
            self._task = self._admission.live[self._ticket] = spawn("run", self._supervise)
            if not self._verdict.done():
                self._state.spawn("the runtime or its model", self._work)
        return self._task

    def _end(self, verdict: Outcome) -> None:
        """Settle how the run ends. The first verdict stands."""
        if not self._verdict.done():
            self._verdict.set_result(verdict)
            self._state.ended = True
            self._clock.hold()
            self._unwinding = self._state.unwinding()
            for task in self._state.tasks:
                if task not in self._unwinding and (verdict.error or task is not asyncio.current_task()):
                    task.cancel()

    def _cancel(self, why: str, native: str | None = None) -> None:
        if not self._verdict.done():
            self._end(
                Outcome(
                    error=AgentError(
                        "cancelled", f"the run was cancelled: {why}", operation="run", native=native
                    )
                )
            )

    def _time_out(self) -> None:
        message = f"the run took over {self._state.limits.timeout:g} s"
        self._end(
            Outcome(
                error=AgentError(
                    "timeout", message, operation="run", hint="To allow more, raise limits.timeout."
                )
            )
        )

    async def _work(self) -> None:
        state, runtime = self._state, self._state.agent.runtime
        try:
            await self._ticket.wait()
            self._clock.release()
            await state.prepare()
            async with runtime.get().start(state) as session:
                self._session = session
                output = await session.result()
            if isinstance(output, str) and state.messages[-1].role == "user":
                await state.record(Message.assistant(output))
            self._end(Outcome(output))
        except BaseException as exc:
            ours = isinstance(exc, AgentError) and exc.operation == "run"
            if isinstance(exc, asyncio.CancelledError) and must_pass(exc):
                self._cancel("its task was cancelled")
            elif ours or isinstance(exc, KeyboardInterrupt):
                self._end(Outcome(error=exc))
            else:
                self._end(
                    Outcome(error=classify(exc, operation="run", phase="response", component=runtime.label))
                )

    async def _supervise(self) -> RunResult[T]:
        state = self._state
        try:
            await asyncio.shield(self._verdict)
        except asyncio.CancelledError:  # The event loop is shutting down.
            self._cancel("its task was cancelled")
        try:
            await self._wait_for_work()
            return self._conclude(*self._verdict.result())
        finally:
            state.feed.closed = True
            self._ticket.leave()

    async def _wait_for_work(self) -> None:
        state, left = self._state, self._state.limits.close_timeout
        if self._unwinding:
            # A second cancellation would break off their cleanup, so they get a moment to finish it first.
            grace = min(left / 2, _GRACE)
            await wait_for_all(self._unwinding, grace)
            left -= grace
            for task in self._unwinding:
                task.cancel()
        await wait_for_all(state.tasks, left)

    def _conclude(self, output: Any, exc: BaseException | None) -> RunResult[T]:
        state, usage = self._state, self._state.budget.usage
        given_up = [_given_up(label) for task, label in state.tasks.items() if not task.done()]
        for each in given_up:
            _log.warning("%s", each.message)
        if exc is None:
            state.feed.add(Stopped, {"reason": "completed", "usage": usage})
            messages = tuple(state.messages)
            return RunResult(
                output=output, messages=messages, usage=usage, run_id=self.run_id, agent=state.run.agent
            )
        error = (
            exc
            if isinstance(exc, AgentError)
            else AgentError("cancelled", "the run was interrupted", operation="run")
        )
        error.supplementary += tuple(given_up)
        error.usage, error.conversation, error.partial = usage, state.run.conversation, state.partial()
        state.feed.add(Stopped, {"reason": _REASONS.get(error.kind, "error"), "usage": usage, "error": error})
        raise exc


def _given_up(label: str) -> AgentError:
    message = f"{label} went on after it was cancelled, and was given up"
    hint = "Let CancelledError pass through it."
    return AgentError("timeout", message, operation="run", phase="cleanup", component=label, hint=hint)
