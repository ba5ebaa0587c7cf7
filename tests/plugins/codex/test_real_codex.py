"""The real Codex, with a scripted model on loopback."""

import asyncio
import base64
import json
import os
import shutil
import signal
from pathlib import Path

import pydantic
import pytest

from agentkit import AgentBuilder, AgentError, Cancel, File, InjectMessage, RespondToApproval
from tests.plugins.codex.scripts import CONFIG, reply, say, shell, text, thought
from tests.support.chat_server import ChatServer, Failure
from tests.support.real import missing

pytestmark = pytest.mark.real
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def processes(folder):
    """Those that work in `folder`, which only this test's children do."""
    return [int(each.name) for each in Path("/proc").glob("[0-9]*") if works_in(each, folder)]


def works_in(process, folder):
    try:
        return (process / "cwd").readlink() == folder
    except OSError:
        return False


@pytest.fixture
async def model():
    async with ChatServer(any_path=True) as server:
        yield server


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    yield folder
    assert not processes(folder)


@pytest.fixture
def builder(model, work, tmp_path):
    if not shutil.which("codex"):
        missing("codex")
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text(CONFIG.format(url=model.url))
    env = {"HOME": home, "CODEX_HOME": home}
    return AgentBuilder("coder").with_runtime("codex", env=env, cwd=work, sandbox="danger-full-access")


def sent(model, index=-1):
    return json.dumps(model.requests[index].body["input"])


async def until(run, kind):
    async for event in run:
        if event.type == kind:
            return event
    pytest.fail(f"no {kind} in {await run.result()}")


def stalled():
    return reply(text("Well")[:-1], complete=False, then="hang")


async def test_an_answer_streams_with_reasoning_and_usage(builder, model):
    model.replies.append(reply(thought("Hm."), text("Hel", "lo")))
    prompt = ["Greet.", File(base64.b64decode(PIXEL), "image/png"), File(b"a note", "text/plain")]
    async with builder.with_instructions("Be brief.").build() as agent, agent.start(prompt) as run:
        events = [event async for event in run]
        result = await run.result()
    assert result.output == "Hello"
    assert [message.role for message in result.messages] == ["user", "assistant"]
    assert [e.text for e in events if e.type.endswith("_delta")] == ["Hm.", "Hel", "lo"]
    assert "turn/completed" in [e.data["method"] for e in events if e.type == "raw"]
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens) == (
        10,
        5,
        4,
        2,
    )
    assert all(part in sent(model) for part in ("Be brief.", "Greet.", "a note", "data:image/png"))


async def test_only_approved_calls_run_and_a_refusal_s_note_reaches_the_model(builder, model, work):
    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+hi\n*** End Patch\nEOF"
    model.replies += [
        *(reply(shell(each)) for each in ("touch yes && echo made", "touch no", patch)),
        say("Done"),
    ]
    asked, finished = [], []
    async with builder.build() as agent, agent.start("Go.") as run:
        async for event in run:
            if event.type == "approval_requested":
                asked.append(event.call)
                await run.intervene(RespondToApproval(event.call.id, len(asked) != 2, note="Not that file."))
            elif event.type == "tool_finished":
                finished.append(event.result)
        assert (await run.result()).output == "Done"
    assert sorted(each.name for each in work.iterdir()) == ["new.txt", "yes"]
    assert "touch yes" in asked[0].arguments["command"]
    assert asked[2].arguments["changes"][0]["diff"] == "hi\n"
    assert len({call.id for call in asked}) == 3
    assert [(r.call_id, r.is_error) for r in finished] == [(c.id, c is asked[1]) for c in asked]
    assert finished[0].content.strip() == "made"
    assert ["Not that file." in sent(model, index) for index in (1, 2)] == [False, True]


async def test_a_call_that_nobody_can_approve_or_that_is_over_a_limit_never_runs(builder, model, work):
    model.default = reply(shell("touch no"))
    async with builder.build() as agent:
        with pytest.raises(AgentError) as unattended:
            await agent.run("Go.")
    async with builder.with_approval("deny").with_limits(turns=2).build() as agent:
        with pytest.raises(AgentError) as endless:
            await agent.run("Go.")
    assert unattended.value.kind == "approval_required"
    assert (endless.value.kind, endless.value.detail) == ("limit", "turns")
    assert not list(work.iterdir())


async def test_cancelling_ends_a_running_command_and_the_conversation_goes_on(builder, model, work):
    os.mkfifo(work / "begun")
    begun = os.open(work / "begun", os.O_RDWR)
    model.replies += [reply(shell("echo >begun; sleep 600")), say("Back")]
    async with builder.with_approval("allow").build() as agent:
        async with agent.start("Wait.", conversation="c") as run:
            asyncio.get_running_loop().add_reader(begun, (running := asyncio.Event()).set)
            await running.wait()
            asyncio.get_running_loop().remove_reader(begun)
            os.close(begun)
            await run.intervene(Cancel())
            with pytest.raises(AgentError) as caught:
                await run.result()
        assert caught.value.kind == "cancelled"
        assert not processes(work)
        assert (await agent.run("Again.", conversation="c")).output == "Back"
    assert "sleep 600" in sent(model)


@pytest.mark.parametrize("priority", ["normal", "interrupt"])
async def test_an_injected_message_reaches_the_model_once(builder, model, priority):
    asked, accepted = asyncio.Event(), asyncio.Event()

    async def first(body):
        asked.set()
        await accepted.wait()
        return say("Long") if priority == "normal" else stalled()

    model.replies += [first, say("Short")]
    async with builder.build() as agent, agent.start("Go.") as run:
        await asked.wait()
        await run.intervene(InjectMessage("Shorter!", priority=priority))
        accepted.set()
        result = await run.result()
    assert result.output == "Short"
    assert sent(model).count('"Shorter!"') == 1
    assert [message.text for message in result.messages if message.role == "user"] == ["Go.", "Shorter!"]


async def test_codex_dying_fails_only_that_run(builder, model, work):
    model.replies += [stalled(), say("Alive")]
    async with builder.build() as agent:
        async with agent.start("Go.") as run:
            await until(run, "text_delta")
            (pid,) = [p for p in processes(work) if Path(f"/proc/{p}/exe").readlink().name == "codex"]
            os.kill(pid, signal.SIGKILL)
            with pytest.raises(AgentError) as caught:
                await run.result()
        assert caught.value.kind == "integration"
        assert (await agent.run("Again.")).output == "Alive"


async def test_a_conversation_continues_its_thread_or_is_retold(builder, model, tmp_path):
    model.replies += [say("Noted"), say("Two"), say("Other"), say("Three")]
    builder.with_store("sqlite", path=tmp_path / "state.db")
    async with builder.build() as agent:
        await agent.run("Remember plum.", conversation="c", user="u", instructions="Old rule.")
    async with builder.build() as agent:
        second = await agent.run("Which?", conversation="c", user="u", instructions="New rule.")
        await agent.run("Which?", conversation="c", user="another")
        shutil.rmtree(tmp_path / "home" / "sessions")
        await agent.run("Still?", conversation="c", user="u")
    assert (second.usage.requests, second.usage.input_tokens) == (1, 10)
    assert '"Remember plum."' in sent(model, 1) and "New rule." in sent(model, 1)
    assert "conversation so far" not in sent(model, 1)
    assert "plum" not in sent(model, 2)
    assert "conversation so far" in sent(model, 3) and "plum" in sent(model, 3)


async def test_a_typed_answer_is_asked_for_and_corrected(builder, model):
    class Count(pydantic.BaseModel):
        apples: int

    model.replies += [say("three"), say('{"apples": 3}')]
    async with builder.build() as agent:
        assert (await agent.run("Count.", output=Count)).output == Count(apples=3)
    assert "apples" in sent(model, 0)


async def test_only_a_complete_answer_is_a_success(builder, model):
    cases = [
        (Failure(401, "private words"), "authentication_rejected"),
        (reply(text("Half"), complete=False), "incomplete_response"),
        (reply(), "incomplete_response"),
        (say("x" * 600, "x" * 600), "response_bytes"),
    ]
    async with builder.with_limits(response_bytes=1000).build() as agent:
        for script, detail in cases:
            model.replies.append(script)
            with pytest.raises(AgentError) as caught:
                await agent.run("Go.")
            assert caught.value.detail == detail, caught.value.reveal()
            assert "private words" not in str(caught.value)
        with pytest.raises(AgentError) as caught:
            await agent.run(["Read.", File(b"%PDF", "application/pdf")])
    assert caught.value.kind == "unsupported"
    assert len(model.requests) == len(cases)


async def test_runs_at_once_share_nothing(builder, model):
    both = asyncio.Barrier(2)

    async def echo(body):
        await both.wait()
        return say(*(word for word in ("quince", "medlar") if word in json.dumps(body["input"])))

    model.default = echo
    async with builder.build() as agent:
        results = await asyncio.gather(agent.run("quince", user="a"), agent.run("medlar", user="b"))
    assert [result.output for result in results] == ["quince", "medlar"]
