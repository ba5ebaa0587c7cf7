"""What makes a storm: a clock that skips idle time, and a seeded choice of what each plugin call does."""

import asyncio
import collections
import contextlib
import os
import random
import selectors
import time

from agentkit import AgentError

SECRET = "hunter2-planted-0f3a9c"
OUTSIDE = "words-from-outside"
PLACES = (
    *("open", "close", "provider", "model", "toolset", "tool", "policy"),
    *("store", "journal", "memory", "middleware", "runtime", "instructions"),
)
LONG = float(os.environ.get("AGENTKIT_STORM_SECONDS", 0))
FIRST_SEED = int(os.environ.get("AGENTKIT_STORM_SEED", 0))


def seeds(quick, share):
    """`quick` seeds or, with AGENTKIT_STORM_SECONDS, as many as fit in this share of that time."""
    seed, end = FIRST_SEED, time.perf_counter() + LONG * share
    while time.perf_counter() < end if LONG else seed < FIRST_SEED + quick:
        yield seed
        seed += 1
    print(f"{seed - FIRST_SEED} cases")


@contextlib.contextmanager
def naming(seed, story=()):
    try:
        yield
    except BaseException as exc:
        exc.add_note("\n".join([*map(str, story[-60:]), f"Repeat with AGENTKIT_STORM_SEED={seed}"]))
        raise


class Clock(selectors.DefaultSelector):
    """Time passes only when nothing is ready, and then at once. Threads get `patience` real seconds first."""

    def __init__(self, patience):
        super().__init__()
        self.now, self.patience = 1000.0, patience

    def select(self, timeout=None):
        if timeout == 0 or timeout is None:
            return super().select(timeout)
        if not (ready := super().select(self.patience)):
            self.now += timeout + 1e-6
        return ready


def _error(rng):
    text = f"{OUTSIDE} {SECRET}"
    kind = rng.choice(["integration", "timeout", "conflict", "cancelled", "limit", "unsupported"])
    return rng.choice(
        [
            RuntimeError(text),
            TimeoutError(text),
            OSError(5, text),
            SystemExit(text),
            StopAsyncIteration(text),
            asyncio.CancelledError(text),
            ExceptionGroup(text, [ValueError(text), KeyError(text)]),
            BaseExceptionGroup(text, [SystemExit(text)]),
            AgentError(kind, "it failed", native=text),
            AgentError("integration", "it is busy", retryable=True, native=RuntimeError(text)),
        ]
    )


class Weather:
    """Every plugin call awaits `strike`. Once `calm` is set, all that hangs goes on and nothing more fails."""

    def __init__(self, seed):
        self.rng, self.calm = random.Random(seed), asyncio.Event()
        # A few places are hit hard. If all were, no run would get as far as its tools.
        drizzle = self.rng.choice([0, 0, 0.01, 0.05])
        self.rates = dict.fromkeys(PLACES, drizzle) | {"tool": 0.2, "policy": 0.3}
        self.rates |= {place: self.rng.choice([0.1, 0.4]) for place in self.rng.sample(PLACES, 2)}
        self.story, self.struck, self.hanging = [], collections.Counter(), collections.Counter()

    async def strike(self, site):
        rng = self.rng
        for _ in range(rng.randrange(3)):
            await asyncio.sleep(0)
        if rng.random() < 0.2:
            await asyncio.sleep(rng.random() / 10)
        if self.calm.is_set() or rng.random() >= self.rates[site.split()[0]]:
            return
        fault = rng.choice(["fail", "fail", "fail", "hang", "stubborn", "fail when cancelled", "cancel"])
        error = _error(rng)
        self.story.append((site, fault, repr(error)[:30]))
        self.struck[site.split()[0]] += 1
        if fault == "fail":
            raise error
        if fault == "cancel":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        self.hanging[site, fault] += 1
        try:
            while not self.calm.is_set():
                try:
                    await self.calm.wait()
                except asyncio.CancelledError:
                    if fault == "hang":
                        raise
                    if fault != "stubborn":
                        raise error from None
        finally:
            self.hanging[site, fault] -= 1
