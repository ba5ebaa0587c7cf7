"""A `Pacer` makes a provider's requests wait their turn, so that all of its runs share one rate limit."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from agentkit.authoring.failures import failure

_MINUTE = 60.0
_UNSTATED_PAUSE = 0.5
# Up to this long, a run with a fallback would wait too. A longer wait is for each run to weigh.
_LONGEST_PAUSE = 10.0
# A file costs far fewer tokens than its length in base64 suggests.
_FILE = re.compile(rb'[",][A-Za-z0-9+/]{4000,}+')
_FILE_TOKENS = 1500


@dataclass(slots=True, eq=False, repr=False)
class Turn:
    """A turn is one request's share of a minute. `tokens` is an estimate until the reply has come."""

    at: float
    tokens: int


class Pacer:
    """This is the queue of one provider. It allows so many `requests` and `tokens` in any minute; None is no limit.

    An `account` stands for the key in use, since one customer's 429 says nothing about another's key.
    """

    def __init__(self, requests: int | None, tokens: int | None) -> None:
        self._requests, self._tokens = requests, tokens
        self._turns: deque[Turn] = deque()
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()
        self._pauses: dict[tuple[Hashable, str | None], float] = {}  # by account, and model or None for all

    @property
    def may_hold(self) -> bool:
        """Whether it has a limit or has seen a 429. If not, `wait` returns at once."""
        return bool(self._requests or self._tokens or self._pauses)

    async def wait(self, account: Hashable, model: str, body: bytes, allowance: int) -> Turn | None:
        """Return when a request may go: with its turn, if there is a limit to count it against."""
        while True:
            await self._sit_out(account, model)
            if not (self._requests or self._tokens):
                return None
            tokens = _estimate(body) + allowance if self._tokens else 0
            async with self._queue:
                while (delay := self._delay(tokens)) > 0 and not self._paused(account, None):
                    self._settled.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(delay):
                            await self._settled.wait()
                # A 429 may have come meanwhile. It is sat out away from the queue, where other keys wait.
                if not (self._paused(account, None) or self._paused(account, model)):
                    self._turns.append(turn := Turn(_now(), tokens))
                    return turn

    def settle(self, turn: Turn, tokens: int) -> None:
        """Replace a turn's estimate with what the request used."""
        turn.tokens = tokens
        self._settled.set()

    def slow_down(self, account: Hashable, model: str, seconds: float | None) -> None:
        """Note a 429, which asked for a wait of `seconds`."""
        now, seconds = _now(), _UNSTATED_PAUSE if seconds is None else min(seconds, _MINUTE)
        self._pauses = {key: end for key, end in self._pauses.items() if end > now}
        # A long pause is only this model's, so that a fallback on the same service still answers.
        key = account, model if seconds > _LONGEST_PAUSE else None
        self._pauses[key] = max(self._pauses.get(key, now), now + seconds)

    def _paused(self, account: Hashable, model: str | None) -> float:
        return max(0.0, self._pauses.get((account, model), 0) - _now())

    async def _sit_out(self, account: Hashable, model: str) -> None:
        while left := max(self._paused(account, None), self._paused(account, model)):
            if left > _LONGEST_PAUSE:
                error = failure(
                    "rate_limited", "the service asked another request to wait, so this was not sent"
                )
                error.retry_after = left
                raise error
            import random

            await asyncio.sleep(left * random.uniform(1, 1.25))  # Or else all would return in one instant.

    def _delay(self, tokens: int) -> float:
        """The seconds until a request of this size fits. One that never could goes alone in its minute."""
        now, turns = _now(), self._turns
        while turns and turns[0].at <= now - _MINUTE:
            turns.popleft()
        ready = now
        if self._requests and turns:
            # Services also count by the second, so a minute's requests are not sent at once.
            ready = turns[-1].at + min(1.0, _MINUTE / self._requests)
            if len(turns) >= self._requests:
                ready = max(ready, turns[-self._requests].at + _MINUTE)
        if self._tokens:
            excess = sum(turn.tokens for turn in turns) + min(tokens, self._tokens) - self._tokens
            for turn in turns:
                if excess <= 0:
                    break
                excess, ready = excess - turn.tokens, max(ready, turn.at + _MINUTE)
        return ready - now


def _estimate(body: bytes) -> int:
    rest, files = _FILE.subn(b"", body)
    return len(rest) // 4 + files * _FILE_TOKENS


def _now() -> float:
    return asyncio.get_running_loop().time()
