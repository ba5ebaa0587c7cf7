"""This module holds the one thread that uses a store's database."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from agentkit import AgentError
from agentkit_sqlite.database import Database
from agentkit_sqlite.failures import classified
from agentkit_sqlite.logs import append, append_together

T = TypeVar("T")
_Settled = list[tuple[asyncio.Future[Any], Any]]


class _Job(NamedTuple):
    """A job is one call for the thread, with the future that gets its outcome."""

    function: Callable[..., Any]
    arguments: Any
    done: asyncio.Future[Any]


class Worker:
    """The worker is a thread that carries out calls in order.

    Appends that wait side by side share one commit, and its fate.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="agentkit-sqlite", daemon=True)
        self._thread.start()

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Cancelling drops a call that has not begun. One that has begun goes on to its end."""
        if self._database.closing.is_set():
            raise AgentError("closed", "the store is closed")
        result: T = await self._submit(function, arguments)
        return result

    async def close(self) -> None:
        """Finish the calls that were made, without waiting for other processes, and end the thread."""
        self._database.closing.set()
        await asyncio.shield(self._submit(Database.close, ()))
        self._thread.join()

    def _submit(self, function: Callable[..., Any], arguments: object) -> asyncio.Future[Any]:
        done = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(function, arguments, done))
        return done

    def _serve(self) -> None:
        while self._serve_next(self._jobs.get()):
            pass

    def _serve_next(self, job: _Job) -> bool:
        """False once the database is closed."""
        appends = []
        while job.function is append and not self._jobs.empty():
            appends.append(job)
            job = self._jobs.get()
        if appends and job.function is not append:
            self._carry_out(appends)
            appends = []
        self._carry_out([*appends, job])
        return job.function is not Database.close

    def _carry_out(self, jobs: list[_Job]) -> None:
        if not (batch := [job for job in jobs if not job.done.cancelled()]):
            return
        outcomes: list[Any]
        try:
            if len(batch) > 1:
                outcomes = append_together(self._database, [job.arguments for job in batch])
            else:
                outcomes = [batch[0].function(self._database, *batch[0].arguments)]
        except Exception as exc:
            outcomes = [classified(exc, self._database.label) for _ in batch]
        by_loop: dict[asyncio.AbstractEventLoop, _Settled] = {}
        for job, outcome in zip(batch, outcomes, strict=True):
            by_loop.setdefault(job.done.get_loop(), []).append((job.done, outcome))
        for loop, settled in by_loop.items():
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
                loop.call_soon_threadsafe(_deliver, settled)


def _deliver(settled: _Settled) -> None:
    for done, outcome in settled:
        if not done.done():
            (done.set_exception if isinstance(outcome, AgentError) else done.set_result)(outcome)
