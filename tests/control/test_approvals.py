import asyncio

import pytest

from agentkit import AgentError, InjectMessage, Message, RespondToApproval, ToolCall
from tests.control.scenes import Bank, first, pay, results
from tests.run.scenes import failure, said, settle


async def test_a_started_run_waits_and_the_tool_gets_the_arguments_that_were_shown():
    bank = Bank(pay(5), "Done.")
    async with bank.builder.build() as agent, agent.start("Go", conversation="c") as run:
        call = (await first(run, "approval_requested")).call
        await settle()
        assert not bank.paid and await agent.conversations.pending("c") == [call]
        call.arguments["amount"] = 500
        async for event in run:
            if event.type == "message" and event.message.tool_calls:
                event.message.tool_calls[0].arguments["amount"] = 600
                break
        assert (await failure(run.intervene(RespondToApproval("unknown", True)))).kind == "conflict"
        await run.intervene(RespondToApproval(call.id, True))
        assert (await failure(run.intervene(RespondToApproval(call.id, False)))).kind == "conflict"
        await run.result()
        assert bank.paid == [5] and await agent.conversations.pending("c") == []
        assert len([event async for event in run if event.type == "intervened"]) == 1


async def test_run_suspends_under_a_made_up_conversation_and_each_call_is_decided_by_itself():
    bank = Bank(
        (pay(1), pay(2), pay(3)), "Done.", approval=lambda call, ctx: call.arguments["amount"] == 1 or "ask"
    )
    async with bank.builder.build() as agent:
        error = await failure(agent.run("Go", history=[Message.user("Hi"), Message.assistant("Hello")]))
        assert (error.kind, bank.paid) == ("approval_required", [1])
        (two, three), conversation = error.pending, error.conversation
        assert (await failure(agent.run("More", conversation=conversation))).kind == "conflict"
        error = await failure(agent.resume(conversation=conversation, decisions={two.id: True}))
        assert (error.pending, bank.paid) == ((three,), [1, 2])
        for id in (two.id, "unknown"):
            assert (
                await failure(agent.resume(conversation=conversation, decisions={id: True}))
            ).kind == "conflict"
        refusal = RespondToApproval(three.id, False, note="Too much.")
        assert (
            await agent.resume(conversation=conversation, decisions={three.id: refusal})
        ).output == "Done."
        assert (await failure(agent.resume(conversation=conversation))).detail == "nothing_to_resume"
    heard = bank.model.requests[-1].messages
    assert bank.paid == [1, 2] and "Too much." in results(heard)[2]
    assert [message.text for message in heard[:3]] == ["Hi", "Hello", "Go"]


async def test_a_suspended_run_is_streamed_and_can_be_decided_live():
    bank = Bank(pay(1), "Done.")
    async with bank.builder.build() as agent:
        async with agent.start("Go", conversation="c", on_approval="suspend") as run:
            assert (await first(run, "stopped")).reason == "suspended"
        async with agent.start(None, conversation="c") as run:
            await run.intervene(RespondToApproval((await first(run, "approval_requested")).call.id, True))
            assert [event.text async for event in run if event.type == "text_delta"] == ["Done."]
    assert bank.paid == [1]


async def test_a_question_stands_though_the_policy_would_no_longer_ask():
    bank = Bank(pay(1), "Done.", approval=lambda call, ctx: "ask" if ctx.context else True)
    async with bank.builder.build() as agent:
        asked = await failure(agent.run("Go", conversation="c", context="untrusted"))
        assert (await failure(agent.resume(conversation="c"))).pending == asked.pending
    assert not bank.paid


async def test_a_call_id_that_the_model_uses_again_is_not_approved_again():
    same = ToolCall("one", "pay", {"amount": 1})
    bank = Bank(same, same)
    async with bank.builder.build() as agent:
        await failure(agent.run("Go", conversation="c"))
        error = await failure(agent.resume(conversation="c", decisions={"one": True}))
    assert error.pending[0].id != "one" and bank.paid == [1]


@pytest.mark.parametrize(
    "wrong", ["yes", 1, RespondToApproval("one", True, note=5), RespondToApproval("two", True)]
)
async def test_a_malformed_decision_leaves_the_suspension_as_it_was(wrong):
    bank = Bank(ToolCall("one", "pay", {"amount": 1}))
    async with bank.builder.build() as agent:
        await failure(agent.run("Go", conversation="c"))
        assert (
            await failure(agent.resume(conversation="c", decisions={"one": wrong}))
        ).kind == "invalid_input"
        assert [call.id for call in await agent.conversations.pending("c")] == ["one"]


async def test_injected_messages_reach_the_model_once_across_suspensions():
    async def inject_and_pay(request):
        await run.intervene(InjectMessage("Also"))
        return pay(1)

    bank = Bank(inject_and_pay, pay(2), "Done.")
    async with bank.builder.build() as agent:
        async with agent.start("Go", on_approval="suspend") as run:
            error = await failure(run.result())
        error = await failure(
            agent.resume(conversation=error.conversation, decisions={error.pending[0].id: True})
        )
        await agent.resume(conversation=error.conversation, decisions={error.pending[0].id: True})
    assert [said(request.messages).count(("user", "Also")) for request in bank.model.requests] == [0, 1, 1]


async def test_of_two_agents_that_resume_at_once_only_one_acts(tmp_path):
    banks = [Bank(pay(1)), Bank("Done."), Bank("Done.")]
    asker, one, other = [bank.builder.with_store("sqlite", path=tmp_path / "s.db") for bank in banks]
    async with asker.build() as agent:
        (call,) = (await failure(agent.run("Go", conversation="c", user="u"))).pending
    async with one.build() as a, other.build() as b:
        assert (
            await failure(a.resume(conversation="c", user="else", decisions={call.id: True}))
        ).kind == "conflict"
        resumptions = [each.resume(conversation="c", user="u", decisions={call.id: True}) for each in (a, b)]
        ends = await asyncio.gather(*resumptions, return_exceptions=True)
    assert {end.kind if isinstance(end, AgentError) else end.output for end in ends} == {"Done.", "conflict"}
    assert banks[1].paid + banks[2].paid == [1]


def test_the_blocking_api_suspends_resumes_and_decides():
    bank = Bank(pay(1), pay(2), "Done.")
    with bank.builder.build_sync() as agent:
        with pytest.raises(AgentError):
            agent.run("Go", conversation="c")
        (call,) = agent.conversations.pending("c")
        with agent.start(None, conversation="c", decisions={call.id: True}) as run:
            for event in run:
                if event.type == "approval_requested":
                    run.intervene(RespondToApproval(event.call.id, False))
            assert (run.result().output, bank.paid) == ("Done.", [1])


@pytest.mark.parametrize(
    "wrong", [{"tools": ["absent"]}, {"model": "absent:x"}, {"instructions": lambda run: run.context["x"]}]
)
async def test_a_resumption_that_cannot_begin_uses_up_no_decision(wrong):
    bank = Bank(pay(1), "Done.")
    async with bank.builder.build() as agent:
        (call,) = (await failure(agent.run("Go", conversation="c"))).pending
        await failure(agent.resume(conversation="c", decisions={call.id: True}, **wrong))
        await agent.resume(conversation="c", decisions={call.id: True})
    assert bank.paid == [1]
