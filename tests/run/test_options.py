"""Prompts, history, and the options of one run."""

import json

import pytest

from agentkit import AgentBuilder, File, Message, Text, ToolCall, ToolResult
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, over_wire, ping, said
from tests.support.chat_server import ChatServer

ASKED = Message("assistant", [ToolCall("c1", "ping")])
ANSWERED = Message("tool", [ToolResult("c1", "pong")])


async def test_history_comes_between_instructions_and_prompt_and_is_not_returned():
    model = ScriptedModel(call("ping"), "One", "Two")
    async with build(model, ping) as agent:
        first = await agent.run("First")
        saved = json.dumps([message.to_dict() for message in first.messages])
        history = [Message.from_dict(data) for data in json.loads(saved)]
        second = await agent.run("Second", history=history, instructions="Be brief.")
    assert tuple(history) == first.messages
    assert list(model.requests[-1].messages) == [
        Message("system", "Be brief."),
        *history,
        Message.user("Second"),
    ]
    assert said(second.messages) == [("user", "Second"), ("assistant", "Two")]


async def test_history_is_read_when_the_run_starts():
    model, history = ScriptedModel("Done"), [Message.user("Hi"), Message.assistant("Hello")]
    async with build(model) as agent, agent.start("Go", history=history) as run:
        history.clear()
        await run.result()
    assert len(model.requests[0].messages) == 3


async def test_a_call_id_from_the_history_is_not_used_again():
    async with build(ScriptedModel(ASKED, "Done"), ping) as agent:
        _, asked, answered, _ = (await agent.run("Go", history=[ASKED, ANSWERED])).messages
    assert asked.tool_calls[0].id == answered.parts[0].call_id != "c1"


async def test_a_prompt_keeps_its_parts_verbatim():
    model, image = ScriptedModel("Done"), File(b"png", "image/png")
    async with build(model) as agent:
        await agent.run([" {a} ${B}\n", image])
    assert model.requests[0].messages[-1].parts == (Text(" {a} ${B}\n"), image)


async def test_options_change_one_run_only():
    model = ScriptedModel("Done", repeat=True)
    builder = AgentBuilder("clerk").with_model(model, temperature=0.2, seed=7).with_instructions("Usual")
    async with builder.with_tools(ping, Gate().hold).with_limits(turns=9, tool_calls=4).build() as agent:
        await agent.run(
            "Go", instructions="Other", model_settings={"temperature": 0}, limits={"turns": 2}, tools=["ping"]
        )
        await agent.run("Go", instructions=None, model=None, model_settings=None, limits=None, tools=None)
        await agent.run("Go", instructions="", tools=[])
    seen = [
        (r.messages[0].text, r.settings.temperature, r.limits.turns, [tool.name for tool in r.tools])
        for r in model.requests
    ]
    assert seen == [("Other", 0, 2, ["ping"]), ("Usual", 0.2, 9, ["ping", "hold"]), ("Go", 0.2, 9, [])]
    assert {(r.settings.seed, r.limits.tool_calls) for r in model.requests} == {(7, 4)}


async def test_a_tool_that_the_run_left_out_does_not_run():
    async with build(ScriptedModel(call("ping"), "Done"), ping) as agent:
        [result] = (await agent.run("Go", tools=[])).messages[2].parts
    assert result.is_error


async def test_one_run_may_name_another_model():
    async with ChatServer("A", "B") as server, over_wire(server) as agent:
        other = await agent.run("Go", model="openai:other:8b")
        await agent.run("Go")
    assert [request.body["model"] for request in server.requests] == ["other:8b", "test"]
    assert list(other.usage.by_model) == ["openai:other:8b"]


async def test_instructions_may_be_a_function_of_the_run():
    async def greet(run):
        return f"{run.tenant} {run.user} {run.context}"

    model = ScriptedModel("Done")
    async with build(model) as agent:
        await agent.run("Go", instructions=greet, tenant="t", user="u", context=5)
        error = await failure(agent.run("Go", instructions=lambda run: {}["private"]))
    assert [request.messages[0].text for request in model.requests] == ["t u 5"]
    assert "KeyError" in str(error)
    assert "private" not in str(error)


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        (" \n", {}, "empty"),
        ([], {}, "empty"),
        (b"Go", {}, "prompt"),
        ("Go", {"histroy": []}, 'did you mean "history"'),
        ("Go", {"history": "Hi"}, "list of Message"),
        ("Go", {"history": [{"role": "user", "content": "Hi"}]}, "list of Message"),
        ("Go", {"history": [Message.user("Hi"), ASKED]}, "history[1]: a tool call has no result"),
        ("Go", {"history": [ANSWERED]}, "history[0]: a tool result has no call"),
        ("Go", {"user": 5}, "user"),
        ("Go", {"tenant": " "}, "tenant"),
        ("Go", {"tools": "ping"}, "list of tool names"),
        ("Go", {"tools": ["pign"]}, 'did you mean "ping"'),
        ("Go", {"model": "bare"}, "provider:model"),
        ("Go", {"model": "nowhere:m"}, "nowhere"),
        ("Go", {"model": 5}, "model"),
        ("Go", {"model_settings": {"temprature": 0}}, 'did you mean "temperature"'),
        ("Go", {"limits": 5}, "limits"),
        ("Go", {"limits": {"concurrent_runs": 1}}, "belongs to the agent"),
    ],
)
async def test_bad_input_is_named_before_the_model_is_called(prompt, options, words):
    model = ScriptedModel()
    async with build(model, ping) as agent:
        error = await failure(agent.run(prompt, **options))
    assert (error.kind, error.operation) == ("invalid_input", "run")
    assert words in str(error)
    assert model.requests == []
