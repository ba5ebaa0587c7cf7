"""A run's deadline, which counts only the time that it spends working."""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class Clock:
    """It runs while nothing holds it, and begins with one hold: that of the queue."""

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._left, self._expire = seconds, expire
        self._holds = 1
        self._timer: asyncio.TimerHandle | None = None

    @property
    def left(self) -> float:
        return self._timer.when() - asyncio.get_running_loop().time() if self._timer else self._left

    def hold(self) -> None:
        self._holds += 1
        if self._timer:
            self._left = self.left
            self._timer.cancel()
            self._timer = None

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._timer = asyncio.get_running_loop().call_later(self._left, self._expire)
