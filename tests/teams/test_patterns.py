import asyncio

import pytest

from agentkit import AgentError, Cancel, Message, ToolContext
from agentkit.testing import ScriptedModel
from tests.support.components import failure, spin
from tests.support.stores import Gate, RiggedStore, shown
from tests.teams.crew import Stall, call, crew, endings, member, playing, records, uses


def rejection(detail):
    return AgentError("integration", "no", detail=detail)


async def test_a_prompt_and_a_history_pass_verbatim():
    model = ScriptedModel("ok")
    async with crew(playing("a", model)).build() as team:
        await team.ask("a", " {x}\n", history=[Message.user("One."), Message.assistant("Two.")])
    assert shown(model) == ["One.", "Two.", " {x}\n"]


async def test_send_returns_only_once_its_record_is_durable():
    store, gate, stall = RiggedStore(), Gate(), Stall()

    async def slowly(append, *args, **kwargs):
        await gate.hold()
        await append(*args, **kwargs)

    store.rig["append"] = slowly
    async with crew(member("a", stall)).with_audit(store=store).build() as team:
        sending = asyncio.create_task(team.send("a", "Hi."))
        await gate.reached.wait()
        await spin()
        assert not sending.done()
        gate.opened.set()
        sent = await sending
        assert (await store.entries())[0]["type"] == "started"
        stall.released.set()
        assert (await sent).output == (await sent.result()).output == "late"


async def test_the_timeout_of_a_sent_message_is_recorded_and_can_be_awaited(tmp_path):
    async with (
        crew(member("a", Stall()).with_limits(timeout=1)).with_audit(directory=tmp_path / "j").build() as team
    ):
        error = await failure(await team.send("a", "Hi."))
    assert error.kind == records(error.audit)[-1]["data"]["reason"] == "timeout"


async def test_cancelling_parallel_ends_and_records_every_call(tmp_path):
    stall = Stall()
    async with (
        crew(member("a", stall), member("b", stall)).with_audit(directory=tmp_path / "j").build() as team
    ):
        task = asyncio.create_task(team.parallel([("a", "Hi."), ("b", "Hi.")]))
        await stall.entered(2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not stall.live and endings(team) == [("a", "cancelled"), ("b", "cancelled")]


async def test_parallel_answers_in_order_and_a_failure_ends_the_rest():
    stall = Stall()
    async with crew(
        member("a"), member("b"), member("slow", stall), member("bad", rejection("x"))
    ).build() as team:
        assert [each.output for each in await team.parallel([("b", "Hi."), ("a", "Hi.")])] == ["b", "a"]
        assert await team.parallel([]) == []
        assert (await failure(team.parallel([("slow", "Hi."), ("bad", "Hi.")]))).detail == "x"
        assert not stall.live


async def test_a_race_outlasts_a_failure_and_records_its_losers(tmp_path):
    winner, loser = Stall("won"), Stall()
    builder = crew(member("bad", rejection("x")), member("a", winner), member("b", loser))
    async with builder.with_audit(directory=tmp_path / "j").build() as team:
        task = asyncio.create_task(team.race([(name, "Hi.") for name in team.members]))
        await loser.entered()
        await failure(team.ask("bad", "Hi."))
        winner.released.set()
        assert (await task).output == "won" and not loser.live
        assert endings(team)[1:3] == [("a", "completed"), ("b", "cancelled")]


async def test_a_race_with_no_success_raises_the_first_failure():
    async def later(_):
        await spin()
        return rejection("second")

    async with crew(member("a", later), member("b", rejection("first"))).build() as team:
        assert (await failure(team.race([("a", "Hi."), ("b", "Hi.")]))).detail == "first"


async def test_a_chain_passes_answers_on_and_adds_up_usage():
    model = ScriptedModel("two")
    async with crew(member("a", "one"), playing("b", model), member("bad", rejection("x"))).build() as team:
        result = await team.chain(["a", "b"], "Hi.")
        assert (result.agent, result.usage.requests, shown(model)) == ("b", 2, ["one"])
        assert (await failure(team.chain(["a", "bad"], "Hi."))).usage.requests == 2


async def test_bad_input_is_invalid_input():
    async with crew(member("a")).build() as team:
        for attempt in (
            team.race([]),
            team.chain("a", "Hi."),
            team.parallel(["a"]),
            team.ask("a", ""),
            team.send("a", None, conversation="c"),
            team.ask("a", "Hi.", sender=3),
            team.ask("a", "Hi.", usr="u"),
        ):
            assert (await failure(attempt)).kind == "invalid_input"


async def test_a_started_call_can_be_cancelled_before_its_run_begins():
    async with crew(member("a", Stall())).build() as team, team.start("a", "Hi.") as run:
        await run.intervene(Cancel())
        assert [event.type async for event in run][-1] == "stopped"
        assert (await failure(run)).kind == "cancelled"


async def test_a_tools_own_call_is_a_part_of_its_callers():
    async def who(ctx: ToolContext) -> str:
        return f"{ctx.tenant} {ctx.user} {ctx.context}"

    async def consult() -> str:
        async with team.start("b", "Who?", sender="a") as inner:
            assert not any([inner.is_delegated(event) async for event in inner])
            return (await inner).output

    builder = crew(
        member("a", uses(call("consult")), tools=[consult]), member("b", uses(call("who")), tools=[who])
    )
    async with builder.build() as team, team.start("a", "Hi.", tenant="t", user="u", context="c") as run:
        assert {(event.agent, run.is_delegated(event)) async for event in run} == {("a", False), ("b", True)}
        result = await run
    assert (result.output, result.usage.requests) == ("t u c", 4)


async def test_a_message_that_a_tool_sends_outlives_its_sender():
    stall, sent = Stall(), []

    async def notify() -> None:
        sent.append(await team.send("b", "News."))

    async with crew(member("a", call("notify"), "Told.", tools=[notify]), member("b", stall)).build() as team:
        assert (await team.ask("a", "Hi.")).output == "Told."
        stall.released.set()
        assert (await sent[0]).output == "late"
