"""Only a complete answer is a success."""

import pytest

from agentkit import Message, ModelResponse
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, over_wire, ping, reply, said
from tests.support.chat_server import Calls, ChatServer, Raw, Say, chunk


@pytest.mark.parametrize(
    ("answer", "details"),
    [
        (Raw(chunk(content="Half an")), {"incomplete_response"}),
        (Raw(chunk(content="Half an"), then="drop"), {"incomplete_response", "transport_failure"}),
        (Say("Half", " an", finish="length"), {"output_truncated"}),
        (Say("Half", " an", finish="content_filter"), {"content_filtered"}),
    ],
    ids=["ended", "dropped", "cut", "filtered"],
)
async def test_half_an_answer_is_an_error_that_keeps_the_messages(answer, details):
    async with ChatServer(Calls(("ping", {})), answer) as server, over_wire(server, ping, retries=0) as agent:
        error = await failure(agent.run("Go"))
    assert error.detail in details
    assert (error.operation, error.phase) == ("run", "response")
    assert said(error.partial) == [
        ("user", "Go"),
        ("assistant", ""),
        ("tool", "pong"),
        ("assistant", "Half an"),
    ]
    assert error.partial[-1].metadata == {"incomplete": True}
    assert "Half an" not in f"{error} {error!r} {error.to_dict()}"


def piece(arguments):
    return chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "pay", "arguments": arguments}}])


@pytest.mark.parametrize(
    "answer",
    [
        Raw(piece('{"amount": 1')),
        Raw(piece('{"amount": 1}')),
        Raw(piece(""), then="drop"),
        Calls(("pay", {"amount": 1}), ("pay", '{"amo'), finish="length"),
        Calls(("pay", {"amount": 1}), finish="content_filter"),
    ],
)
async def test_no_call_of_an_unfinished_reply_runs(answer):
    paid = []

    async def pay(amount: int = 0) -> None:
        paid.append(amount)

    async with ChatServer(answer) as server, over_wire(server, pay, retries=0) as agent:
        error = await failure(agent.run("Go"))
    assert paid == []
    assert said(error.partial) == [("user", "Go")]


async def test_a_spent_budget_is_an_error_that_keeps_the_messages():
    async with build(ScriptedModel(("Looking.", call("ping")), repeat=True), ping, turns=1) as agent:
        error = await failure(agent.run("Go"))
    assert error.kind == "limit"
    assert said(error.partial) == [("user", "Go"), ("assistant", "Looking."), ("tool", "pong")]


async def test_the_messages_of_a_failed_run_answer_every_call_and_serve_as_history():
    gate = Gate()
    model = ScriptedModel((call("ping"), call("hold"), call("ping")), "Done")
    async with build(model, ping, gate.hold, parallel_tools=1) as agent:
        async with agent.start("Go") as run:
            await gate.reached.wait()
        partial = (await failure(run.result())).partial
        assert (await agent.run("Go on", history=partial)).output == "Done"
    finished, interrupted, waiting = (message.text for message in partial[2:])
    assert finished == "pong"
    assert "outcome unknown" in interrupted
    assert "not run" in waiting


@pytest.mark.parametrize(
    "response", [None, "text", ModelResponse(Message.user("Hi")), reply("Hi", finish="unheard of")]
)
async def test_a_model_that_returns_no_proper_response_fails_the_run(response):
    class Odd:
        name = "odd"

        async def complete(self, request, emit):
            return response

    async with build(Odd(), retries=0) as agent:
        error = await failure(agent.run("Go"))
    assert (error.kind, error.detail) == ("integration", "malformed_response")
