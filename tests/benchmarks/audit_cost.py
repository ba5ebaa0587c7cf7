"""The CPU that audit adds to a turn, in all threads. The target is under 1 ms, whatever the history.

Run it with `python tests/benchmarks/audit_cost.py`. In a run of many turns, each but the last calls a tool.
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from agentkit import AgentBuilder, Message, ModelResponse, ToolCall
from agentkit.audit import verify

ROUNDS = 5
TURNS_IN_A_ROUND = 40


class Model:
    name = "instant"

    def __init__(self, turns):
        self.turns, self.calls = turns, 0

    async def complete(self, request, emit):
        self.calls += 1
        part = ToolCall(f"c{self.calls}", "ping") if self.calls % self.turns else "Done."
        return ModelResponse(Message("assistant", [part]))


async def ping() -> str:
    return "pong"


async def cpu_of_a_turn(agent, turns, history):
    began = time.process_time()
    for _ in range(TURNS_IN_A_ROUND // turns):
        await agent.run("Go.", history=history)
    return (time.process_time() - began) * 1000 / TURNS_IN_A_ROUND


async def added(audit, turns, length):
    history = [Message(("user", "assistant")[n % 2], f"Message {n}. " * 20) for n in range(length)]
    builder = AgentBuilder("bench").with_model(Model(turns)).with_tools(ping)
    async with builder.build() as plain, builder.copy().with_audit(**audit).build() as audited:
        ref = (await audited.run("Warm up.", history=history)).audit
        if ref.path:
            verify(ref.path, public_key=ref.public_key, run_id=ref.run_id)
        rounds = [
            await cpu_of_a_turn(audited, turns, history) - await cpu_of_a_turn(plain, turns, history)
            for _ in range(ROUNDS)
        ]
    return statistics.median(rounds)


async def main(folder):
    print("journal    turns a run  no history  2,000 messages")
    for name, audit in {"memory": {"store": "memory"}, "directory": {"directory": folder / "j"}}.items():
        for turns in (1, 20):
            short, long = [await added(audit, turns, length) for length in (0, 2000)]
            print(f"{name:10} {turns:11} {short:8.2f} ms {long:12.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTKIT_DATA"] = folder
        asyncio.run(main(Path(folder)))
