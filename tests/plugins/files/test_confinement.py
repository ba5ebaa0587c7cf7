import os

import pytest

import agentkit_files
from agentkit import AgentBuilder, AgentError


@pytest.fixture
def links(root):
    targets = {
        "file": "../docs-private/secret.txt",
        "folder": "../docs-private",
        "dangling": "../docs-private/new.txt",
        "chain": "file",
        "loop": "loop",
    }
    for name, target in targets.items():
        (root / name).symlink_to(target)


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../docs-private/secret.txt", "a/../../docs-private/new.txt", "..\\docs-private\\secret.txt"),
        *("{outside}/secret.txt", "file", "chain", "folder", "folder/secret.txt", "folder/sub/new.txt"),
        *("dangling", "loop", "loop/../file", "loop/../folder/secret.txt", "a\0b", "\ud800", "x" * 300),
    ],
    ids=lambda path: ascii(path[:30]),
)
async def test_no_path_leads_outside(call, root, links, path):
    outside = root.parent / "docs-private"
    path = path.format(outside=outside)
    for name, more in [("read_file", {}), ("write_file", {"content": "x"})]:
        assert (await call(name, path=path, **more)).startswith("Error: ")
    for name, more in [("list_files", {}), ("search_files", {"query": "classified"})]:
        assert (await call(name, path=path, **more)).startswith("Error: ")
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret.txt": "classified"}


async def test_listing_and_search_leave_out_links_to_the_outside(call, put, links):
    put("a.txt", "plain")
    assert await call("list_files") == "a.txt"
    assert (await call("search_files", query="classified")).startswith("No matches")


async def test_links_that_stay_inside_work(call, put, root):
    put("sub/a.txt", "plain")
    (root / "b.txt").symlink_to(root / "sub/a.txt")
    (root / "sub/up").symlink_to("..")
    assert await call("list_files") == "b.txt\nsub/\nsub/a.txt\nsub/up/"
    for path in ("b.txt", "sub/up/b.txt", "sub\\a.txt", str(root / "b.txt")):
        assert await call("read_file", path=path) == "plain"


async def test_a_pipe_never_blocks(call, root):
    os.mkfifo(root / "pipe")
    assert "not a regular file" in await call("read_file", path="pipe")
    assert "not a regular file" in await call("write_file", path="pipe", content="x")
    assert "not a folder" in await call("read_file", path="pipe/a")
    assert (await call("search_files", query="x")).startswith("No matches")


async def test_writing_is_off_unless_turned_on(root):
    async with agentkit_files.agentkit_open_toolset(agentkit_files.Settings(root=root)) as toolset:
        tools = {tool.name: tool.repeatable for tool in await toolset.tools(None)}
    assert tools == {"list_files": True, "read_file": True, "search_files": True}


@pytest.mark.parametrize(
    ("name", "said"), [("none", "does not exist"), ("a.txt", "not a folder"), ("", "is blank")]
)
async def test_a_bad_root_is_a_config_mistake(root, put, name, said):
    put("a.txt", "")
    builder = (
        AgentBuilder().with_provider("openai", base_url="http://127.0.0.1:9/v1").with_model("openai:test")
    )
    with pytest.raises(AgentError, match=said) as caught:
        await builder.with_toolset("files", root=name and root / name).build()
    assert caught.value.kind == "invalid_config"
