"""Loading and saving a conversation in SQLite, beside 100 and beside 100,000 others.

Run it with `python tests/benchmarks/stores_sqlite.py`. With `memory RUNS CONVERSATIONS` after that, it shows
how the process grows over that many runs instead (Linux only).
"""

import asyncio
import hashlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agentkit import AgentBuilder, Message, ModelResponse
from agentkit.testing import ScriptedModel
from agentkit.testing.opening import open_component, with_component

CONVERSATIONS, RUNS = 50, 10


async def fill(config, others):
    keys = [f"c/-/{hashlib.sha256(b'%d' % n).hexdigest() * 2}"[:102] for n in range(others)]
    async with open_component("store", config) as store:
        for first in range(0, others, 2000):
            batch = keys[first : first + 2000]
            await asyncio.gather(*(store.append(key, [b"x" * 300] * 2, expected=0) for key in batch))


async def timed(calls):
    """The median time and the mean CPU time of a call, in milliseconds."""
    times, cpu = [], time.process_time()
    for call in calls:
        began = time.perf_counter()
        await call
        times.append(time.perf_counter() - began)
    return (
        f"{statistics.median(times) * 1e3:.2f} ms ({(time.process_time() - cpu) / len(times) * 1e3:.2f} CPU)"
    )


async def measure(label, config):
    builder = with_component(AgentBuilder(), "store", config).with_model(ScriptedModel("Fine.", repeat=True))
    users = [f"u{n}" for n in range(CONVERSATIONS)]
    async with builder.build() as agent:
        await agent.run("Warm up.", conversation="warm")
        save = await timed(agent.run("How are you?", conversation="c", user=user) for user in users * RUNS)
        load = await timed(agent.conversations.read("c", user=user) for user in users * 4)
        cpu = time.process_time()
        for _ in range(RUNS):
            await asyncio.gather(*(agent.run("And now?", conversation="d", user=user) for user in users))
        together = (time.process_time() - cpu) / (RUNS * len(users)) * 1e3
    async with open_component("store", config) as store:
        append = await timed(store.append("c/-/8", [b"x" * 300], expected=n) for n in range(500))
    print(f"{label}\n  one append: {append}\n  a stored run: {save}\n  loading {RUNS} runs: {load}")
    print(f"  a stored run, {len(users)} at once: {together:.2f} ms CPU")


class Forgetful:
    """Unlike ScriptedModel, it keeps no requests."""

    name = "forgetful"

    async def complete(self, request, emit):
        return ModelResponse(Message.assistant(f"Answer {len(request.messages)}. " * 20))


async def growth(runs, conversations):
    with tempfile.TemporaryDirectory() as folder:
        builder = AgentBuilder().with_model(Forgetful()).with_store("sqlite", path=Path(folder) / "state.db")
        async with builder.build() as agent:
            for first in range(0, runs, 50):
                names = [str(n % conversations) for n in range(first, first + 50)]
                await asyncio.gather(*(agent.run("How are you?", conversation=name) for name in names))
                if (first + 50) % (runs // 10) < 50:
                    pages = int(Path("/proc/self/statm").read_text().split()[1])
                    print(f"{first + 50:7,} runs: {pages * os.sysconf('SC_PAGESIZE') / 2**20:.1f} MiB")


async def main():
    await measure("memory", {"use": "memory"})
    for others in (100, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            config = {"use": "sqlite", "path": Path(folder) / "state.db"}
            await fill(config, others)
            await measure(f"sqlite, {others:,} others", config)


if __name__ == "__main__":
    asyncio.run(growth(*map(int, sys.argv[2:])) if sys.argv[1:2] == ["memory"] else main())
