"""A `Scope` owns a run's tasks and its deadline, and holds the one verdict that ends them all."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from agentkit.contracts.errors import AgentError
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Limits
from agentkit.hosting.tasks import Outcome, keep_alive, outcome, spawn_held, tell, wait_for_all

_GRACE = 1.0
_UNDECIDED = Outcome()

_Held = tuple[str, asyncio.Task[Any] | None, asyncio.Future[Outcome] | None]
"""A task's label, the task of the scope that started it, and the future that is told its outcome."""


class Scope:
    """The owner of one run's tasks. No task that is started here is left running unreported."""

    def __init__(self, limits: Limits) -> None:
        self.clock = Clock(limits.timeout, self._time_out)
        self.verdict = _UNDECIDED
        self.decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done at the verdict. A cancelled `await` cancels it, so all but the supervisor use `asyncio.wait`."""
        self.unwanted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the run is cancelled or closed, even if that comes after its verdict."""
        self.ended = False
        self.foregone: AgentError | None = None
        """The verdict, whatever else happens before it is given."""
        self._limits = limits
        self._tasks: dict[asyncio.Task[Outcome], _Held] = {}
        self._unwinding: list[asyncio.Task[Outcome]] = []

    def spawn(
        self,
        label: str,
        function: Callable[..., Awaitable[Any]],
        *args: Any,
        told: asyncio.Future[Outcome] | None = None,
    ) -> asyncio.Task[Outcome]:
        """Start a task that ends with the run. `told` gets its outcome, and cancelling that leaves the task be."""
        self.check_live()
        task, starter = spawn_held(label, function, args, told), asyncio.current_task()
        self._tasks[task] = (label, starter if starter in self._tasks else None, told)
        task.add_done_callback(self._let_go)
        return task

    def _let_go(self, task: asyncio.Task[Outcome]) -> None:
        _, _, told = self._tasks.pop(task)
        tell(told, outcome(task))  # One that was cancelled before its first step has not told it.

    def check_live(self) -> None:
        """Stop work that goes on after the run's end, because a cancellation was swallowed."""
        if self.ended:
            raise asyncio.CancelledError

    def end(self, value: Any = None, error: BaseException | None = None) -> None:
        """Settle how the run ends. The first verdict stands."""
        if self.ended:
            return
        self.ended, error = True, self.foregone or error
        self.verdict = Outcome(value, error)
        if not self.decided.done():
            self.decided.set_result(None)
        self.clock.stop()
        for task, (_, starter, _) in self._tasks.items():
            if task.cancelling() and starter and starter.done():  # Such as a tool that timed out.
                self._unwinding.append(task)
            elif error or task is not asyncio.current_task():
                task.cancel()

    def cancel(self, why: str, native: str | None = None) -> None:
        if not self.unwanted.done():
            self.unwanted.set_result(None)
        if not self.ended:
            self.end(
                error=AgentError("cancelled", f"the run was cancelled: {why}", operation="run", native=native)
            )

    async def drain(self) -> list[AgentError]:
        """Wait for the tasks, within `close_timeout`. Return an error for each that is given up."""
        if not self._tasks:
            return []
        for task in self._tasks:  # One that is given up outlives this scope.
            keep_alive(task)
        left = self._limits.close_timeout
        if self._unwinding:
            # A second cancellation would break off their cleanup, so they get a moment to finish it first.
            grace = min(left / 2, _GRACE)
            await wait_for_all(self._unwinding, grace)
            left -= grace
            for task in self._unwinding:
                task.cancel()
        await wait_for_all(self._tasks, left)
        return [_given_up(safe_name(label)) for task, (label, *_) in self._tasks.items() if not task.done()]

    def _time_out(self) -> None:
        message, hint = (
            f"the run took over {self._limits.timeout:g} s",
            "To allow more, raise limits.timeout.",
        )
        self.end(error=AgentError("timeout", message, operation="run", hint=hint))


def _given_up(label: str) -> AgentError:
    message = f"{label} went on after it was cancelled, and was given up"
    hint = "Let CancelledError pass through it."
    return AgentError("timeout", message, operation="run", phase="cleanup", component=label, hint=hint)


class Clock:
    """A run's deadline. It stands still until `start()`, and while all of the run's work waits for a person."""

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._left = seconds
        self._expire: Callable[[], None] | None = expire
        self._on = False
        self._busy = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def left(self) -> float:
        return self._timer.when() - asyncio.get_running_loop().time() if self._timer else self._left

    def start(self) -> None:
        self._on = True
        self.count(1)

    def stop(self) -> None:
        """For good."""
        self._expire = None
        self.count(0)

    def count(self, change: int) -> None:
        """Note that more or fewer of the run's tasks are at work."""
        self._busy += change
        if self._on and self._busy > 0 and self._expire:
            self._timer = self._timer or asyncio.get_running_loop().call_later(self._left, self._expire)
        elif self._timer:
            self._left = self.left
            self._timer.cancel()
            self._timer = None

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """The calling task waits for a person, or for other tasks that count for themselves."""
        self.count(-1)
        try:
            yield
        finally:
            self.count(1)
