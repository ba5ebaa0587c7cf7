import asyncio
import json
import logging
import os
import sys
from pathlib import Path

import pytest

from agentkit import AgentError, Cancel, File
from tests.plugins.mcp.driving import builder, call, prompt, until

HERE = Path(__file__).parent


@pytest.fixture
def raw(tmp_path):
    def raw(*quirks):
        return {"command": sys.executable, "args": ["-S", HERE / "raw_server.py", *quirks], "cwd": tmp_path}

    return raw


def started(folder):
    return [int(path.stem) for path in folder.glob("*.pid")]


def running(folder):
    def exists(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    assert started(folder)
    return list(filter(exists, started(folder)))


def heard(folder, method):
    lines = (folder / "heard.jsonl").read_text().splitlines()
    return [each for each in map(json.loads, lines) if each["method"] == method]


async def failure(made):
    with pytest.raises(AgentError) as caught:
        await made.build()
    return caught.value


@pytest.mark.parametrize(("protocol", "version"), [("auto", "2025-11-25"), ("modern", "2026-07-28")])
async def test_a_server_of_the_mcp_package_works(protocol, version):
    made = builder(command=sys.executable, args=[HERE / "sdk_server.py"], protocol=protocol)
    async with made.build() as agent:
        assert (await call(agent, "version")).content == version
        assert (await call(agent, "add", a=1, b=2)).content == "3"
        assert (await call(agent, "picture")).files == (File(b"\x89PNG\0", "image/png"),)
        assert "note://greeting" in (await call(agent, "read_srv_resource")).content
        assert (await call(agent, "read_srv_resource", uri="note://greeting")).content == "Hello."
        assert (await call(agent, "read_srv_resource", uri="note://none")).is_error


@pytest.mark.parametrize("quirk", ["version=2024-11-05", "version=2025-03-26", "modern", "noisy"])
async def test_every_page_is_listed_and_an_odd_name_is_called_by_its_own(raw, quirk):
    async with builder(**raw(quirk)).build() as agent:
        assert len(agent.tools) == 8
        assert (await call(agent, agent.tools[-1].name)).content == "a.b" + "c" * 90


def words(text):
    return [{"type": "text", "text": text}]


@pytest.mark.parametrize(
    ("result", "seen"),
    [
        ({"content": []}, ""),
        ({"content": [], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": words('{"a": 1}'), "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": words("Found."), "structuredContent": {"a": 1}}, 'Found.\n{"a":1}'),
        ({"content": words("hi"), "structuredContent": {"content": "hi"}}, "hi"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "b"}]}, "Resource: a://b - b"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "blob": "aGk"}}]}, "hi"),
        (
            {"content": [{"type": "audio", "data": "AAA=", "mimeType": "audio/wav"}]},
            "[The server sent 2 bytes of audio/wav, which cannot be shown.]",
        ),
        (
            {"content": [{"type": "image", "data": "!", "mimeType": "image/png"}]},
            "[The server sent image/png data that is not valid base64.]",
        ),
    ],
)
async def test_what_the_model_sees_of_a_result(raw, result, seen):
    async with builder(**raw()).build() as agent:
        assert (await call(agent, "echo", **result)).content == seen


async def test_errors_and_broken_replies_reach_the_model_and_spare_the_server(raw, tmp_path):
    async with builder(**raw()).build() as agent:
        for result, text in [
            (await call(agent, "refuse"), "No such city."),
            (await call(agent, "echo", content=words("Full."), isError=True), "Full."),
            (await call(agent, "garble"), "not valid MCP"),
            (await call(agent, "echo", content=5), "not valid MCP"),
        ]:
            assert result.is_error and text in result.content
    assert len(started(tmp_path)) == 1


async def test_a_schema_that_refers_to_itself_checks_arguments(raw):
    node = {"type": "object", "properties": {"next": {"$ref": "#/definitions/n"}, "n": {"type": "integer"}}}
    async with builder(**raw("schema=" + json.dumps(node | {"definitions": {"n": node}}))).build() as agent:
        assert not (await call(agent, "env", next={"next": {"n": 1}})).is_error
        assert (await call(agent, "env", next={"next": {"n": "one"}})).is_error


async def test_a_child_gets_its_env_and_not_the_hosts_keys(raw, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "host-only")
    monkeypatch.chdir(tmp_path)
    async with builder(**raw() | {"cwd": None}, env={"MODE": "$HOME"}).build() as agent:
        seen = json.loads((await call(agent, "env")).content)
    assert (seen["MODE"], seen["cwd"]) == ("$HOME", str(tmp_path))
    assert "OPENAI_API_KEY" not in seen


async def test_the_list_is_read_again_only_after_a_change(raw, tmp_path):
    async with builder(**raw()).build() as agent:
        await call(agent, "echo")
        await call(agent, "change")
        assert len(heard(tmp_path, "tools/list")) == 8
        assert (await call(agent, "added")).content == "added"


async def test_only_servers_with_resources_get_a_reader_and_each_its_own(raw):
    made = builder()
    for name, quirk in [("a", "resources=1"), ("b", "resources=1"), ("c", "resources=0")]:
        others = ["echo", "env", "die", "hang", "garble", "refuse", "change", "a.b" + "c" * 90]
        made.with_toolset(name, use="mcp", exclude=others, **raw(quirk))
    async with made.build() as agent:
        assert [tool.name for tool in agent.tools] == ["read_a_resource", "read_b_resource"]


async def test_a_slow_list_of_resources_does_not_fail_the_build(raw):
    async with builder(**raw("resources=1", "ignore=resources/list")).build() as agent:
        assert agent.tools[-1].name == "read_srv_resource"


async def test_a_cancelled_run_cancels_its_call_on_the_server(raw, tmp_path):
    async with builder(**raw()).build() as agent, agent.start(prompt("hang")) as run:
        async for event in run:
            if event.type == "tool_progress":
                await run.intervene(Cancel())
    [sent], [cancelled] = heard(tmp_path, "tools/call"), heard(tmp_path, "notifications/cancelled")
    assert cancelled["params"]["requestId"] == sent["id"]


async def test_a_call_that_times_out_is_cancelled(raw, tmp_path):
    async with builder(**raw(), timeout="50ms").build() as agent:
        assert "timed out" in (await call(agent, "hang")).content
    assert heard(tmp_path, "notifications/cancelled")


@pytest.mark.parametrize("quirk", ["plain", "stubborn"])
async def test_a_death_fails_the_calls_in_flight_and_the_next_reconnects(raw, tmp_path, quirk):
    async with builder(**raw(quirk)).with_limits(close_timeout=3).build() as agent:
        waiting = asyncio.create_task(call(agent, "hang"))
        await until(lambda: heard(tmp_path, "tools/call"))
        for result in (await call(agent, "die"), await waiting):
            assert result.is_error and "exited with status 3" in result.content
        assert (await call(agent, "echo")).content == "echo"
    assert [each["params"]["name"] for each in heard(tmp_path, "tools/call")] == ["hang", "die", "echo"]
    assert not running(tmp_path)


async def test_what_a_dying_server_printed_is_only_revealed(raw):
    async with builder(**raw()).build() as agent, agent.start(prompt("die")) as run:
        [finished] = [event async for event in run if event.type == "tool_finished"]
    assert "last words" in finished.error.reveal()
    assert "last words" not in f"{finished.error} {finished.result.content}"


async def test_a_server_that_cannot_restart_fails_calls_and_not_runs(raw, tmp_path):
    (script := tmp_path / "server.py").write_text((HERE / "raw_server.py").read_text())
    async with builder(**raw() | {"args": [script]}).build() as agent:
        script.write_text("raise SystemExit(1)")
        await call(agent, "die")
        assert "The call did not run" in (await call(agent, "echo")).content


@pytest.mark.parametrize(
    ("quirk", "settings", "text"),
    [
        ("endless", {"list_timeout": 60}, "does not end"),
        ("endless=1", {}, "does not end"),
        ("ignore=tools/list", {"list_timeout": 0.1}, "list_timeout"),
        ("ignore=initialize", {"connect_timeout": 1}, "connect_timeout"),
        ("version=1999-01-01", {}, "could not be used"),
    ],
)
async def test_a_server_that_never_gets_ready_fails_the_build(raw, tmp_path, quirk, settings, text):
    error = await failure(builder(**raw(quirk), **settings))
    assert error.kind == "integration" and text in str(error)
    assert not started(tmp_path) or not running(tmp_path)


async def test_a_failed_start_reveals_its_masked_output_and_logs_none(raw, caplog):
    caplog.set_level(logging.DEBUG)
    error = await failure(builder(**raw("crash"), env={"API_TOKEN": "tulip-9041-crocus"}))
    assert "exited with status 1" in str(error)
    assert "on stdout\ncannot sign in with ***" in error.reveal()
    assert "sign in" not in f"{error!r}{error.to_dict()}{caplog.text}"


async def test_servers_start_together(raw):
    made = builder()
    for name in "abc":
        made.with_toolset(name, use="mcp", prefix=name, **raw("company=3"))
    async with made.build() as agent:
        assert (await call(agent, "c_echo")).content == "echo"


async def test_a_failed_build_leaves_no_process(raw, tmp_path):
    made = builder(**raw("stubborn")).with_toolset("twin", use="mcp", **raw("stubborn"))
    error = await failure(made.with_limits(close_timeout=3))
    assert error.detail == "duplicate_tool"
    assert len(started(tmp_path)) == 4 and not running(tmp_path)


async def test_a_cancelled_build_leaves_no_process_or_task(raw, tmp_path):
    before = asyncio.all_tasks()
    made = builder(**raw("stubborn", "ignore=initialize")).with_limits(close_timeout=3)
    building = asyncio.create_task(made.build())
    await until(lambda: len(started(tmp_path)) == 2)
    building.cancel()
    with pytest.raises(asyncio.CancelledError):
        await building
    assert not running(tmp_path) and asyncio.all_tasks() == before


async def test_agents_close_out_of_order_from_other_tasks(raw, tmp_path):
    for agent in [await builder(**raw()).build(), await builder(**raw()).build()]:
        await asyncio.create_task(agent.aclose())
    assert not running(tmp_path)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"timeout": 1}, "needs either command"),
        ({"command": "x", "url": "http://localhost"}, "not both"),
        ({"command": "x", "transport": "sse"}, "needs url"),
        ({"command": "x", "headers": {"A": "b"}}, "headers go with url"),
        ({"command": "no-such-server"}, '"no-such-server" was not found'),
        ({"url": "localhost:80"}, "should be an http://"),
        ({"url": "http://localhost", "headers": {"A": "b\nc"}}, "value of A"),
    ],
)
async def test_a_mistake_in_the_settings_is_named(settings, text):
    error = await failure(builder(**settings))
    assert error.kind == "invalid_config" and text in str(error)


async def test_a_disabled_tool_need_not_exist(raw, caplog):
    async with builder(**raw(), disabled_tools=["die", "gone"]).build() as agent:
        names = {tool.name for tool in agent.tools}
    assert "echo" in names and "die" not in names
    assert "no tool gone to disable" in caplog.text
