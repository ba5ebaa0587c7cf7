import asyncio
import contextlib

import pytest

from agentkit import AgentBuilder, Cancel, UpdateBudget, tool
from agentkit.testing import ScriptedModel
from tests.run.scenes import call, failure


@tool(approval="ask")
def pay() -> str:
    return "paid"


def erase() -> str:
    return "erased"


def approve(agent, error, **options):
    return agent.resume(conversation=error.conversation, decisions={error.pending[0].id: True}, **options)


@pytest.mark.parametrize(("again", "offered"), [(None, ["pay"]), (["pay", "erase"], ["pay", "erase"])])
async def test_a_resumed_run_keeps_its_tool_selection_unless_it_is_given_another(again, offered):
    model = ScriptedModel(call("pay"), "Done")
    async with AgentBuilder().with_model(model).with_tools(pay, erase).build() as agent:
        await approve(agent, await failure(agent.run("Go", tools=["pay"])), tools=again)
    assert [each.name for each in model.requests[-1].tools] == offered


@pytest.mark.parametrize("limits", [{"turns": 2}, {"tokens": 5}])
async def test_approving_again_and_again_cannot_pass_a_run_s_limits(limits):
    model = ScriptedModel(call("pay"), call("pay"), "Done")
    async with AgentBuilder().with_model(model).with_tools(pay).build() as agent:
        error = await failure(agent.run("Go", limits=limits))
        assert (await failure(agent.run("More", conversation=error.conversation))).detail == "suspended"
        error = await failure(approve(agent, await failure(approve(agent, error))))
        assert (error.kind, error.detail, len(model.requests)) == ("limit", *limits, 2)
        result = await agent.resume(conversation=error.conversation, limits=dict.fromkeys(limits, 100))
    assert (result.output, result.usage.requests) == ("Done", 1)


async def test_a_session_narrows_its_runtime_s_capabilities():
    class Session:
        capabilities = frozenset()

        async def result(self):
            await asyncio.Event().wait()

    class Runtime:
        capabilities = frozenset({"cancel"})

        def start(self, spec):
            return contextlib.nullcontext(Session())

    async with AgentBuilder().with_runtime(Runtime()).build() as agent, agent.start("Go") as run:
        assert run.capabilities == frozenset()
        assert (await failure(run.intervene(Cancel()))).detail == "capability_not_supported"


async def test_a_name_with_a_stray_space_is_refused():
    assert "white space" in (await failure(AgentBuilder("a ").with_model(ScriptedModel()).build())).message


async def test_an_updated_budget_holds_after_a_suspension_unless_it_is_given_again():
    async def suspended(agent, turns):
        async with agent.start("Go.", on_approval="suspend") as run:
            await run.intervene(UpdateBudget(turns=turns))
            return await failure(run.result())

    model = ScriptedModel(
        lambda asked: "Done." if asked.messages[-1].role == "tool" else call("pay"), repeat=True
    )
    builder = AgentBuilder().with_model(model).with_tools(pay)
    async with builder.build() as agent:
        assert (await failure(approve(agent, await suspended(agent, 1)))).detail == "turns"
        assert (await approve(agent, await suspended(agent, 1), limits={"turns": 2})).output == "Done."
    async with builder.with_limits(turns=1).build() as agent:
        assert (await approve(agent, await suspended(agent, 2))).output == "Done."
