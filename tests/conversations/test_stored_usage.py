"""A stored reply's usage is taken on trust no more than the rest of its entry."""

import json

import pytest

from agentkit import AgentBuilder, AgentError, Message, ModelResponse, Usage
from agentkit.testing import ScriptedModel
from agentkit_memory import InMemoryStore


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 3, "output_tokens": {"a": 1}},
        {"cached_tokens": "three"},
        {"cost": [1]},
        {"units": {"web_searches": "many"}},
        {"units": 3},
    ],
)
async def test_usage_that_is_no_numbers_is_corrupt_state(usage):
    good, damaged = InMemoryStore(), InMemoryStore()
    async with AgentBuilder("a").with_model(ScriptedModel("One.")).with_store(good).build() as agent:
        await agent.run("Go.", conversation="c")
        [key] = await good.keys("c/")
        entries = [json.loads(raw) for raw in (await good.read(key)).entries]
    entries[-2]["message"]["usage"] = usage
    await damaged.append(key, [json.dumps(each).encode() for each in entries], expected=0)
    async with AgentBuilder("a").with_model(ScriptedModel("Two.")).with_store(damaged).build() as agent:
        with pytest.raises(AgentError) as raised:
            await agent.run("Again.", conversation="c")
    assert raised.value.detail == "corrupt_state"


@pytest.mark.parametrize("output_tokens", [None, "4"])
async def test_a_model_that_counts_loosely_leaves_a_conversation_that_opens(output_tokens):
    store, reply = InMemoryStore(), ModelResponse(Message.assistant("One."), usage=Usage(3, output_tokens))
    for _ in range(2):
        model = ScriptedModel(reply, repeat=True)
        async with AgentBuilder("a").with_model(model).with_store(store, owned=False).build() as agent:
            with pytest.raises(AgentError, match="turns"):
                await agent.run("Count.", conversation="c", output=int, limits={"turns": 1})
            assert (await agent.run("Go.", conversation="c")).output == "One."
