"""Whose conversation it is, and which of its runs a model is shown again."""

import asyncio

import pytest

from agentkit import AgentError, File, Message, ModelResponse, Reasoning, Text, ToolCall
from agentkit.testing import ScriptedModel
from tests.support.stores import Gate, RiggedStore, failure, on, says_ok, shown, tell, texts

PAY = ScriptedModel.call("pay")


async def pay() -> str:
    return "paid"


async def test_earlier_runs_come_between_the_instructions_and_the_prompt():
    store, model = RiggedStore(), says_ok()
    await tell(store, "one", "two")
    async with on(store, model).with_instructions("Be brief.").build() as agent:
        result = await agent.run("three", conversation="c")
    assert shown(model) == ["Be brief.", "one", "ok", "two", "ok", "three"]
    assert texts(result.messages) == ["three", "ok"]


@pytest.mark.parametrize("reply", [RuntimeError(), ModelResponse(Message.assistant("ha"), finish="length")])
async def test_a_failed_run_is_kept_but_not_replayed(reply):
    store = RiggedStore()
    async with on(store, ScriptedModel(reply)).build() as agent:
        await failure(agent.run("one", conversation="c"))
        assert texts(await agent.conversations.read("c")) == ["one"]
    assert await tell(store, "two") == ["two"]


@pytest.mark.parametrize(("replay", "roles"), [("acted", "user assistant tool user"), ("completed", "user")])
async def test_a_failed_run_that_acted_is_replayed_unless_turned_off(replay, roles):
    model = ScriptedModel(PAY, RuntimeError(), "ok")
    async with on(RiggedStore(), model).with_tools(pay).with_history(replay=replay).build() as agent:
        await failure(agent.run("one", conversation="c"))
        await agent.run("two", conversation="c")
    assert [message.role for message in model.requests[-1].messages] == roles.split()


async def test_a_cancelled_run_has_every_open_call_answered():
    store, gate = RiggedStore(), Gate()

    async def slow() -> str:
        return await gate.hold()

    model = ScriptedModel((PAY, ScriptedModel.call("slow"), PAY))
    builder = on(store, model).with_tools(pay, slow).with_limits(parallel_tools=1)
    async with builder.build() as agent, agent.start("one", conversation="c"):
        await gate.reached.wait()
    seen = await tell(store, "two")
    assert seen[:3] == ["one", "", "paid"]
    assert ["outcome unknown" in text for text in seen[3:]] == [True, True, False]


async def test_a_run_that_a_middleware_rescued_leaves_no_call_open():
    class Rescue:
        async def around_run(self, prompt, run, proceed):
            try:
                return await proceed(prompt)
            except AgentError:
                return "sorry"

    store = RiggedStore()
    builder = on(store, ScriptedModel(PAY)).with_tools(pay).with_limits(tool_calls=0)
    async with builder.with_middleware(Rescue()).build() as agent:
        await agent.run("one", conversation="c")
        seen = await tell(store, "two")
        assert "not run" in seen[2]
        assert seen[3:] == ["sorry", "two"]
        await store.rewrite(lambda entries: [b"junk"] * 20)
        assert (await failure(agent.run("unsaved", conversation="c"))).detail == "corrupt_state"


async def test_messages_come_back_whole():
    store = RiggedStore()
    parts = [Reasoning("hm", opaque={"x": {"signature": "s"}}), Text("é\ud800\0")]
    model = ScriptedModel(PAY, Message("assistant", parts, {"n": 2**70}))
    async with on(store, model).with_tools(pay).build() as agent:
        result = await agent.run(["see", File(b"\xff\0", "image/png")], conversation="c")
    async with on(store).build() as agent:
        stored = await agent.conversations.read("c")
    assert [each.to_dict() for each in stored] == [each.to_dict() for each in result.messages]
    assert (stored[-1].parts, stored[-1].metadata) == (tuple(parts), {"n": 2**70})
    assert stored[-1].usage.output_tokens == 1


async def test_deeply_nested_arguments_do_not_spoil_a_conversation():
    store, call = RiggedStore(), ToolCall("1", "pay", '{"a":' + "[" * 198 + "]" * 198 + "}")
    assert call.malformed is None
    async with on(store, ScriptedModel(call, "ok")).with_tools(pay).build() as agent:
        await agent.run("one", conversation="c")
    assert (await tell(store, "two"))[-2:] == ["ok", "two"]


async def test_changing_any_id_gives_another_conversation():
    store, names = RiggedStore(), [None, "-", "None", "a", "A", "a/b", "\ud800"]
    for tenant in names:
        for user in names:
            assert await tell(store, "hi", tenant=tenant, user=user) == ["hi"]
    assert await tell(store, "hi", conversation="c ") == ["hi"]
    async with on(store, name="b").build() as agent:
        assert await agent.conversations.read("c") == []


async def test_agents_that_give_one_name_share_and_sign_their_messages():
    store = RiggedStore()
    for name in "xy":
        async with on(store, name=name).with_history(name="desk").build() as agent:
            await agent.run("hi", conversation="c", user="u")
            stored = await agent.conversations.read("c", user="u")
    assert [message.author for message in stored] == ["u", "x", "u", "y"]


@pytest.mark.parametrize("bad", ["", " \n", 7, b"c"])
@pytest.mark.parametrize("name", ["conversation", "user", "tenant"])
async def test_ids_are_checked_before_any_io(name, bad):
    store, ids = RiggedStore(), {"conversation": "c", name: bad}
    async with on(store).build() as agent:
        stored = agent.conversations
        for call in (
            agent.run("hi", **ids),
            stored.read(**ids),
            stored.delete(**ids),
            agent.forget(user=bad),
        ):
            assert (await failure(call)).kind == "invalid_input"
        await agent.run("no conversation")
    assert store.calls == []


async def test_runs_on_one_conversation_queue():
    model = says_ok()
    async with on(RiggedStore(), model).build() as agent:
        await asyncio.gather(*[agent.run(str(n), conversation="c") for n in range(20)])
    assert shown(model) == [text for n in range(20) for text in (str(n), "ok")][:-1]


async def test_a_later_agent_takes_over_and_the_earlier_stops():
    store, gate = RiggedStore(), Gate()

    async def pay() -> str:
        return await gate.hold()

    model = ScriptedModel(PAY, "ok")
    async with on(store, model).with_tools(pay).build() as agent, agent.start("one", conversation="c") as run:
        await gate.reached.wait()
        assert "outcome unknown" in (await tell(store, "two"))[2]
        gate.opened.set()
        assert (await failure(run.result())).kind == "conflict"
        assert len(model.requests) == 1
        await agent.run("three", conversation="c")
    assert shown(model)[3:] == ["two", "ok", "three"]


async def test_a_run_reads_once_and_only_what_is_new():
    store, read = RiggedStore(), []

    async def count(true, *args, **kwargs):
        page = await true(*args, **kwargs)
        read.append(len(page.entries))
        return page

    model = ScriptedModel("ok", PAY, "ok")
    async with on(store, model).with_tools(pay).build() as agent:
        await agent.run("one", conversation="c")
        await tell(store, "two")
        store.rig["read"] = count
        await agent.run("three", conversation="c")
        assert read == [4]
        assert shown(model)[:5] == ["one", "ok", "two", "ok", "three"]
        store.calls.clear()
        await agent.conversations.read("c")
        await agent.conversations.list()
    assert set(store.calls) == {"read", "keys"}


async def test_a_later_store_replaces_the_earlier():
    first, second = RiggedStore(), RiggedStore()
    async with on(first).with_store(second, owned=False).build() as agent:
        await agent.run("hi", conversation="c")
    assert (len(first.calls), len(await second.entries())) == (0, 4)


async def test_the_cache_is_bounded_and_drops_the_least_recent():
    store, starts = RiggedStore(), []

    async def note(true, key, *, start, limit):
        starts.append(start)
        return await true(key, start=start, limit=limit)

    async with on(store).build() as agent:
        for n in range(14):
            await agent.run("x" * 2**20, conversation=str(n))
        store.rig["read"] = note
        for n in (13, 0):
            await agent.run("again", conversation=str(n))
    assert starts == [4, 0]
