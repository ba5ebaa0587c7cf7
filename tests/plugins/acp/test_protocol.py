import asyncio
import json
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from agentkit import AgentBuilder, AgentError, File, RespondToApproval

SCRIPT = Path(__file__).with_name("scripted_agent.py")
TELL = ("say", None)  # The agent answers with all that it has heard.
ASK = ("ask", ["allow_always", "allow_once", "reject_always", "reject_once"])


def scripted(*turns, output=str):
    command = [sys.executable, "-S", SCRIPT, json.dumps(turns)]
    return AgentBuilder("a", output=output).with_runtime("acp", command=command)


async def error_of(builder, prompt="Hi"):
    with pytest.raises(AgentError) as caught:
        async with builder.build() as agent:
            await agent.run(prompt)
    return caught.value


async def test_updates_become_events_and_the_answer_is_what_follows_the_last_tool():
    steps = [
        ("update", {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "Hm."}}),
        ("say", "Let me look."),
        ("update", {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "ls", "status": "failed"}),
        ("update", {"sessionUpdate": "of_the_future"}),
        ("say", "Nothing."),
    ]
    async with scripted(steps).build() as agent, agent.start("Hi") as run:
        events = [event async for event in run if event.type not in ("started", "message", "stopped")]
        assert (await run.result()).output == "Nothing."
    kinds = ["reasoning_delta", "text_delta", "tool_started", "tool_finished", "raw", "text_delta"]
    assert [event.type for event in events] == kinds
    assert events[3].result.is_error and events[4].data == {"sessionUpdate": "of_the_future"}


async def test_each_question_is_decided_on_its_own_and_never_for_always():
    async with scripted([ASK, ASK, TELL]).build() as agent, agent.start("Hi") as run:
        decisions = iter([True, False])
        async for event in run:
            if event.type == "approval_requested":
                await run.intervene(RespondToApproval(event.call.id, next(decisions)))
        assert json.loads((await run.result()).output) == ["Hi", "allow_once", "reject_once"]


async def test_a_run_that_cannot_wait_for_a_decision_ends():
    error = await error_of(scripted([ASK, TELL]))
    assert error.kind == "approval_required" and error.pending[0].name == "remove"


@pytest.mark.parametrize(
    ("steps", "detail"),
    [
        ([("say", "Half"), ("result", {"stopReason": "max_tokens"})], "output_truncated"),
        ([("result", {"stopReason": "refusal"})], "content_filtered"),
        ([("result", {"stopReason": "outside"})], "malformed_response"),
        ([("error", {"code": -32000, "message": "outside"})], "authentication_rejected"),
        ([("error", {"code": -32603, "message": "outside"})], "request_failed"),
        ([("ask", ["outside"])], "malformed_response"),
        ([("say", "outside" * 99)], "response_bytes"),
        ([], "incomplete_response"),
    ],
)
async def test_only_a_complete_answer_is_a_success(steps, detail, caplog):
    error = await error_of(scripted(steps).with_limits(response_bytes=100))
    assert error.detail == detail
    assert "outside" not in str(error) + caplog.text


async def test_a_death_fails_the_run_though_a_descendant_holds_the_pipe():
    error = await error_of(scripted([("say", "Half"), ("die", "last words")]))
    assert error.kind == "integration" and "status 3" in str(error)
    assert "last words" in error.reveal() and "last words" not in str(error)


async def test_a_forgotten_session_is_replaced_and_told_the_history():
    async with scripted([TELL]).with_store("memory").build() as agent:
        await agent.run("I am Ada.", conversation="c")
        assert "I am Ada." in (await agent.run("Who am I?", conversation="c")).output


async def test_runs_at_once_share_no_session():
    async with scripted([TELL]).build() as agent:
        results = await asyncio.gather(agent.run("one", user="a"), agent.run("two", user="b"))
    assert [json.loads(result.output) for result in results] == [["one"], ["two"]]


async def test_a_typed_answer_is_corrected():
    class Sum(BaseModel):
        total: int

    async with scripted([("say", "Three")], [("say", '{"total": 3}')], output=Sum).build() as agent:
        assert (await agent.run("1 + 2")).output == Sum(total=3)


async def test_a_file_that_the_agent_does_not_take_is_unsupported():
    assert (await error_of(scripted([TELL]), ["See", File(b"x", "image/png")])).kind == "unsupported"


@pytest.mark.parametrize(
    ("command", "seconds", "detail"),
    [("false", 50, "transport_failure"), ("sort", 0.1, "remote_deadline_exceeded")],
)
async def test_a_program_that_is_no_agent_fails_the_build(command, seconds, detail):
    with pytest.raises(AgentError) as caught:
        await AgentBuilder("a").with_runtime("acp", command=command, connect_timeout=seconds).build()
    assert (caught.value.kind, caught.value.detail) == ("integration", detail)


async def test_a_call_past_the_limit_ends_the_run_before_it_is_approved():
    first = ("update", {"sessionUpdate": "tool_call", "toolCallId": "0", "status": "completed"})
    builder = scripted([first, ASK, TELL]).with_approval("deny")
    error = await error_of(builder.with_limits(tool_calls=1))
    assert (error.kind, error.detail) == ("limit", "tool_calls")
    async with builder.with_limits(tool_calls=2).build() as agent:
        assert "reject_once" in (await agent.run("Hi")).output


@pytest.mark.parametrize(("limit", "value"), [("tokens", 10), ("turns", 1), ("request_bytes", 5)])
async def test_no_prompt_is_sent_past_a_limit(limit, value):
    usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    turn = [("say", "Three"), ("result", {"stopReason": "end_turn", "usage": usage})]
    error = await error_of(scripted(turn, [("say", "3")], output=list[int]).with_limits(**{limit: value}))
    assert (error.kind, error.detail) == ("limit", limit)


async def test_a_title_that_is_free_text_does_not_become_a_tool_s_name():
    update = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "rm private", "kind": "delete"}
    error = await error_of(scripted([("update", update), ASK, TELL]))
    assert error.pending[0].name == "delete" and "private" not in str(error)
