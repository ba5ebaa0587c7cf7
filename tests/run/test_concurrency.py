"""One agent serves many users at once."""

import asyncio
import gc
import weakref

from agentkit import AgentError, ToolContext
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, said, settle


async def test_runs_at_the_same_time_share_nothing():
    together = asyncio.Barrier(200)

    async def who(ctx: ToolContext) -> str:
        await together.wait()
        return f"{ctx.user} {ctx.context}"

    def answer(request):
        last = request.messages[-1]
        return call("who") if last.role == "user" else " ".join(m.text for m in request.messages if m.text)

    async with build(ScriptedModel(answer, repeat=True), who, turns=2, tool_calls=1) as agent:
        results = await asyncio.gather(
            *(agent.run(f"p{n}", user=f"u{n}", context=n, instructions=f"i{n}") for n in range(200))
        )
    assert [result.output for result in results] == [f"i{n} p{n} u{n} {n}" for n in range(200)]
    assert {result.usage.requests for result in results} == {2}
    assert len({result.run_id for result in results}) == 200


async def test_runs_beyond_the_limit_wait_in_order():
    gate = Gate()
    model = ScriptedModel(gate.reply, repeat=True)
    async with build(model, concurrent_runs=2) as agent:
        runs = asyncio.gather(*(agent.run(str(n)) for n in range(6)))
        await settle()
        assert len(model.requests) == 2
        gate.opened.set()
        await runs
    assert [request.messages[-1].text for request in model.requests] == list("012345")


async def test_runs_that_fail_or_leave_the_queue_give_their_place_back():
    gate = Gate()
    model = ScriptedModel(gate.reply, RuntimeError(), "Done")
    async with build(model, concurrent_runs=1) as agent:
        async with agent.start("Holds"):
            await gate.reached.wait()
            async with agent.start("Queued"):
                await settle()
        await failure(agent.run("Fails"))
        await agent.run("Last")
    assert [request.messages[-1].text for request in model.requests] == ["Holds", "Fails", "Last"]


async def test_closing_the_agent_ends_queued_runs_without_starting_them():
    gate = Gate()
    model = ScriptedModel(gate.reply)
    async with build(model, concurrent_runs=1) as agent, agent.start("One"), agent.start("Two") as queued:
        await gate.reached.wait()
        await agent.aclose()
        assert (await failure(queued.result())).kind == "cancelled"
    assert len(model.requests) == 1


async def nest(agent, together=None):
    """Start a run whose tool starts another, and return what came of that one."""

    async def inner():
        if together:
            await together.wait()
        try:
            return (await agent.run("Inner", model=ScriptedModel("answered"))).output
        except AgentError as error:
            return f"{error.kind}/{error.detail}"

    model = ScriptedModel(call("delegate"), lambda request: request.messages[-1].text)
    return (await agent.run("Outer", model=model, context=inner)).output


async def delegate(ctx: ToolContext) -> str:
    return await ctx.context()


async def test_a_run_inside_one_that_it_would_wait_for_fails_at_once():
    async with build(ScriptedModel(), delegate, concurrent_runs=1) as agent:
        assert await nest(agent) == "limit/concurrent_runs"


async def test_a_run_inside_another_waits_for_an_unrelated_one():
    gate = Gate()
    async with build(ScriptedModel(gate.reply), delegate, concurrent_runs=2) as agent, agent.start("Other"):
        outer = asyncio.create_task(nest(agent))
        await settle()
        assert not outer.done()
        gate.opened.set()
        assert await outer == "answered"


async def test_runs_that_all_start_another_do_not_deadlock():
    together = asyncio.Barrier(3)
    async with build(ScriptedModel(), delegate, concurrent_runs=3) as agent:
        outputs = await asyncio.gather(*(nest(agent, together) for _ in range(3)))
    assert sorted(outputs) == ["answered", "answered", "limit/concurrent_runs"]


async def test_an_agent_keeps_nothing_of_a_finished_run():
    class Private:
        pass

    async with build(ScriptedModel("Done")) as agent:
        context = Private()
        kept = weakref.ref(context)
        await agent.run("Secret", context=context, model=ScriptedModel("Noted"))
        del context
        await settle()
        gc.collect()
        assert kept() is None
        assert said((await agent.run("Go")).messages) == [("user", "Go"), ("assistant", "Done")]
