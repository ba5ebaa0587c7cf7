import asyncio
import contextlib

import pytest

from agentkit import AgentBuilder, Cancel, InjectMessage, Pause, RespondToApproval, Resume, UpdateBudget
from agentkit.testing import ScriptedModel
from tests.control.scenes import Bank, first, pay
from tests.run.scenes import Gate, build, call, failure, ping, reply, said, settle


async def test_a_normal_message_waits_for_the_next_model_call_even_after_a_final_reply():
    gate = Gate()
    model = ScriptedModel(gate.reply, "Shorter.")
    async with build(model) as agent, agent.start("Go") as run:
        await gate.reached.wait()
        await run.intervene(command := InjectMessage(" Less! ", issued_by="ada"))
        await settle()
        assert gate.active == 1
        gate.opened.set()
        assert (await run.result()).output == "Shorter."
        event = await first(run, "intervened")
        assert (event.command, event.command.issued_by) == (command, "ada") and event.at.tzinfo
        assert (await failure(run.intervene(command))).kind == "closed"
    assert said(model.requests[1].messages) == [("user", "Go"), ("assistant", "through"), ("user", " Less! ")]


async def test_an_interrupt_abandons_the_model_call():
    gate = Gate()
    model = ScriptedModel(gate.reply, "Yes.")
    async with build(model) as agent, agent.start("Go") as run:
        await gate.reached.wait()
        await run.intervene(InjectMessage("One", priority="interrupt"))
        await run.intervene(InjectMessage("Two", priority="interrupt"))
        result = await run.result()
    assert gate.active == 0
    assert [message.text for message in result.messages] == ["Go", "One", "Two", "Yes."]


async def test_an_interrupt_lets_a_tool_finish_and_follows_its_result():
    gate = Gate()
    model = ScriptedModel(call("hold"), "Yes.")
    async with build(model, gate.hold) as agent, agent.start("Go") as run:
        await gate.reached.wait()
        await run.intervene(InjectMessage("Stop", priority="interrupt"))
        gate.opened.set()
        await run.result()
    assert said(model.requests[1].messages)[2:] == [("tool", "through"), ("user", "Stop")]


@pytest.mark.parametrize("priority", ["normal", "interrupt"])
async def test_whenever_a_message_is_sent_it_reaches_the_model_or_is_refused(priority):
    outcomes = set()
    for steps in range(80):
        model = ScriptedModel(call("ping"), "Done.", repeat=True)
        async with build(model, ping) as agent, agent.start("Go", conversation="c") as run:
            for _ in range(steps):
                await asyncio.sleep(0)
            (error,) = await asyncio.gather(
                run.intervene(InjectMessage("Also", priority)), return_exceptions=True
            )
            await run.result()
            assert error is None or error.kind == "closed"
            heard = said(model.requests[-1].messages).count(("user", "Also"))
            recorded = len([event async for event in run if event.type == "intervened"])
            assert heard == recorded == (error is None)
            outcomes.add(heard)
    assert outcomes == {0, 1}


async def test_pause_holds_before_the_next_model_call_and_the_next_tool():
    async def pause_and_pay(request):
        await run.intervene(Pause())
        return pay(1)

    bank = Bank(pause_and_pay, "Done.", approval="allow")
    async with bank.builder.build() as agent, agent.start("Go") as run:
        await run.intervene(Pause())
        await settle()
        assert not bank.model.requests
        await run.intervene(Resume())
        await settle()
        assert (len(bank.model.requests), bank.paid) == (1, [])
        await run.intervene(Resume())
        assert ((await run.result()).output, bank.paid) == ("Done.", [1])


async def test_a_paused_run_can_be_cancelled():
    async with build(ScriptedModel()) as agent, agent.start("Go") as run:
        await run.intervene(Pause())
        await settle()
        await run.intervene(Cancel(reason="enough"))
        assert (await failure(run.result())).kind == "cancelled"
        assert [event.type async for event in run][-2:] == ["intervened", "stopped"]


@pytest.mark.parametrize(
    ("limits", "command", "spent"),
    [
        ({"turns": 1}, UpdateBudget(turns=2), None),
        ({"tokens": 10}, UpdateBudget(tokens=100), None),
        ({}, UpdateBudget(turns=1), "turns"),
        ({}, UpdateBudget(tokens=10), "tokens"),
    ],
)
async def test_a_new_budget_applies_from_the_next_check(limits, command, spent):
    gate = Gate()
    model = ScriptedModel(reply(call("hold"), input_tokens=10), "Done.")
    async with build(model, gate.hold, **limits) as agent, agent.start("Go") as run:
        await gate.reached.wait()
        await run.intervene(command)
        gate.opened.set()
        error = (await first(run, "stopped")).error
    assert (error and error.detail) == spent


@pytest.mark.parametrize(
    "wrong",
    [
        "stop",
        InjectMessage(" "),
        InjectMessage("a", "now"),
        UpdateBudget(turns=-1),
        RespondToApproval("c", "no"),
    ],
)
async def test_a_malformed_command_is_refused_and_the_run_goes_on(wrong):
    async with build(ScriptedModel("Done.")) as agent, agent.start("Go") as run:
        assert (await failure(run.intervene(wrong))).kind == "invalid_input"
        assert (await run.result()).output == "Done."


async def test_time_spent_paused_or_awaiting_approval_is_not_counted(monkeypatch):
    loop, skipped = asyncio.get_running_loop(), 0
    now = loop.time
    monkeypatch.setattr(loop, "time", lambda: now() + skipped)

    async def skip(seconds):
        nonlocal skipped
        await settle()
        skipped += seconds
        await settle()

    gate = Gate()
    bank = Bank((pay(1), pay(2)), gate.reply)
    async with (
        bank.builder.with_limits(timeout=100, parallel_tools=1).build() as agent,
        agent.start("Go") as run,
    ):
        await run.intervene(Pause())
        await skip(1000)
        await run.intervene(Resume())
        await skip(1000)
        await run.intervene(Pause())
        events = aiter(run)
        for _ in range(2):
            await run.intervene(RespondToApproval((await first(events, "approval_requested")).call.id, True))
            await skip(1000)
        await run.intervene(Resume())
        await gate.reached.wait()
        await skip(60)
        assert (bank.paid, gate.active) == ([1, 2], 1)
        await skip(60)
        assert (await failure(run.result())).kind == "timeout"


async def test_a_command_that_a_session_accepts_only_after_the_run_is_closed(monkeypatch):
    monkeypatch.setattr("agentkit.run.control._LONGEST_WAIT", 0.01)
    gate = Gate()

    class Slow:
        capabilities = frozenset({"inject_message"})

        def start(self, spec):
            return contextlib.nullcontext(self)

        async def intervene(self, command):
            await gate.hold()

        async def result(self):
            await gate.reached.wait()
            return "Done."

    async with AgentBuilder().with_runtime(Slow()).build() as agent, agent.start("Go") as run:
        late = asyncio.create_task(run.intervene(InjectMessage("More.")))
        await run.result()
        gate.opened.set()
        assert (await failure(late)).kind == "closed"
