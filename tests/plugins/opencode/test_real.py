"""The real OpenCode, with a scripted model. It is slow to start, so most tests share one, by url."""

import asyncio
import json
import os
import re
import signal
import subprocess

import aiohttp
import pytest
from pydantic import BaseModel

from agentkit import AgentBuilder, AgentError, Cancel, File, Message, RespondToApproval
from tests.support.chat_server import DONE, Calls, ChatServer, Failure, Raw, Say, chunk
from tests.support.opencode import environment, program, shell

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("opencode")]
PASSWORD = "a-password-for-tests"
LONG = shell("echo pid=$$; exec sleep 100")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    command = [program(), "serve", "--hostname", "127.0.0.1", "--port", "0"]
    with ChatServer() as model:
        env = environment(home, model.url) | {
            "PATH": os.environ["PATH"],
            "OPENCODE_SERVER_PASSWORD": PASSWORD,
        }
        with subprocess.Popen(command, env=env, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield model, process.stdout.readline().split()[-1], folder
            finally:
                process.kill()


@pytest.fixture
def model(running):
    running[0].replies.clear()
    running[0].requests.clear()
    return running[0]


@pytest.fixture
def builder(running):
    return AgentBuilder("coder").with_runtime("opencode", url=running[1], password=PASSWORD)


@pytest.fixture
def api(running):
    async def request(method, path):
        async with aiohttp.request(
            method, running[1].replace("//", f"//opencode:{PASSWORD}@") + path
        ) as reply:
            return await reply.json()

    return request


def sent(request):
    return json.dumps(request.body["messages"])


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def long_command(run):
    """Wait until LONG is running, and return its process id."""
    async for event in run:
        if event.type == "raw" and (found := re.search(r"pid=(\d+)", json.dumps(event.data))):
            return found[1]


async def decide(run, approves):
    events = []
    async for event in run:
        events.append(event)
        if event.type == "approval_requested":
            await run.intervene(RespondToApproval(event.call.id, approves(event.call), "Not today."))
    return events


async def test_an_answer_streams_with_reasoning_and_usage(builder, model, api):
    model.replies += [
        Raw(chunk(reasoning_content="Hm."), chunk(content="Hi"), chunk("stop"), DONE),
        Say("a", "é"),
    ]
    async with builder.with_instructions("Be brief.").build() as agent:
        async with agent.start("Hello") as run:
            events = [event async for event in run]
        result = await agent.run("Again")
    deltas = [(event.type, event.text) for event in events if event.type.endswith("_delta")]
    assert deltas == [("reasoning_delta", "Hm."), ("text_delta", "Hi")]
    assert {event.source for event in events if event.type == "raw"} == {"opencode"}
    assert (result.output, result.usage.input_tokens, result.usage.output_tokens) == ("aé", 10, 5)
    assert "Be brief." in sent(model.requests[1]) and '"Hello"' not in sent(model.requests[1])
    assert await api("GET", "/session") == []


@pytest.mark.parametrize("granted", [True, False])
async def test_a_command_runs_only_if_approved(builder, model, running, granted):
    model.replies += [shell(f"touch {granted}"), "Done."]
    async with builder.build() as agent, agent.start("Go") as run:
        events = await decide(run, lambda call: granted)
        assert (await run.result()).output == "Done."
    (asked,) = [event.call for event in events if event.type == "approval_requested"]
    (finished,) = [event for event in events if event.type == "tool_finished"]
    assert (asked.name, asked.arguments["command"], asked) == ("bash", f"touch {granted}", finished.call)
    assert (running[2] / str(granted)).exists() == granted != finished.result.is_error
    assert ("Not today." in sent(model.requests[1])) != granted


async def test_refusals_beside_an_approval_go_back_to_the_model(builder, model, running):
    names = ["no1", "no2", "yes"]
    model.replies += [Calls(*(shell(f"touch {name}").calls[0] for name in names)), "Done."]
    async with builder.build() as agent, agent.start("Go") as run:
        calls = []
        async for event in run:
            if event.type == "approval_requested" and len(calls := [*calls, event.call]) == 3:
                for call in sorted(calls, key=lambda call: call.arguments["command"]):
                    await run.intervene(RespondToApproval(call.id, "yes" in call.arguments["command"]))
        assert (await run.result()).output == "Done."
    assert [name for name in names if (running[2] / name).exists()] == ["yes"]


async def test_a_subagent_asks_through_the_run_and_its_usage_counts(builder, model, running):
    task = Calls(("task", {"description": "Help", "prompt": "Touch it", "subagent_type": "general"}))
    model.replies += [task, shell("touch inner"), "Inner.", "Outer."]
    async with builder.with_approval("allow").build() as agent:
        result = await agent.run("Go")
    assert (result.output, result.usage.requests) == ("Outer.", 4)
    assert (running[2] / "inner").exists()


@pytest.mark.parametrize("moment", ["raw", "text_delta", "approval_requested"])
async def test_a_cancel_ends_the_work_in_the_server(builder, model, api, moment):
    hang = Raw(chunk(content="So"), then="hang")
    model.replies.append(shell("touch never") if moment == "approval_requested" else hang)
    async with builder.build() as agent:
        async with agent.start("Go", conversation="c") as run:
            await anext(event async for event in run if event.type == moment)
            await run.intervene(Cancel())
            with pytest.raises(AgentError, match="cancelled"):
                await run.result()
        assert (await api("GET", "/session/status"), await api("GET", "/permission")) == ({}, [])
        model.replies.clear()
        model.replies.append("Back.")
        assert (await agent.run("Again", conversation="c")).output == "Back."


async def test_leaving_a_run_ends_its_command(builder, model):
    model.replies.append(LONG)
    async with builder.with_approval("allow").build() as agent:
        async with agent.start("Go") as run:
            sleeper = await long_command(run)
            assert alive(sleeper)
        assert not alive(sleeper)


async def test_a_conversation_continues_in_its_session_or_is_retold(builder, model, api, tmp_path):
    model.replies += ["One.", "Two.", "Three."]
    builder.with_store("sqlite", path=tmp_path / "store.db")
    for prompt in ("First", "Second", "Third"):
        async with builder.build() as agent:
            await agent.run(prompt, conversation="c")
        for session in await api("GET", "/session") if prompt == "Second" else ():
            await api("DELETE", f"/session/{session['id']}")
    assert [each["content"] for each in model.requests[1].body["messages"][1:]] == ["First", "One.", "Second"]
    _, retold = model.requests[2].body["messages"]
    assert all(word in retold["content"] for word in ("First", "Two.", "Third"))


async def test_runs_at_once_get_their_own_answers(builder, model):
    model.replies += [lambda body: body["messages"][-1]["content"].upper()] * 3
    async with builder.build() as agent:
        results = await asyncio.gather(*(agent.run(user, user=user, conversation="c") for user in "abc"))
    assert [result.output for result in results] == ["A", "B", "C"]


async def test_a_typed_answer_is_corrected(builder, model):
    class Sum(BaseModel):
        total: int

    model.replies += ["three", '{"total": 3}']
    async with builder.build() as agent:
        result = await agent.run("Add", output=Sum, history=[Message("user", "Earlier")])
    assert result.output == Sum(total=3)
    assert "total" in sent(model.requests[0]) and "Earlier" in sent(model.requests[0])


async def test_a_picture_is_sent_and_other_files_are_unsupported(builder, model):
    model.replies.append("A dot.")
    dot = "47494638396101000100800000000000ffffff21f90401000000002c00000000010001000002024401003b"
    async with builder.build() as agent:
        await agent.run(["Look", File(bytes.fromhex(dot), "image/gif")])
        for file in (File(b"\0", "audio/wav"), File(url="file:///picture.png", media_type="image/png")):
            with pytest.raises(AgentError) as caught:
                await agent.run(["Look", file])
            assert caught.value.kind == "unsupported"
    assert "data:image/" in sent(model.requests[0])


@pytest.mark.parametrize(
    ("reply", "limits", "kind", "detail"),
    [
        (Failure(401, "private words"), {}, "integration", "authentication_rejected"),
        (Say("private words", finish="length"), {}, "limit", "output_truncated"),
        (Say("private words", finish="content_filter"), {}, "integration", "content_filtered"),
        (Say("private words"), {"response_bytes": 5}, "limit", "response_bytes"),
        (Say("private words"), {"request_bytes": 5}, "limit", "request_bytes"),
        (shell("true"), {"tool_calls": 0}, "limit", "tool_calls"),
        (shell("true"), {"turns": 1}, "limit", "turns"),
    ],
)
async def test_only_a_complete_answer_is_a_success(builder, model, reply, limits, kind, detail):
    model.replies.append(reply)
    async with builder.with_approval("allow").with_limits(**limits).build() as agent:
        with pytest.raises(AgentError) as caught:
            await agent.run("Go")
    assert (caught.value.kind, caught.value.detail) == (kind, detail)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize("setting", [{"model": "scripted/absent"}, {"agent": "absent"}])
async def test_an_unknown_model_or_agent_fails_the_run(builder, running, setting):
    async with builder.with_runtime(
        "opencode", url=running[1], password=PASSWORD, **setting
    ).build() as agent:
        with pytest.raises(AgentError, match="settings model and agent") as caught:
            await agent.run("Go")
    assert "absent" in caught.value.reveal()


async def test_a_wrong_password_fails_the_build(builder, running):
    with pytest.raises(AgentError, match="Set password") as caught:
        await builder.with_runtime("opencode", url=running[1], password="not-the-password").build()
    assert caught.value.detail == "authentication_rejected"


async def test_an_owned_server_is_started_again_after_dying_and_ends_with_the_agent(tmp_path):
    pids = tmp_path / "pids"
    command = [
        "sh",
        "-c",
        f'echo $$ >>{pids}; echo "key $OPENCODE_SERVER_PASSWORD" >&2; exec "$0" "$@"',
        program(),
    ]
    async with ChatServer(LONG, "Back.") as model:
        env = environment(tmp_path / "home", model.url)
        builder = AgentBuilder("coder").with_runtime("opencode", command=command, env=env, cwd=tmp_path)
        async with builder.with_approval("allow").build() as agent:
            async with agent.start("Go") as run:
                sleeper = await long_command(run)
                os.kill(int(pids.read_text()), signal.SIGKILL)
                with pytest.raises(AgentError, match="OpenCode was ended by signal 9") as caught:
                    await run.result()
            assert not alive(sleeper)
            assert (await agent.run("Again")).output == "Back."
    assert caught.value.kind == "integration"
    assert "key " in caught.value.reveal() and "key " not in str(caught.value)
    assert not re.search(r"key [\w-]{43}", caught.value.reveal())
    assert [alive(pid) for pid in pids.read_text().split()] == [False, False]
