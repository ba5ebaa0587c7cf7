import asyncio
import re

import pytest

from agentkit import AgentBuilder, RespondToApproval, ToolCall, tool
from agentkit.testing import ScriptedModel, ScriptedRuntime
from tests.support.components import failure
from tests.support.stores import RiggedStore
from tests.teams.crew import call, crew, endings, member, playing, records, task_for, uses


def office(paid, *amounts):
    """`a` delegates to `b`, and `b` to `c`, who pays with approval, and to `d`."""

    @tool(approval="ask")
    async def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    payer = member("c", uses(*[call("pay", amount=amount) for amount in amounts]), tools=[pay])
    chiefs = member("a", uses(task_for("b"))), member("b", uses(task_for("c"), task_for("d")))
    return crew(*chiefs, delegate=True).with_agents(payer, playing("d", ScriptedModel("once")))


async def test_an_answer_comes_back_with_its_usage_and_its_journal_names_the_parent(tmp_path):
    builder = crew(member("a", uses(task_for("b"))), member("b"), delegate=True)
    async with builder.with_audit(directory=tmp_path / "j").build() as team:
        result = await team.ask("a", "Hi.")
        data = records(team.audits.entries[1])[0]["data"]
    assert (result.output, result.agent, result.usage.requests) == ("b", "a", 3)
    assert (data["parent"], data["sender"], data["kind"]) == (result.run_id, "a", "delegate")


async def test_a_delegates_failure_goes_to_the_model_without_its_text():
    async with crew(
        member("a", uses(task_for("b"))), member("b", OSError("secret")), delegate=True
    ).build() as team:
        assert (await team.ask("a", "Hi.")).output == "Error: b gave no answer (integration)."


async def test_any_members_name_makes_a_tool_name_that_providers_take():
    names = ["billing desk", "billing.desk", "请求", "x" * 70]
    model = ScriptedModel(
        lambda request: uses(*[call(t.name, task="Go.") for t in request.tools])(request), repeat=True
    )
    async with crew(playing("a", model), *map(member, names), delegate=True).build() as team:
        assert (await team.ask("a", "Hi.")).output == " ".join(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", each.name) for each in model.requests[0].tools)


async def test_a_deep_approval_reaches_the_top_of_a_stream_once():
    paid, asked = [], []
    async with office(paid, 5, 7).build() as team, team.start("a", "Hi.") as run:
        async for event in run:
            if event.type == "approval_requested":
                asked.append(amount := event.call.arguments["amount"])
                await run.intervene(RespondToApproval(event.call.id, amount == 5, note="Too much."))
        output = (await run).output
    assert (asked, paid) == ([5, 7], [5]) and "paid 5" in output and "Too much." in output


@pytest.mark.parametrize("conversation", [None, "c"])
async def test_a_deep_approval_is_resumed_by_a_new_team_step_by_step(conversation):
    paid, store = [], RiggedStore()

    def build():
        return office(paid, 5, 7).with_store(store, owned=False).build()

    async with build() as team:
        error = await failure(team.ask("a", "Hi.", conversation=conversation, user="u"))
    assert error.kind == "approval_required" and not paid
    ids = {"conversation": error.conversation, "user": "u"}
    first, second = error.pending
    async with build() as team:
        assert list(await team.conversations("a").pending(error.conversation, user="u")) == [first, second]
        assert (await failure(team.ask("a", "More.", **ids))).kind == "conflict"
        error = await failure(team.ask("a", None, decisions={first.id: True}, **ids))
        assert (error.pending, paid) == ((second,), [5])
    async with build() as team:
        result = await team.ask("a", None, decisions={second.id: True}, **ids)
        assert (result.output, paid) == ("paid 5 paid 7 once", [5, 7])
        assert (await failure(team.ask("a", None, decisions={second.id: True}, **ids))).kind == "conflict"
        await team.conversations("a").delete(error.conversation, user="u")
    assert {entry["type"] for entry in await store.entries()} == {"deleted"}
    assert len([key for key in await store.keys("i/") if "/deleted/" in key]) == 1  # None for a delegate.


async def test_a_delegate_may_use_another_runtime_and_ask_for_approval():
    runtime = ScriptedRuntime()
    builder = crew(member("a", uses(task_for("b"))), delegate=True).with_agents(
        AgentBuilder("b").with_runtime(runtime)
    )
    async with builder.build() as team, team.start("a", "Hi.") as run:
        spec = await runtime.live()

        async def approve():
            async for event in run:
                if event.type == "approval_requested":
                    return await run.intervene(RespondToApproval(event.call.id, True))

        decision, _ = await asyncio.gather(spec.approve(ToolCall("1", "shell", {})), approve())
        runtime.finish(f"approved: {decision.approve}")
        assert (await run).output == "approved: True"


@pytest.mark.parametrize(
    ("limits", "detail"), [({}, "depth"), ({"fan_out": 3}, "fan_out"), ({"tokens": 8}, "tokens")]
)
async def test_a_cycle_of_delegations_ends_in_limit(tmp_path, limits, detail):
    builder = crew(member("a", uses(task_for("b"))), member("b", uses(task_for("a"))), delegate=True)
    async with builder.with_limits(**limits).with_audit(directory=tmp_path / "j").build() as team:
        error = await failure(team.ask("a", "Hi.", conversation="c"))
        assert (error.kind, error.detail) == ("limit", detail)
        assert {reason for _, reason in endings(team)} == {"error"}


async def test_a_cycle_through_tools_and_another_team_ends_in_limit():
    def asking(index):
        async def onward() -> str:
            return (await teams[index].ask("a", "Hi.")).output

        return crew(member("a", uses(call("onward")), tools=[onward])).build()

    async with asking(1) as one, asking(0) as other:
        teams = [one, other]
        error = await failure(one.ask("a", "Hi."))
    assert (error.kind, error.detail) == ("limit", "depth")


async def test_a_cycle_among_members_that_take_one_run_at_a_time_does_not_deadlock():
    pair = [member(me, uses(task_for(you))).with_limits(concurrent_runs=1) for me, you in ("ab", "ba")]
    async with crew(*pair, delegate=True).build() as team:
        error = await failure(team.parallel([("a", "Hi."), ("b", "Hi.")]))
    assert (error.kind, error.detail) == ("limit", "concurrent_runs")
