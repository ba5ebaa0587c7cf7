"""Limits are checked before the effect."""

import asyncio
import math

import pytest

from agentkit import AgentError, Delta, File, Message, Reasoning
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, over_wire, ping, reply
from tests.support.chat_server import Calls, ChatServer


@pytest.mark.parametrize(
    ("limits", "requests"),
    [
        ({"turns": 0}, 0),
        ({"turns": 3}, 3),
        ({"tokens": 0}, 0),
        ({"tokens": 30}, 2),
        ({"tokens": 31}, 3),
        ({"cost": 0}, 0),
        ({"cost": 0.5}, 2),
        ({}, 50),
    ],
)
async def test_the_model_is_not_called_once_a_budget_is_spent(limits, requests):
    model = ScriptedModel(reply(call("ping"), input_tokens=10, output_tokens=5, cost=0.25), repeat=True)
    model.reports_cost = True
    async with build(model, ping, **limits) as agent:
        error = await failure(agent.run("Go"))
    assert (error.kind, error.detail) == ("limit", next(iter(limits), "turns"))
    assert f"limits.{error.detail}" in error.hint
    assert len(model.requests) == error.usage.requests == requests


async def test_an_answer_on_the_last_turn_is_a_success():
    async with build(ScriptedModel(call("ping"), "Done"), ping, turns=2, tool_calls=1) as agent:
        assert (await agent.run("Go")).output == "Done"


async def test_calls_that_would_pass_the_limit_do_not_run():
    ran = []

    async def note(number: int) -> None:
        ran.append(number)

    model = ScriptedModel(call("note", number=1), (call("note", number=2), call("note", number=3)))
    async with build(model, note, tool_calls=2) as agent:
        assert (await failure(agent.run("Go"))).detail == "tool_calls"
    assert ran == [1]


@pytest.mark.parametrize(
    ("limits", "sent"),
    [
        ({}, [None, None]),
        ({"output_tokens": 20}, [20, 20]),
        ({"output_tokens": 20, "tokens": 25}, [20, 10]),
        ({"tokens": 100}, [100, 85]),
        ({"tokens": 10**7}, [None, None]),
        ({"tokens": 10**4, "output_tokens": 10**5}, [10**4, 10**4 - 15]),
    ],
)
async def test_the_output_allowance_is_clamped_to_what_is_left(limits, sent):
    async with ChatServer(Calls(("ping", {})), "Done") as server, over_wire(server, ping, **limits) as agent:
        await agent.run("Go")
    bodies = [request.body for request in server.requests]
    assert [body.get("max_tokens", body.get("max_completion_tokens")) for body in bodies] == sent


@pytest.mark.parametrize(
    "limits",
    [
        *({"timeout": value} for value in (0, -1, 86401, math.inf, math.nan, True)),
        *({"tokens": value} for value in (-1, 1.5, math.inf, math.nan)),
        {"cost": math.inf},
        {"close_timeout": math.inf},
        {"output_tokens": 0},
        {"turnz": 1},
    ],
    ids=str,
)
async def test_a_senseless_limit_is_refused_at_build_and_for_one_run(limits):
    [name] = limits
    error = await failure(build(ScriptedModel(), **limits))
    assert error.kind == "invalid_config"
    assert name in str(error)
    model = ScriptedModel()
    async with build(model) as agent:
        error = await failure(agent.run("Go", limits=limits))
    assert error.kind == "invalid_input"
    assert name in str(error)
    assert model.requests == []


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ("é" * 501, {}),
        (["Look", File(b"x" * 1000, "image/png")], {}),
        ("Go", {"history": [Message.user("x" * 1000)]}),
        ("Go", {"instructions": "x" * 1000}),
    ],
    ids=["utf-8", "file", "history", "instructions"],
)
async def test_an_oversized_request_never_reaches_the_model(prompt, options):
    model = ScriptedModel("Done")
    async with build(model, request_bytes=1000) as agent:
        error = await failure(agent.run(prompt, **options))
        assert (error.kind, error.detail, model.requests) == ("limit", "request_bytes", [])
        assert (await agent.run("é" * 500)).output == "Done"


@pytest.mark.parametrize("part", ["é" * 501, Reasoning("x" * 1001), call("ping", pad="x" * 1000)], ids=type)
async def test_an_oversized_reply_is_refused(part):
    async with build(ScriptedModel(part, "é" * 500), ping, response_bytes=1000) as agent:
        error = await failure(agent.run("Go"))
        assert (error.kind, error.detail) == ("limit", "response_bytes")
        assert (await agent.run("Go")).output == "é" * 500


async def test_an_endless_stream_is_stopped_at_the_size_limit():
    class Endless:
        name = "endless"

        async def complete(self, request, emit):
            while True:
                emit(Delta("x" * 100))
                await asyncio.sleep(0)

    async with build(Endless(), response_bytes=1000) as agent, agent.start("Go") as run:
        shown = "".join([event.text async for event in run if event.type == "text_delta"])
        assert (await failure(run.result())).detail == "response_bytes"
    assert len(shown) == 1000


async def test_the_default_size_limit_is_32_mib():
    most = "x" * 32 * 2**20
    async with build(ScriptedModel(reply(most), reply(most + "x"))) as agent:
        assert len((await agent.run(most)).output) == len(most)
        assert (await failure(agent.run(most + "x"))).detail == "request_bytes"
        assert (await failure(agent.run("Go"))).detail == "response_bytes"


async def test_the_timeout_covers_instructions_too():
    async with build(ScriptedModel(), timeout=0.01) as agent:
        with pytest.raises(AgentError, match=r"limits\.timeout") as caught:
            await agent.run("Go", instructions=Gate().reply)
    assert caught.value.kind == "timeout"


async def test_time_in_the_queue_is_not_counted(monkeypatch):
    gate, loop = Gate(), asyncio.get_running_loop()
    building = build(ScriptedModel(gate.reply, "Second"), concurrent_runs=1, timeout=86400)
    async with building as agent, agent.start("One"), agent.start("Two", limits={"timeout": 600}) as queued:
        await gate.reached.wait()
        now = loop.time
        monkeypatch.setattr(loop, "time", lambda: now() + 3600)
        gate.opened.set()
        assert (await queued.result()).output == "Second"


async def test_an_output_schema_counts_toward_the_request():
    async with build(model := ScriptedModel(), request_bytes=1000) as agent:
        error = await failure(agent.run("Go", output={"type": "object", "description": "x" * 1000}))
    assert (error.detail, model.requests) == ("request_bytes", [])
