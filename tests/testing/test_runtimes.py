import asyncio

import pytest

from agentkit import (
    AgentBuilder,
    AgentError,
    Cancel,
    InjectMessage,
    Pause,
    RespondToApproval,
    Resume,
    ToolCall,
    UpdateBudget,
)
from agentkit.testing import ScriptedRuntime
from tests.run.scenes import failure, settle

COMMANDS = [
    InjectMessage("Hi"),
    Pause(),
    Resume(),
    UpdateBudget(turns=3),
    RespondToApproval("c", True),
    Cancel(),
]


def builder(runtime):
    return AgentBuilder("remote").with_runtime(runtime)


@pytest.mark.parametrize(
    "offered", [set(), *({each.capability} for each in COMMANDS[:1] + COMMANDS[2:])], ids=str
)
async def test_only_commands_within_the_capabilities_are_applied_and_recorded(offered):
    runtime = ScriptedRuntime(offered)
    async with builder(runtime).build() as agent:
        async with agent.start("Go") as run:
            await runtime.live()
            assert run.capabilities == offered
            for command in COMMANDS:
                if command.capability in offered:
                    await run.intervene(command)
                else:
                    error = await failure(run.intervene(command))
                    assert (error.kind, error.detail) == ("unsupported", "capability_not_supported")
        events = [event async for event in run]
    expected = [command for command in COMMANDS if command.capability in offered]
    assert runtime.applied == expected == [event.command for event in events if event.type == "intervened"]
    assert events[-1].reason == "cancelled"


async def test_a_run_stays_live_until_it_is_finished():
    runtime = ScriptedRuntime(capabilities=())
    async with builder(runtime).build() as agent, agent.start("Go") as run:
        result = asyncio.ensure_future(run.result())
        (await runtime.live()).emit("text_delta", text="Working")
        await settle()
        assert not result.done()
        runtime.finish("Done.")
        assert (await result).output == "Done."
        assert [event.text async for event in run if event.type == "text_delta"] == ["Working"]


async def test_finishing_early_ends_the_next_run_and_an_exception_fails_it():
    runtime = ScriptedRuntime()
    runtime.finish("First.")
    runtime.finish(OSError())
    async with builder(runtime).build() as agent:
        assert (await agent.run("Go")).output == "First."
        assert (await failure(agent.run("Go"))).kind == "integration"


async def test_an_approval_does_not_carry_over_to_a_second_question_with_the_same_id():
    runtime = ScriptedRuntime()
    async with builder(runtime).build() as agent, agent.start("Go") as run:
        spec = await runtime.live()
        for line, approve in [("ls", True), ("rm", False)]:
            question = asyncio.ensure_future(spec.approve(ToolCall("c", "shell", {"line": line})))
            await settle()
            assert not question.done()
            await run.intervene(RespondToApproval("c", approve))
            assert (await question).approve is approve


def test_it_serves_the_blocking_api():
    runtime = ScriptedRuntime({"pause_resume"})
    with builder(runtime).build_sync() as agent, agent.start("Go") as run:
        run.intervene(Pause())
        runtime.finish()
        assert (run.result().output, runtime.applied) == ("done", [Pause()])


@pytest.mark.parametrize("wrong", [{"pause"}, "cancel"])
def test_an_unknown_capability_is_refused(wrong):
    with pytest.raises(AgentError, match="pause_resume"):
        ScriptedRuntime(wrong)
