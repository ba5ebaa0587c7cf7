"""A summary is a model call like any other, so commands hold for it."""

import pytest

from agentkit import AgentError, Pause, Resume, UpdateBudget
from agentkit.testing import ScriptedModel
from tests.run.scenes import failure, settle
from tests.support.stores import Gate, RiggedStore, on


def summarising(model, runs):
    return on(RiggedStore(), model).with_history(runs=runs, summarize=True).build()


async def fill(agent):
    for prompt in "12":
        await agent.run(prompt, conversation="c")


@pytest.mark.parametrize("command", [Pause(), UpdateBudget(tokens=0)])
async def test_an_early_command_holds_for_the_opening_summary(command):
    model = ScriptedModel("ok", repeat=True)
    async with summarising(model, 1) as agent:
        await fill(agent)
        async with agent.start("3", conversation="c") as run:
            await run.intervene(command)
            await settle()
            assert len(model.requests) == 2
            if command == Pause():
                await run.intervene(Resume())
                await run.result()
                assert len(model.requests) == 4
            else:
                assert (await failure(run.result())).detail == "tokens"


@pytest.mark.parametrize("paused_in", ["overflow", "summary"])
async def test_a_pause_holds_each_call_that_follows_an_overflow(paused_in):
    gate = Gate()

    def step(name, reply):
        async def answer(request):
            if name == paused_in:
                await gate.hold()
            return reply

        return answer

    overflow = step("overflow", AgentError("integration", detail="context_overflow"))
    model = ScriptedModel("1", "2", overflow, step("summary", "Short."), "Done.")
    async with summarising(model, 10) as agent:
        await fill(agent)
        async with agent.start("3", conversation="c") as run:
            await gate.reached.wait()
            await run.intervene(Pause())
            asked = len(model.requests)
            gate.opened.set()
            await settle()
            assert len(model.requests) == asked
            await run.intervene(Resume())
            assert (await run.result()).output == "Done."
