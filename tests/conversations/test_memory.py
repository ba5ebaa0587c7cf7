import asyncio
import importlib.util
import time

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from tests.support.real import missing


def builder(name="a"):
    return AgentBuilder(name).with_model(ScriptedModel("ok", repeat=True))


def contents(items):
    return [item.content for item in items]


def on_disk(name, folder):
    if not importlib.util.find_spec("lancedb"):
        missing('LanceDB: pip install ".[lance]"')
    stored = builder(name).with_store("lance", path=folder / "state")
    return stored.with_memory("lance", path=folder / "memory")


@pytest.fixture(params=["default", "lance"])
async def agent(request, tmp_path):
    async with (builder() if request.param == "default" else on_disk("a", tmp_path)).build() as agent:
        yield agent


async def test_an_item_is_written_read_updated_found_and_deleted(agent):
    memory = agent.memory(user="u")
    tea = await memory.write("Likes green tea", kind="preference", metadata={"from": ["chat", 1]})
    town = await memory.write("Lives in Oslo")
    assert (tea.kind, tea.version, town.kind) == ("preference", 1, "fact")
    assert await memory.get(tea.id) == tea
    assert await memory.list() == [town, tea]
    assert await memory.list(kind="preference") == await memory.search("TEA", mode="keyword") == [tea]
    new = await memory.update(tea.id, "Likes coffee", version=1)
    assert (new.id, new.kind, new.version, new.metadata) == (tea.id, "preference", 2, {"from": ["chat", 1]})
    assert (await memory.search("tea"), await memory.search("coffee")) == ([], [new])
    await memory.delete(tea.id)
    await memory.delete(tea.id)
    assert (await memory.get(tea.id), await memory.list()) == (None, [town])


async def test_of_several_updates_from_one_version_one_wins_and_the_rest_conflict(agent):
    memory = agent.memory(user="u")
    item = await memory.write("first")
    updates = (memory.update(item.id, f"try {n}", version=1) for n in range(4))
    outcomes = await asyncio.gather(*updates, return_exceptions=True)
    assert [each.kind for each in outcomes if isinstance(each, AgentError)] == ["conflict"] * 3
    assert await memory.list() == [each for each in outcomes if not isinstance(each, AgentError)]
    await memory.delete(item.id)
    with pytest.raises(AgentError) as caught:
        await memory.update(item.id, "back again", version=2)
    assert (caught.value.kind, await memory.list()) == ("conflict", [])


async def test_no_other_owner_or_scope_reaches_an_item(agent):
    mine = agent.memory(user="u")
    item = await mine.write("the secret")
    others = [{"user": user} for user in ("U", "u ", "%", "' OR ''='")]
    others += [{"user": "u", "tenant": tenant} for tenant in ("-", "None", "u")]
    for owner in [*others, {"user": "u", "scope": "agent"}]:
        other = agent.memory(**owner)
        assert (await other.get(item.id), await other.list(), await other.search("secret")) == (None, [], [])
        await other.delete(item.id)
    assert await mine.list() == [item]


async def test_any_text_stays_text(agent):
    memory = agent.memory(user="u")
    texts = ['it\'s "so" OR (1=1) -- \\', "東京 🙂", "a\0b\r\n", "half \ud83d"]
    items = [await memory.write(text, metadata={"text": text, "big": 2**70}) for text in texts]
    assert await memory.list() == items[::-1]
    assert contents(items) == texts
    for text in [*texts, "' OR ''='"]:
        assert await memory.get(text) is None
        await memory.delete(text)
        await memory.search(text)
    assert await memory.search(" ") == []
    assert len(await memory.list(limit=10**30)) == len(texts)


async def test_items_keep_their_order_when_the_clock_stands_still(monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    async with builder().build() as agent:
        items = [await agent.memory(user="u").write(str(n)) for n in range(10)]
        assert await agent.memory(user="u").list() == items[::-1]


@pytest.mark.parametrize("mode", ["vector", "hybrid"])
async def test_a_search_that_needs_an_embedder_is_unsupported_without_one(agent, mode):
    with pytest.raises(AgentError) as caught:
        await agent.memory(user="u").search("tea", mode=mode)
    assert caught.value.kind == "unsupported"


BAD = [
    ("user", lambda agent, memory, id: agent.memory(user=None)),
    ("user", lambda agent, memory, id: agent.memory(user=7)),
    ("user", lambda agent, memory, id: agent.forget(user=None)),
    ("tenant", lambda agent, memory, id: agent.forget(user="u", tenant=" ")),
    ("scope", lambda agent, memory, id: agent.memory(user="u", scope="global")),
    ("content", lambda agent, memory, id: memory.write(" ")),
    ("content", lambda agent, memory, id: memory.update(id, None, version=9)),
    ("kind", lambda agent, memory, id: memory.write("x", kind="note")),
    ("kind", lambda agent, memory, id: memory.update(id, "x", version=1, kind="")),
    ("kind", lambda agent, memory, id: memory.list(kind=["fact"])),
    ("metadata", lambda agent, memory, id: memory.write("x", metadata=[1])),
    ("metadata", lambda agent, memory, id: memory.write("x", metadata={"a": object()})),
    ("version", lambda agent, memory, id: memory.update(id, "x", version=True)),
    ("id", lambda agent, memory, id: memory.delete(None)),
    ("limit", lambda agent, memory, id: memory.list(limit=0)),
    ("mode", lambda agent, memory, id: memory.search("x", mode="fuzzy")),
    ("query", lambda agent, memory, id: memory.search(None)),
]


@pytest.mark.parametrize(("name", "call"), BAD)
async def test_bad_input_is_named_and_changes_nothing(name, call):
    async with builder().build() as agent:
        memory = agent.memory(user="u")
        item = await memory.write("kept")
        with pytest.raises(AgentError, match=f"{name}: should") as caught:
            await call(agent, memory, item.id)
        assert (caught.value.kind, await memory.list()) == ("invalid_input", [item])


async def test_changing_metadata_in_hand_does_not_change_what_is_stored(agent):
    memory, given = agent.memory(user="u"), {"tags": ["a"]}
    item = await memory.write("x", metadata=given)
    for held in (given, item.metadata, (await memory.get(item.id)).metadata):
        held["tags"].append("b")
    assert (await memory.get(item.id)).metadata == {"tags": ["a"]}


async def test_forget_erases_one_user_from_every_agent_on_the_stores(tmp_path):
    owners = [{"user": "u"}, {"user": "v"}, {"user": "u", "tenant": "t"}]
    async with on_disk("a", tmp_path).build() as a, on_disk("b", tmp_path).build() as b:
        for owner in owners:
            await b.run("Hi", conversation="c", **owner)
            await b.memory(**owner).write("shared")
            await b.memory(**owner, scope="agent").write("own")
        assert contents(await a.memory(user="u").list()) == ["shared"]
        assert await a.memory(user="u", scope="agent").list() == []
        await a.forget(user="u")
        for owner, left in zip(owners, (0, 1, 1), strict=True):
            assert len(await b.conversations.list(**owner)) == left
            assert len(await b.memory(**owner).list()) == left
            assert len(await b.memory(**owner, scope="agent").list()) == left


def test_the_blocking_forms_do_the_same_until_the_agent_closes():
    with builder().build_sync() as agent:
        memory = agent.memory(user="u")
        item = memory.update(memory.write("Likes tea").id, "Likes coffee", version=1)
        assert memory.list() == memory.search("coffee") == [memory.get(item.id)] == [item]
        memory.delete(item.id)
        assert memory.list() == []
        memory.write("Lives in Oslo")
        agent.run("Hi", conversation="c", user="u")
        assert [message.text for message in agent.conversations.read("c", user="u")] == ["Hi", "ok"]
        agent.forget(user="u")
        assert memory.list() == agent.conversations.list(user="u") == []
    for call in (memory.list, lambda: agent.memory(user="u"), lambda: agent.forget(user="u")):
        with pytest.raises(AgentError) as caught:
            call()
        assert caught.value.kind == "closed"
