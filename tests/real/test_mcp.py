"""Toolset `mcp` with the reference `everything` and `filesystem` servers."""

import json
from urllib.parse import urlsplit

import pytest

from agentkit import AgentBuilder, ToolResult
from agentkit.testing import ScriptedModel
from tests.support.mcp_reference import everything_server, offline_npm_project, processes_in, program

pytestmark = pytest.mark.real

call = ScriptedModel.call


def builder(*calls, **settings):
    return AgentBuilder("real").with_model(ScriptedModel(*calls, "Done.")).with_toolset("mcp", **settings)


def tool_results(result):
    return [part for message in result.messages for part in message.parts if isinstance(part, ToolResult)]


async def results_of(*calls, **settings):
    async with builder(*calls, **settings).build() as agent:
        return tool_results(await agent.run("Go."))


@pytest.fixture(scope="module", params=["stdio", "streamableHttp", "sse"])
def everything(request, tmp_path_factory):
    """The settings that reach the server over each transport."""
    if request.param == "stdio":
        yield {"command": program("mcp-server-everything"), "args": ["stdio"]}
        return
    with everything_server(request.param, tmp_path_factory.mktemp("everything")) as url:
        yield {"url": url} | ({"transport": "sse"} if request.param == "sse" else {})


async def test_text_image_and_structured_results_reach_the_model(everything):
    text = 'Grüße, 世界 🚲\n"quoted" \u2028 data: ${HOME}'
    echo, image, weather = await results_of(
        call("echo", message=text),
        call("get-tiny-image"),
        call("get-structured-content", location="Chicago"),
        **everything,
    )
    assert echo.content == f"Echo: {text}"
    [picture] = image.files
    assert picture.media_type == "image/png" and picture.data.startswith(b"\x89PNG")
    assert "MCP logo" in image.content
    assert json.loads(weather.content) == {
        "temperature": 36,
        "conditions": "Light rain / drizzle",
        "humidity": 82,
    }


async def test_progress_is_reported_while_the_call_runs(everything):
    slow = call("trigger-long-running-operation", duration=0.3, steps=3)
    async with builder(slow, **everything).build() as agent, agent.start("Go.") as run:
        started, *progress, finished = [event async for event in run if event.type.startswith("tool_")]
        [result] = tool_results(await run.result())
    assert (started.type, finished.type) == ("tool_started", "tool_finished")
    assert [(event.done, event.total) for event in progress] == [(1, 3), (2, 3), (3, 3)]
    assert {event.call_id for event in progress} == {started.call.id}
    assert "completed" in result.content


async def test_resources_are_listed_linked_embedded_and_read(everything):
    document = "demo://resource/static/document/architecture.md"
    listing, static, templated, links, embedded, absent = await results_of(
        call("read_mcp_resource"),
        call("read_mcp_resource", uri=document),
        call("read_mcp_resource", uri="demo://resource/dynamic/text/7"),
        call("get-resource-links", count=2),
        call("get-resource-reference", resourceType="Text", resourceId=3),
        call("read_mcp_resource", uri="demo://resource/absent"),
        **everything,
    )
    assert document in listing.content
    assert "Architecture" in static.content
    assert "Resource 7: This is a plaintext resource" in templated.content
    assert "demo://resource/dynamic/text/2" in links.content
    assert "Resource 3: This is a plaintext resource" in embedded.content
    assert absent.is_error


@pytest.mark.parametrize("mode", ["streamableHttp", "sse"])
async def test_the_transport_is_detected_and_a_restarted_server_is_used_again(mode, tmp_path):
    model = ScriptedModel([call("echo", message="here"), "Done."] * 3)
    with everything_server(mode, tmp_path) as url:
        agent = await AgentBuilder("real").with_model(model).with_toolset("mcp", url=url).build()
        [before] = tool_results(await agent.run("Go."))
    async with agent:
        with everything_server(mode, tmp_path, urlsplit(url).port):
            await agent.run("Go.")  # This call may be the one that finds the connection gone.
            [after] = tool_results(await agent.run("Go."))
    assert before.content == after.content == "Echo: here"


async def test_the_child_gets_its_env_and_none_of_our_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "PLAINLY_NAMED"):
        monkeypatch.setenv(name, f"ours-alone-{name}")
    [result] = await results_of(
        call("get-env"), command=program("mcp-server-everything"), env={"COLOUR": "teal"}
    )
    environment = json.loads(result.content)
    assert environment["COLOUR"] == "teal" and "PATH" in environment
    assert "ours-alone" not in result.content


async def test_the_filesystem_server_writes_reads_and_refuses(tmp_path):
    folder = tmp_path / "my notes"
    folder.mkdir()
    (tmp_path / "outside.txt").write_text("not shared")
    text = "Zoë's line\n" * 10_000  # More than a pipe holds.
    wrote, refused, read = await results_of(
        call("write_file", path=str(folder / "a.txt"), content=text),
        call("read_text_file", path=str(tmp_path / "outside.txt")),
        call("read_text_file", path="a.txt"),
        command=program("mcp-server-filesystem"),
        args=[str(folder)],
    )
    assert not wrote.is_error and (folder / "a.txt").read_text(encoding="utf-8") == text
    assert refused.is_error and "Access denied" in refused.content
    assert read.content == text


async def test_a_server_started_through_npx_leaves_no_process(tmp_path):
    offline_npm_project(tmp_path)
    # With its simulated logging on, this server outlives the end of its input.
    calls = call("toggle-simulated-logging"), call("get-sum", a=19, b=23)
    args = ["-y", "@modelcontextprotocol/server-everything"]
    async with builder(*calls, command="npx", args=args, cwd=str(tmp_path)).build() as agent:
        toggled, total = tool_results(await agent.run("Go."))
        running = processes_in(tmp_path).values()
    assert "Started" in toggled.content and "42" in total.content
    assert any(line.startswith("npm exec") for line in running)
    assert any(".bin/mcp-server-everything" in line for line in running)
    assert processes_in(tmp_path) == {}
