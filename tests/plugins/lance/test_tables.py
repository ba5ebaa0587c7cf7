import asyncio
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from tests.plugins.lance.opening import Topics, files, item, on_disk, open_memory, open_store

SAMPLE = Path(__file__).parents[2] / "fixtures" / "stores" / "lance-v1"
AWKWARD = ["a", "a'", "a''", "a\\", "a\\'", "a%", "a_", 'a"', "a`", "a\n", "a\0b", "a' OR '1'='1", "a --"]


def ids(items):
    return [found.id for found in items]


async def test_only_a_folder_is_durable(tmp_path):
    async with open_store() as one, open_store() as other, open_store(tmp_path) as kept:
        await one.append("k", [b"x"], expected=0)
        assert (await other.read("k")).end == 0
        assert (one.durable, kept.durable) == (False, True)


async def test_a_file_as_path_is_refused(tmp_path):
    (tmp_path / "f").write_text("mine")
    with pytest.raises(AgentError, match="not a folder"):
        async with open_store(tmp_path / "f"):
            pass
    assert (tmp_path / "f").read_text() == "mine"


@pytest.mark.parametrize("name", ["a b", "a%20b", "a#b", "a?b", "é"])
async def test_any_folder_name_works(tmp_path, name):
    for end in range(2):
        async with open_store(tmp_path / name) as store:
            await store.append("k", [b"x"], expected=end)
    assert [path.name for path in tmp_path.iterdir()] == [name]


async def test_values_in_filters_stay_text():
    async with open_store() as store, open_memory() as memory:
        for text in AWKWARD:
            await store.append(text, [text.encode()], expected=0)
            await memory.put(item(text, "tea", namespace=text), expected=0)
        for text in AWKWARD:
            assert (await store.read(text)).entries == [text.encode()]
            assert await store.keys(text) == sorted(key for key in AWKWARD if key.startswith(text))
            assert (await memory.get(text, text)).id == text
            assert ids(await memory.search(text, f'"tea" {text}')) == [text]
        await memory.erase("a%")
        assert [text for text in AWKWARD if not await memory.list(text)] == ["a%"]


@pytest.mark.parametrize("others", [1, 5000])
async def test_truncated_entries_leave_the_disk(tmp_path, others):
    async with open_store(tmp_path) as store:
        await store.append("k", [b"zq7secret", b"zq8secret", *[b"kept"] * others], expected=0)
        # Short entries are stored as they are; many together are compressed, so look at the rows too.
        assert others > 1 or on_disk(tmp_path, b"zq7secret")
        before = set(tmp_path.glob("logs.lance/data/*"))
        await store.truncate("k", before=2)
        assert not before & set(tmp_path.glob("logs.lance/data/*"))
        assert not [*tmp_path.glob("logs.lance/_deletions/*")]
        assert not on_disk(tmp_path, b"zq7secret") and not on_disk(tmp_path, b"zq8secret")
        assert (await store.read("k", limit=9999)).entries == [b"kept"] * others


@pytest.mark.parametrize("how", ["delete", "erase"])
@pytest.mark.parametrize("others", [0, 30])
async def test_removed_items_leave_the_disk_and_the_index(tmp_path, how, others):
    async with open_memory(tmp_path, Topics()) as memory:
        await memory.put(item("a", "zq7xkw"), expected=0)
        for number in range(others):
            await memory.put(item(str(number), "tea", namespace="other/"), expected=0)
        await memory.put(item("a", "vj9pmr", version=2), expected=1)
        assert on_disk(tmp_path, b"vj9pmr")
        old = {path for path in files(tmp_path) if "_indices" in path.parts}
        await (memory.delete("n/", "a") if how == "delete" else memory.erase("n/"))
        assert not on_disk(tmp_path, b"zq7xkw") and not on_disk(tmp_path, b"vj9pmr")
        assert not old & files(tmp_path).keys()
        assert len(await memory.search("other/", "tea", mode="keyword", limit=99)) == others


async def test_an_erasure_that_a_crash_cut_short_is_finished_at_open(tmp_path):
    import lancedb

    async with open_store(tmp_path) as store:
        await store.append("k", [b"zq7secret"], expected=0)
    (tmp_path / ".logs.erasing").touch()
    (tmp_path / "logs.lance/data/.tmpAbC123").write_bytes(b"zq7secret")
    await (await (await lancedb.connect_async(tmp_path)).open_table("logs")).delete("key = 'k'")
    async with open_store(tmp_path):
        assert not on_disk(tmp_path, b"zq7secret")


async def test_files_do_not_pile_up_even_when_each_write_is_a_new_open(tmp_path):
    for end in range(80):
        async with open_store(tmp_path) as store:
            await store.append("k", [b"x"], expected=end)
    assert len(files(tmp_path)) < 85


@pytest.mark.parametrize(("name", "opened"), [("logs", open_store), ("items", open_memory)])
async def test_a_newer_format_is_refused_untouched(tmp_path, name, opened):
    import lancedb
    import pyarrow

    async with opened(tmp_path):
        pass
    schema = pyarrow.schema([("future", pyarrow.string())], metadata={"agentkit.format": "2"})
    await (await lancedb.connect_async(tmp_path)).create_table(name, schema=schema, mode="overwrite")
    before = files(tmp_path)
    with pytest.raises(AgentError, match="newer") as caught:
        async with opened(tmp_path):
            pass
    assert caught.value.kind == "unsupported"
    assert files(tmp_path) == before


async def test_each_mode_of_search():
    async with open_memory(embedder=Topics()) as memory:
        assert await memory.search("n/", "kitten") == []
        for id, content in {
            "cat": "Has a cat",
            "tea": "Likes tea",
            "oslo": "Lives in Oslo",
            "zh": "我喜欢绿茶",
        }.items():
            await memory.put(item(id, content), expected=0)
        await memory.put(item("theirs", "kitten", namespace="other/"), expected=0)
        assert await memory.search("n/", "kitten", mode="keyword") == []
        assert ids(await memory.search("n/", "living", mode="keyword")) == ["oslo"]
        assert ids(await memory.search("n/", "绿茶", mode="keyword")) == ["zh"]
        assert ids(await memory.search("n/", "kitten", mode="vector", limit=1)) == ["cat"]
        assert set(ids(await memory.search("n/", "kitten lives", limit=2))) == {"cat", "oslo"}


@pytest.mark.parametrize(("made", "given"), [("one", "two"), ("one", None), (None, "two")])
async def test_another_embedder_is_refused(tmp_path, made, given):
    async with open_memory(tmp_path, made and Topics(made)):
        pass
    with pytest.raises(
        AgentError, match=f"made with .*{made or 'no embedder'}.*{given or 'no embedder'}"
    ) as caught:
        async with open_memory(tmp_path, given and Topics(given)):
            pass
    assert caught.value.kind == "invalid_config"


async def test_vectors_of_another_width_are_refused(tmp_path):
    async with open_memory(tmp_path, Topics()) as memory:
        await memory.put(item("a", "tea"), expected=0)
    async with open_memory(tmp_path, Topics(topics=["tea"])) as memory:
        with pytest.raises(AgentError, match="holds 3"):
            await memory.put(item("b", "tea"), expected=0)


async def test_closing_leaves_no_thread_even_after_a_cancelled_call(tmp_path):
    threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
    async with open_store(tmp_path) as store:
        call = asyncio.ensure_future(store.append("k", [b"x"], expected=0))
        await asyncio.sleep(0)
        call.cancel()
    assert set(threading.enumerate()) <= threads and asyncio.all_tasks() <= tasks
    with pytest.raises(AgentError, match="closed"):
        await store.read("k")


def test_lancedb_is_imported_off_the_event_loop():
    code = """
import asyncio, sys, threading
seen = set()
class Watch:
    def find_spec(self, name, path, target=None):
        if name.startswith(("lancedb.", "pyarrow", "numpy")):
            seen.add(threading.current_thread() is threading.main_thread())
sys.meta_path.insert(0, Watch())
from tests.plugins.lance.opening import *
async def main():
    async with open_memory(embedder=Topics()) as memory:
        await memory.put(item("a", "tea"), expected=0)
        await memory.search("n/", "tea")
asyncio.run(main())
assert seen == {False}, seen
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


async def test_the_sample_of_format_1_opens(tmp_path):
    path = shutil.copytree(SAMPLE, tmp_path / "copy")
    builder = AgentBuilder("sample").with_model(ScriptedModel("Still Ada."))
    async with builder.with_store("lance", path=path).with_memory("lance", path=path).build() as agent:
        await agent.run("And now?", conversation="c1", user="u1")
        texts = [message.text for message in await agent.conversations.read("c1", user="u1")]
        assert texts == ["My name is Ada.", "Hello, Ada.", "And now?", "Still Ada."]
        [found] = await agent.memory(user="u1").search("tea")
        assert (found.content, found.kind, found.metadata) == (
            "Likes green tea.",
            "preference",
            {"from": "c1"},
        )
