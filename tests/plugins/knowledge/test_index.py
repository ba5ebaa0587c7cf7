import asyncio
import json
import sys

import pytest

from agentkit import AgentError

OPEN = """
import agentkit, agentkit.testing, json, sys
builder = agentkit.AgentBuilder.from_config(json.loads(sys.argv[1]))
with builder.with_model(agentkit.testing.ScriptedModel()).build_sync():
    pass
"""


def indexer(root, server):
    config = {"name": "a", "providers": {"ollama": {"base_url": server.url}}}
    config["toolsets"] = {"knowledge": {"root": str(root), "embedder": "ollama:m"}}
    return asyncio.create_subprocess_exec(sys.executable, "-c", OPEN, json.dumps(config))


def embedded(server):
    count, server.batches = sum(map(len, server.batches)), []
    return count


async def test_only_what_changed_is_indexed_again(root, searching, server, tmp_path):
    for name in ("kept", "edited", "deleted"):
        (root / f"{name}.md").write_text(f"Old {name}")
    async with searching():
        assert embedded(server) == 3
    before = sorted(tmp_path.rglob("*.manifest"))
    (root / "kept.md").touch()
    async with searching() as earlier:
        assert (embedded(server), sorted(tmp_path.rglob("*.manifest"))) == (0, before)
        (root / "edited.md").write_text("New edited")
        (root / "deleted.md").unlink()
        async with searching() as search:
            assert embedded(server) == 1
            expected = "[edited.md, line 1]\nNew edited\n\n[kept.md, line 1]\nOld kept"
            assert await search("new") == await earlier("new") == expected
    assert sorted(path.name for path in root.iterdir()) == ["edited.md", "kept.md"]
    for path in root.iterdir():
        path.unlink()
    async with searching() as search:
        assert "no documents" in await search("new")
    (root / "again.md").write_text("Back")
    async with searching() as search:
        assert await search("back") == "[again.md, line 1]\nBack"


async def test_an_index_refuses_another_embedder(root, searching, server, tmp_path):
    (root / "a.md").write_text("Plums")
    async with searching(path=tmp_path / "index"), searching(), searching(embedder="ollama:other"):
        pass
    with pytest.raises(AgentError, match=r'made with the embedder "ollama:m@.*not "ollama:other@'):
        async with searching(path=tmp_path / "index", embedder="ollama:other"):
            pass
    (root / "b.md").write_text("Pears")
    server.embed = lambda text: [1, 2, 3]
    with pytest.raises(AgentError, match="3 dimensions, and the index has 2"):
        async with searching():
            pass


async def test_the_index_is_never_inside_root(root, searching, tmp_path):
    (tmp_path / "link").symlink_to(root)
    with pytest.raises(AgentError, match="inside root"):
        async with searching(path=tmp_path / "link/index"):
            pass
    assert not list(root.iterdir())


async def test_a_damaged_index_is_a_clear_error(root, searching, tmp_path):
    (root / "a.md").write_text("Plums")
    async with searching():
        pass
    for manifest in tmp_path.rglob("*.manifest"):
        manifest.write_bytes(b"junk" * 99)
    with pytest.raises(AgentError) as caught:
        async with searching():
            pass
    assert caught.value.detail == "corrupt_state" and "delete the index" in caught.value.hint


async def test_two_processes_finish_what_a_killed_one_began(root, searching, server):
    for number in range(300):
        (root / f"{number:03}.md").write_text(f"Item n{number}")
    reached = asyncio.Event()

    async def hang_after_the_first_commit():
        if len(server.batches) == 9:
            reached.set()
            await asyncio.Event().wait()

    server.before = hang_after_the_first_commit
    victim = await indexer(root, server)
    try:
        await reached.wait()
    finally:
        victim.kill()
        await victim.wait()
    server.before, server.batches = None, []
    pair = [await indexer(root, server) for _ in range(2)]
    assert [await process.wait() for process in pair] == [0, 0]
    async with searching() as search:
        assert embedded(server) == 300 - 256
        for number in (7, 299):
            assert (await search(f"n{number}")).count(f"[{number:03}.md, line 1]") == 1


async def test_searches_go_on_while_the_index_is_updated(root, searching):
    async def update():
        for number in range(5):
            (root / "b.md").write_text(f"Draft {number}")
            async with searching():
                pass

    (root / "a.md").write_text("Plums")
    async with searching() as search, asyncio.TaskGroup() as group:
        updating = group.create_task(update())
        while not updating.done():
            assert (await search("plums")).startswith("[a.md, line 1]")


async def test_a_table_whose_first_commit_never_came_is_made_again_quietly(root, searching, tmp_path, capfd):
    (root / "a.md").write_text("Plums")
    async with searching():
        pass
    for manifest in tmp_path.rglob("*.manifest"):
        manifest.unlink()
    async with searching() as search:
        assert await search("plums") == "[a.md, line 1]\nPlums"
    assert not capfd.readouterr().err
