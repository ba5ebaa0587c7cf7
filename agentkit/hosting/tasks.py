"""This module runs other people's code in tasks, and waits for it even under cancellation."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

# The loop holds tasks weakly. One that was given up on must still be able to finish.
_alive: set[asyncio.Task[Any]] = set()


class Outcome(NamedTuple):
    """An outcome is what a task returned or raised."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def spawn(name: str, function: Callable[..., Awaitable[Any]], *args: Any) -> asyncio.Task[Outcome]:
    """Start a task that raises nothing: a `SystemExit` in a bare task would stop the whole event loop."""
    return keep_alive(spawn_held(name, function, args, None))


def spawn_held(
    name: str,
    function: Callable[..., Awaitable[Any]],
    args: tuple[Any, ...],
    told: asyncio.Future[Outcome] | None,
) -> asyncio.Task[Outcome]:
    """`spawn`, for an owner that holds the task until it is done, or else passes it to `keep_alive`.

    The task's last step sets `told`, whose waiter so wakes a round of the event loop sooner than by `ending`.
    """
    return asyncio.get_running_loop().create_task(_capture(function, args, told), name=f"agentkit {name}")


def keep_alive(task: asyncio.Task[Outcome]) -> asyncio.Task[Outcome]:
    _alive.add(task)
    task.add_done_callback(_alive.discard)
    return task


async def _capture(
    function: Callable[..., Awaitable[Any]], args: tuple[Any, ...], told: asyncio.Future[Outcome] | None
) -> Outcome:
    try:
        return tell(told, Outcome(await function(*args)))
    except BaseException as exc:
        return tell(told, Outcome(error=exc))


def tell(told: asyncio.Future[Outcome] | None, result: Outcome) -> Outcome:
    """Give `told` an outcome, unless it has one or is cancelled, and return the outcome."""
    if told and not told.done():
        told.set_result(result)
    return result


def outcome(task: asyncio.Task[Outcome]) -> Outcome:
    """The outcome of a finished task from `spawn`, which may have been cancelled before its first step."""
    return Outcome(error=asyncio.CancelledError()) if task.cancelled() else task.result()


def cancellations() -> int:
    """How many times the current task has been asked to stop."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def cancelling() -> bool:
    """Whether the current task has been asked to stop."""
    return cancellations() > 0


def must_pass(exc: BaseException) -> bool:
    """Whether `exc` is an interruption, as opposed to a failure such as a plugin's stray `CancelledError`."""
    if isinstance(exc, asyncio.CancelledError):
        return cancelling()
    return isinstance(exc, KeyboardInterrupt | GeneratorExit)


def ending(task: asyncio.Future[Any]) -> asyncio.Future[None]:
    """A future that is done when `task` is. Cancelling it does not cancel `task`."""
    ended: asyncio.Future[None] = task.get_loop().create_future()

    def wake(_: object) -> None:
        if not ended.done():
            ended.set_result(None)

    if task.done():
        wake(task)
    else:
        task.add_done_callback(wake)
    return ended


async def wait_for_all(tasks: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Wait until the tasks are done or the time is up. Being cancelled does not cancel them."""
    if pending := [task for task in tasks if not task.done()]:
        await asyncio.wait(pending, timeout=timeout)


async def see_through(task: asyncio.Future[Any], *, patient: bool = True) -> None:
    """Wait for cleanup. A first cancellation is raised when it is over, and a second one at once."""
    # One that is unwinding the caller is the first. One that the caller swallowed earlier does not count.
    before = cancellations()
    unwinding = before > 0 and isinstance(sys.exception(), asyncio.CancelledError)
    try:
        await wait_for_all([task])
    except asyncio.CancelledError:
        if patient and not unwinding and cancellations() - before < 2:
            await wait_for_all([task])
        raise
