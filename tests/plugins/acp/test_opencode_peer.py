import json
import os
import signal

import pytest

from agentkit import AgentBuilder, AgentError, Cancel, RespondToApproval
from tests.support import opencode
from tests.support.chat_server import ChatServer, Failure, Raw, chunk

pytestmark = pytest.mark.real


@pytest.fixture
def builder(tmp_path):
    def make(model):
        # The wrapper notes the id of the process that becomes OpenCode.
        command = ["sh", "-c", 'echo $$ > pid; exec "$0" acp', opencode.program()]
        env = opencode.environment(tmp_path / "home", model.url)
        return AgentBuilder("a").with_runtime("acp", command=command, env=env, cwd=tmp_path)

    yield make
    if (tmp_path / "pid").exists():
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_a_command_runs_only_once_it_is_approved(builder, tmp_path):
    script = opencode.shell("echo made | tee yes"), opencode.shell("touch no"), "Done."
    async with ChatServer(*script) as model, builder(model).build() as agent, agent.start("Go") as run:
        results = []
        async for event in run:
            if event.type == "approval_requested":
                assert event.call.name == "bash"
                approve = event.call.arguments["command"] == "echo made | tee yes"
                await run.intervene(RespondToApproval(event.call.id, approve, note="Leave that file."))
            elif event.type == "tool_finished":
                results.append(event.result)
        assert (await run.result()).output == "Done."
    assert (tmp_path / "yes").exists() and not (tmp_path / "no").exists()
    assert [result.is_error for result in results] == [False, True] and "made" in results[0].content
    assert "Leave that file." in json.dumps(model.requests[-1].body)


async def test_a_later_agent_continues_the_programs_own_conversation(builder, tmp_path):
    async with ChatServer("Hello, Ada.", "Ada.") as model:
        for prompt, expected in [("I am Ada.", "Hello, Ada."), ("Who am I?", "Ada.")]:
            made = builder(model).with_instructions("Be brief.").with_store("sqlite", path=tmp_path / "db")
            async with made.build() as agent:
                result = await agent.run(prompt, conversation="c")
            assert (result.output, result.usage.input_tokens, result.usage.output_tokens) == (expected, 10, 5)
    sent = [each for each in model.requests[1].body["messages"] if each["role"] != "system"]
    assert [each["role"] for each in sent] == ["user", "assistant", "user"]
    assert "Be brief." in json.dumps(sent[2]) and "Ada" not in json.dumps(sent[2])


@pytest.mark.parametrize("kind", ["cancelled", "integration"])
async def test_a_cancel_or_a_death_in_mid_answer_ends_the_run_and_the_process(builder, tmp_path, kind):
    async with (
        ChatServer(Raw(chunk(content="Half"), then="hang")) as model,
        builder(model).build() as agent,
        agent.start("Go") as run,
    ):
        await anext(event async for event in run if event.type == "text_delta")
        pid = int((tmp_path / "pid").read_text())
        if kind == "cancelled":
            await run.intervene(Cancel())
        else:
            os.kill(pid, signal.SIGKILL)
        with pytest.raises(AgentError) as caught:
            await run.result()
        assert caught.value.kind == kind
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


async def test_a_failure_of_its_model_is_no_answer(builder):
    async with ChatServer(default=Failure(400)) as model, builder(model).build() as agent:
        with pytest.raises(AgentError) as caught:
            await agent.run("Go")
    assert caught.value.kind == "integration"
