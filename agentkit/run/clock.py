"""A run's deadline, which counts only the time that it spends working."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class Clock:
    """It stands still until `start()`, and while all of the run's work waits for a person."""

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
