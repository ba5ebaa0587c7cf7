"""`page`, `get` and `update`, and the index behind them."""

import asyncio
import json

import pytest

from agentkit import File, Message
from agentkit.testing import ScriptedModel
from agentkit_memory import InMemoryStore
from tests.support.stores import Gate, RiggedStore, failure, on, says_ok

HISTORY = [Message.user("hi"), Message.assistant("ok")]


async def walk(conversations, limit, **owner):
    found = []
    while page := await conversations.page(limit, found[-1] if found else None, **owner):
        found += page
    return [each.id for each in found]


async def stored(store, prefix=""):
    keys = await store.keys(prefix, limit=10_000)
    return b"".join([raw for key in keys for raw in (await store.read(key)).entries])


async def without_index(store):
    """What 0.1.0 would have stored."""
    old = InMemoryStore()
    for key in await store.keys("c/", limit=10_000):
        await old.append(key, (await store.read(key)).entries, expected=0)
    return old


async def fail(*_, **__):
    raise OSError


async def test_a_page_has_the_one_used_last_first_with_its_title_and_status():
    store = InMemoryStore()
    async with on(store).build() as agent, on(store).build() as other:
        await agent.run("  Plan a\ntrip " + "far " * 50, conversation="a", user="u")
        await agent.run(
            [File(data=b"x", media_type="text/plain", name="notes.txt")], conversation="b", user="u"
        )
        assert await walk(other.conversations, 1, user="u") == ["b", "a"]
        await agent.run("again", conversation="a", user="u")
        first, second = await other.conversations.page(user="u")
        assert (first.id, first.status, first.metadata) == ("a", "completed", {})
        assert (first.title, second.title) == ("Plan a trip" + " far" * 17, "notes.txt")
        assert first.updated_at >= second.updated_at
        assert await other.conversations.get("a", user="u") == first
        cursor = json.loads(json.dumps(first.to_dict()))["cursor"]
        assert await other.conversations.page(after=cursor, user="u") == [second]
        assert await other.conversations.page() == await other.conversations.page(user="u", tenant="t") == []
        assert await other.conversations.get("a") is None


async def test_pages_have_each_conversation_once_at_a_cost_that_does_not_grow():
    store = RiggedStore()
    async with on(store).build() as agent:
        order = {}
        for n in [*range(450), *range(0, 450, 3), *range(0, 450, 2), *range(0, 450, 3)]:
            await agent.conversations.append(f"c{n}", HISTORY)
            order[f"c{n}"] = order.pop(f"c{n}", None)
            if n == 444:
                assert await walk(agent.conversations, 70) == [*order][::-1]
        store.calls.clear()
        await agent.conversations.page(10, (await agent.conversations.page(10))[-1])
        assert set(store.calls) == {"read"}
        assert len(store.calls) <= 20 * 4
        store.calls.clear()
        assert await agent.conversations.list() == [*order][::-1]
        assert set(store.calls) == {"keys"}


async def test_a_run_that_outlasts_another_comes_first():
    gate = Gate()
    async with on(InMemoryStore(), ScriptedModel(gate.hold, "ok")).build() as agent:
        async with agent.start("slow", conversation="a") as run:
            await gate.reached.wait()
            await agent.run("quick", conversation="b")
            await agent.conversations.update("a", title="Mine", metadata={"pinned": True})
            assert [each.status for each in await agent.conversations.page()] == ["completed", "running"]
            gate.opened.set()
            await run.result()
        first, _ = await agent.conversations.page()
        assert (first.id, first.title, first.metadata) == ("a", "Mine", {"pinned": True})
        await agent.conversations.update("a", title="")
        found = await agent.conversations.get("a")
        assert (found.title, found.metadata) == ("slow", {"pinned": True})


async def test_the_first_page_finds_older_data_also_after_a_newer_run():
    store = InMemoryStore()
    async with on(store).build() as agent:
        for id in "abc":
            await agent.run(id, conversation=id)
    async with on(await without_index(store)).build() as agent:
        await agent.run("more", conversation="b")
        assert await walk(agent.conversations, 2) == ["b", "c", "a"]


@pytest.mark.parametrize("method", ["append", "read"])
async def test_a_failing_index_fails_no_run_and_catches_up(method):
    store = RiggedStore()
    async with on(store).build() as agent:
        await agent.run("hi", conversation="a")
        await agent.conversations.page()
    store.index_rig[method] = fail
    async with on(store).build() as lost:
        await lost.run("hi", conversation="b")
    async with on(store).build() as agent:
        assert (await agent.run("hi", conversation="c")).output == "ok"
        store.index_rig.clear()
        assert await walk(agent.conversations, 5) == ["c", "a"]
        assert await agent.conversations.list() == await walk(agent.conversations, 5) == ["c", "b", "a"]


async def test_an_index_that_hangs_does_not_hold_a_run():
    store = RiggedStore()
    store.index_rig["append"] = Gate().hold
    async with on(store).build() as agent:
        assert (await agent.run("hi", conversation="a", limits={"close_timeout": 0.05})).output == "ok"


async def test_damage_to_the_index_is_mended_and_a_damaged_conversation_hides_no_other():
    store = InMemoryStore()
    async with on(store).build() as agent:
        for id in "ab":
            await agent.run(id, conversation=id)
        await agent.conversations.page()
        for key in [*await store.keys("i/"), (await store.keys("c/"))[0]]:
            await store.append(key, [b"[1"], expected=(await store.read(key)).end)
        assert sorted(each.status for each in await agent.conversations.page()) == ["completed", "damaged"]


async def test_agents_that_write_list_and_delete_at_once_lose_nothing():
    async def slowly(true, *args, **kwargs):
        await asyncio.sleep(0)
        return await true(*args, **kwargs)

    async def work(name):
        async with on(store, says_ok()).build() as agent:
            for n in range(20):
                await agent.run("hi", conversation=f"{name}{n}")
                await (agent.conversations.delete(f"{name}{n}") if n % 2 else agent.conversations.page())

    store = RiggedStore()
    store.index_rig = dict.fromkeys(["append", "read", "truncate"], slowly)
    await asyncio.gather(*map(work, "abc"))
    async with on(store).build() as agent:
        found = await walk(agent.conversations, 7)
    assert sorted(found) == sorted(f"{name}{n}" for name in "abc" for n in range(0, 20, 2))


@pytest.mark.parametrize("how", ["delete", "forget"])
@pytest.mark.parametrize("cancelled", [True, False])
async def test_an_erasure_that_stops_halfway_leaves_no_id_in_the_list(how, cancelled):
    async def used_meanwhile(append, key, entries, **options):
        if key.startswith("c/"):
            del store.rig["append"]
            await other.run("again", conversation="c", user="u")
            store.rig["truncate"] = gate.hold if cancelled else fail
            store.index_rig["append"] = fail
        await append(key, entries, **options)

    store, gate = RiggedStore(), Gate()
    async with on(store).build() as agent, on(store.true).build() as other:
        await agent.run("hi", conversation="c", user="u")
        store.rig["append"] = used_meanwhile
        erasing = asyncio.create_task(
            agent.forget(user="u") if how == "forget" else agent.conversations.delete("c", user="u")
        )
        if cancelled:
            await gate.reached.wait()
            erasing.cancel()
        await asyncio.gather(erasing, return_exceptions=True)
        assert await other.conversations.runs("c", user="u") == []
        assert await other.conversations.list(user="u") == []
        await other.run("anew", conversation="c", user="u")
        assert await other.conversations.list(user="u") == ["c"]


async def test_where_the_index_takes_no_write_delete_keeps_a_conversation_and_forget_erases_it():
    store = RiggedStore()
    async with on(store).build() as agent:
        await agent.run("hi", conversation="c", user="u")
        store.index_rig["append"] = fail
        await failure(agent.conversations.delete("c", user="u"))
        assert await agent.conversations.runs("c", user="u")
        await failure(agent.forget(user="u"))
        assert await agent.conversations.runs("c", user="u") == []
        assert await agent.conversations.page(user="u") == []
        store.index_rig.clear()
        await agent.forget(user="u")
        assert await agent.conversations.list(user="u") == []


@pytest.mark.parametrize("how", ["delete", "forget"])
async def test_titles_and_the_index_are_erased_with_their_conversation(how):
    store = InMemoryStore()
    async with on(store).build() as agent:
        await agent.run("secret prompt", conversation="private-id", user="u")
        await agent.conversations.update("private-id", title="secret title", metadata={"secret": 1}, user="u")
        await agent.conversations.page(user="u")
        await agent.run("again", conversation="private-id", user="u")
        assert b"secret" not in await stored(store, "i/")
        await (
            agent.forget(user="u") if how == "forget" else agent.conversations.delete("private-id", user="u")
        )
        assert b"secret" not in await stored(store)
        assert b"private" not in await stored(store)
        assert await agent.conversations.page(user="u") == []
        await agent.run("anew", conversation="private-id", user="u")
        assert [(each.title, each.metadata) for each in await agent.conversations.page(user="u")] == [
            ("anew", {})
        ]


@pytest.mark.parametrize(
    "call",
    [
        lambda c: c.page(0),
        lambda c: c.page(True),
        lambda c: c.page(after="a"),
        lambda c: c.update("unknown", title="x"),
        lambda c: c.update("a", title=1),
        lambda c: c.update("a", title="x" * 1001),
        lambda c: c.update("a", title="x", metadata=[1]),
        lambda c: c.update("a", title="x", metadata={"a": object()}),
        lambda c: c.update("a", metadata={"a": float("nan")}),
        lambda c: c.update("a", metadata={"a": "x" * 2**16}),
        lambda c: c.rewind("a", before="unknown"),
        lambda c: c.rewind("a", before=None),
        lambda c: c.fork("a", before="unknown"),
        lambda c: c.fork("unknown"),
        lambda c: c.abandon("unknown"),
        lambda c: c.append("a", "text"),
        lambda c: c.append("a", [Message("system", "x")]),
        lambda c: c.append("a", [Message("assistant", [ScriptedModel.call("tool")])]),
        lambda c: c.append("a", [*HISTORY, Message("user", "x", {"a": object()})]),
    ],
)
async def test_bad_input_changes_nothing(call):
    store = InMemoryStore()
    async with on(store).build() as agent:
        await agent.run("hi", conversation="a")
        before = await stored(store)
        assert (await failure(call(agent.conversations))).kind == "invalid_input"
        assert await stored(store) == before
