"""An agent keeps the conversations used last, up to a size that counts what they take in memory."""

import pytest

from agentkit import Message, ModelResponse, Usage
from agentkit.conversations import logs
from agentkit.testing import ScriptedModel
from tests.support.stores import RiggedStore, on


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(logs, "_CACHE_BYTES", 100_000)


async def is_read_again(agent, store, conversation):
    starts = []

    async def read(true, key, *, start, limit):
        starts.append(start)
        return await true(key, start=start, limit=limit)

    store.rig["read"] = read
    await agent.run("more", conversation=conversation)
    return starts[0] == 0


@pytest.mark.parametrize(
    ("prompt", "kept"),
    [
        ("x" * 20_000, True),
        ("x" * 40_000, False),
        ("x" * 20_000 + "\N{GRINNING FACE}", False),
        (Message("user", Message.user("x").parts, {"rows": [{}] * 1000}), False),
    ],
    ids=["fits", "long", "wide characters", "many objects"],
)
async def test_a_conversation_is_kept_only_if_it_fits_in_memory(prompt, kept):
    store = RiggedStore()
    async with on(store).build() as agent:
        await agent.run(prompt, conversation="c")
        assert await is_read_again(agent, store, "c") is not kept


async def test_the_conversation_used_longest_ago_makes_room_and_reuse_is_not_counted_twice():
    store = RiggedStore()
    async with on(store).build() as agent:
        for conversation in "abc":
            await agent.run("x" * 10_000, conversation=conversation)
        assert [await is_read_again(agent, store, each) for each in "cbcba"] == [False] * 4 + [True]


@pytest.mark.parametrize("metadata", [None, {"a": 1}])
async def test_no_change_to_a_results_usage_reaches_the_kept_conversation(metadata):
    reply = ModelResponse(Message("assistant", "ok", metadata), usage=Usage(units={"web_searches": 1}))
    model = ScriptedModel(reply, "ok")
    async with on(RiggedStore(), model).build() as agent:
        result = await agent.run("hi", conversation="c")
        result.messages[-1].to_dict()["usage"]["units"].clear()
        await agent.run("more", conversation="c")
    assert model.requests[-1].messages[1].usage.units == {"web_searches": 1}
