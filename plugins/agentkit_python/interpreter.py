"""The interpreter runs a script in a sandboxed worker, up to where it has to wait for tools.

A script that waits is only a snapshot, and holds no worker. The blocking pool is used, on threads of our own, since
the async one can abort Python as it exits.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic_monty as monty

from agentkit import AgentError
from agentkit.authoring import run_blocking
from agentkit_python.lifeline import lifeline

_WORKERS = 16
_MOST_CALLS = 10_000
# What may leave the sandbox between two waits, in characters, and what each value counts for besides its own.
_ROOM, _EACH_VALUE = 2**25, 512
_DEEPEST = 200


@dataclass(slots=True)
class Stretch:
    """What a script did between two waits. It has a `snapshot` if it waits again, or an `output` or an `error`."""

    calls: dict[int, tuple[str, tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)
    snapshot: bytes | None = None
    output: Any = None
    error: str | None = None
    seconds: float = 0.0
    room: int = _ROOM

    def admit(self, value: Any, depth: int = 0) -> None:
        """Raise `ValueError` if the value, written out, is more than there is room for.

        The limit on memory does not see to that: a list that holds another twice is small, and doubles when written.
        """
        self.room -= _EACH_VALUE
        if isinstance(value, str | bytes):
            self.room -= len(value)
        elif isinstance(value, int):
            self.room -= (value.bit_length() // 64) ** 2  # Writing its digits takes quadratic time.
        if self.room < 0 or depth > _DEEPEST:
            raise ValueError("a result or an argument is too large or too deeply nested. Use less of it.")
        value = getattr(value, "attributes", value)  # An instance of the script's own class.
        if isinstance(value, Collection) and not isinstance(value, str | bytes):
            for each in itertools.chain(value, value.values() if isinstance(value, Mapping) else ()):
                self.admit(each, depth + 1)


class Interpreter:
    """A pool of workers, which have no files, no sockets and none of the host's variables."""

    def __init__(self, pool: monty.Monty, memory: int) -> None:
        self._pool, self._memory, self._free = pool, memory, asyncio.Semaphore(_WORKERS)

    async def advance(
        self,
        source: str | bytes,
        results: Mapping[int, Any],
        functions: Collection[str],
        seconds: float,
        write: Callable[[str], None],
    ) -> Stretch:
        """Run code from its start, or a snapshot with the `results` of some calls.

        `seconds` is for the whole script, since a snapshot holds the time that it has used.
        """
        worker = _Worker()
        async with self._free:
            running = asyncio.ensure_future(
                run_blocking(self._work, worker, source, results, functions, seconds, write)
            )
            try:
                return await asyncio.shield(running)
            finally:
                if not running.done():
                    worker.stop()
                    await asyncio.wait([running])
                    running.exception()

    def _work(
        self,
        worker: _Worker,
        source: str | bytes,
        results: Mapping[int, Any],
        functions: Collection[str],
        seconds: float,
        write: Callable[[str], None],
    ) -> Stretch:
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": seconds,
            "max_memory": self._memory,
            "max_suspensions": _MOST_CALLS,
        }
        stretch, printing = Stretch(), lambda _, text: write(text)
        try:
            with (
                self._pool.checkout(script_name="script.py", limits=limits) as session,
                worker.at(session.worker_pid),
                lifeline(session.worker_pid),
            ):
                began = time.monotonic()
                if isinstance(source, str):
                    state: Any = session.feed_start(source, print_callback=printing)
                else:
                    state = session.load_snapshot(source, print_callback=printing)
                    state = state.resume(dict(results))
                while not isinstance(state, monty.MontyComplete | monty.FutureSnapshot):
                    state = _answer(state, functions, stretch)
                if isinstance(state, monty.MontyComplete):
                    stretch.output = state.output
                    if not isinstance(stretch.output, str):  # Of a text, only the ends are taken.
                        stretch.admit(stretch.output)
                else:
                    stretch.snapshot = state.dump()
                stretch.seconds = time.monotonic() - began
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as exc:
            stretch.error = exc.display()
        except monty.MontyCrashedError as exc:
            stretch.error = (
                "TimeoutError: the script ran for too long" if exc.timed_out else "The interpreter crashed."
            )
        except (monty.MontyError, ValueError) as exc:
            stretch.error = f"The interpreter could not go on: {exc}"
        return stretch


def _answer(state: Any, functions: Collection[str], stretch: Stretch) -> Any:
    """Whatever is no tool is left to the sandbox, which has been given nothing, and so refuses it."""
    if isinstance(state, monty.NameLookupSnapshot) and state.variable_name in functions:

        def function() -> None:
            """The sandbox knows a function of the host's by its name alone."""

        function.__name__ = function.__qualname__ = state.variable_name
        return state.resume(value=function)
    if (
        isinstance(state, monty.FunctionSnapshot)
        and not state.is_os_function
        and state.function_name in functions
    ):
        stretch.admit(call := (state.function_name, state.args, state.kwargs))
        stretch.calls[state.call_id] = call
        return state.resume({"future": ...})
    return state.resume_auto()


class _Worker:
    """The process that a thread is waiting for. Ending it is the only way to end that wait early."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pid: int | None = None
        self._stopped = False

    def at(self, pid: int | None) -> contextlib.ExitStack:
        with self._lock:
            if self._stopped:
                raise ValueError("it was cancelled")
            self._pid = pid
        (leaving := contextlib.ExitStack()).callback(self._leave)
        return leaving

    def stop(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._stopped = True
            if self._pid:
                os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _leave(self) -> None:
        with self._lock:
            self._pid = None


@contextlib.asynccontextmanager
async def open_interpreter(memory: int) -> AsyncIterator[Interpreter]:
    """Nothing is ever run outside the sandbox, so the build fails if that cannot start."""
    try:
        pool = monty.Monty(min_processes=1, max_processes=_WORKERS).__enter__()
    except (monty.MontyError, OSError, RuntimeError) as exc:
        hint = "Install the extra python again, and unset MONTY_BIN."
        raise AgentError("integration", "its sandbox cannot start", hint=hint, native=exc) from None
    try:
        yield Interpreter(pool, memory)
    finally:
        await run_blocking(pool.__exit__, None, None, None)
