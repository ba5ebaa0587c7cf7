"""A write that no step waits for, such as that of a command, must not fail unseen."""

import asyncio

import pytest

from agentkit import AgentBuilder, AgentError, Message, ModelResponse, UpdateBudget
from agentkit_memory import InMemoryStore


async def test_a_run_whose_command_could_not_be_stored_does_not_return_an_unstored_answer():
    asked, refused = asyncio.Event(), asyncio.Event()

    class Store(InMemoryStore):
        async def append(self, key, entries, *, expected):
            if b'"type":"budget"' in entries[0]:
                refused.set()
                raise OSError("the disk is full")
            await super().append(key, entries, expected=expected)

    class Model:
        name = "slow"

        async def complete(self, request, emit):
            asked.set()
            await refused.wait()
            return ModelResponse(Message.assistant("Done."))

    builder = AgentBuilder("a").with_model(Model()).with_store(Store())
    async with builder.build() as agent, agent.start("Go.", conversation="c") as run:
        await asked.wait()
        await run.intervene(UpdateBudget(turns=4))
        with pytest.raises(AgentError) as raised:
            await run.result()
    assert raised.value.phase == "history"
    assert raised.value.partial[-1].text == "Done."
