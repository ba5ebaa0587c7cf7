"""Calls side by side, which share a budget or wait for each other's conversations."""

import asyncio

import pytest

from agentkit import AgentError, Message, ModelResponse, Pause, Resume, Usage
from agentkit.testing import ScriptedModel
from tests.support.components import failure, spin
from tests.teams.crew import Stall, call, crew, member, playing, task_for, uses


@pytest.mark.parametrize("by", ["parallel", "delegation"])
async def test_replies_side_by_side_stay_within_the_team_s_tokens(by):
    spent = []

    async def all_that_is_allowed(request):
        await spin()
        spent.append(min(900, request.limits.output_tokens))
        return ModelResponse(Message.assistant("Much."), usage=Usage(output_tokens=spent[-1]))

    chief = member("a", uses(*[task_for("b")] * 8))
    builder = crew(chief, delegate=True).with_agents(member("b", all_that_is_allowed))
    async with builder.with_limits(tokens=1000).build() as team:
        error = await failure(team.parallel([("b", "Go.")] * 8) if by == "parallel" else team.ask("a", "Go."))
    assert error.detail == "tokens" and len(spent) == 2 and sum(spent) <= 1000


async def test_calls_whose_allowances_fit_go_together_and_one_that_ends_makes_room():
    stall = Stall()
    async with (
        crew(member("a", stall).with_limits(output_tokens=400)).with_limits(tokens=1000).build() as team
    ):
        three = asyncio.create_task(team.parallel([("a", "Go.")] * 3))
        await stall.entered(2)
        await spin()
        assert stall.live == 2
        stall.released.set()
        assert len(await three) == 3


@pytest.mark.parametrize("handoff", [False, True])
async def test_a_cycle_through_two_conversations_ends_in_limit(handoff):
    both, errors = asyncio.Barrier(2), []

    def asking(name, other):
        async def consult() -> str:
            await both.wait()
            try:
                return (await team.ask(other, "Inner.", conversation="c")).output
            except AgentError as error:
                errors.append((error.kind, error.detail))
                return "No answer."

        def reply(request):
            return call("consult") if request.messages[-1].text == "Outer." else "Done."

        return member(name, reply, tools=[consult])

    async with crew(asking("a", "b"), asking("b", "a"), handoff=handoff).build() as team:
        await team.parallel([("a", "Outer."), ("b", "Outer.")], conversation="c")
    assert errors == [("limit", "cycle")]


async def test_a_call_that_waits_for_tokens_keeps_its_time_and_heeds_a_pause(monkeypatch):
    stall, model, loop = Stall(), ScriptedModel("b"), asyncio.get_running_loop()
    waiting = []

    async def consult() -> str:
        first = await team.send("a", "Go.")
        await stall.entered()
        async with team.start("b", "Go.") as run:
            await spin()
            now = loop.time
            monkeypatch.setattr(loop, "time", lambda: now() + 10)
            await run.intervene(Pause())
            stall.released.set()
            await first
            await spin()
            waiting.append(not model.requests)
            await run.intervene(Resume())
            return (await run.result()).output

    members = member("chief", uses(call("consult")), tools=[consult]), member("a", stall)
    async with (
        crew(*members, playing("b", model).with_limits(timeout=5)).with_limits(tokens=1000).build() as team
    ):
        assert (await team.ask("chief", "Go.")).output == "b"
    assert waiting == [True]


async def test_a_cycle_through_a_conversation_and_the_last_slot_ends_in_limit():
    gate = Stall()

    async def consult() -> str:
        await gate(None)
        return (await failure(team.ask("a", "Inner.", conversation="c"))).detail

    def reply(request):
        return call("consult") if request.messages[-1].text == "Outer." else request.messages[-1].text

    async with crew(member("a", reply, tools=[consult]).with_limits(concurrent_runs=1)).build() as team:
        outer = await team.send("a", "Outer.")
        await gate.entered()
        queued = await team.send("a", "Queued.", conversation="c")
        await spin()
        gate.released.set()
        assert ((await outer).output, (await queued).output) == ("concurrent_runs", "Queued.")
