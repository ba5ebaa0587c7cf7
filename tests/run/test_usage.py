"""What a run used."""

import json
import math

from agentkit import Usage
from agentkit.testing import ScriptedModel
from tests.run.scenes import build, call, failure, over_wire, ping, reply
from tests.support.chat_server import Calls, ChatServer, Failure, Say


async def test_usage_adds_up_the_turns_of_one_run():
    detailed = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 7},
    }
    script = Calls(("ping", {})), Say("Done", usage=detailed), "Again"
    async with ChatServer(*script) as server, over_wire(server, ping) as agent:
        usage = (await agent.run("Go")).usage
        assert (await agent.run("Go")).usage.input_tokens == 10
    counts = {
        "input_tokens": 110,
        "output_tokens": 25,
        "cached_tokens": 60,
        "reasoning_tokens": 7,
        "requests": 2,
    }
    assert usage == Usage(**counts, by_model={"openai:test": Usage(**counts)})
    assert Usage.from_dict(json.loads(json.dumps(usage.to_dict()))) == usage


async def test_failed_attempts_are_counted():
    script = Calls(("ping", {})), Failure(401), Say("Half", finish="length")
    async with ChatServer(*script) as server, over_wire(server, ping) as agent:
        refused, cut = (await failure(agent.run("Go"))).usage, (await failure(agent.run("Go"))).usage
    assert (refused.requests, refused.input_tokens, refused.cost) == (2, 10, None)
    assert (cut.requests, cut.output_tokens) == (1, 5)


async def test_cost_adds_up_and_survives_an_attempt_that_used_nothing():
    priced = reply(call("ping"), input_tokens=1, cost=0.25)
    async with build(ScriptedModel(priced, priced, RuntimeError()), ping) as agent:
        usage = (await failure(agent.run("Go"))).usage
    assert usage.cost == usage.by_model["scripted"].cost == 0.5


async def test_cost_is_unknown_if_any_tokens_had_no_price():
    model = ScriptedModel(reply(call("ping"), input_tokens=1, cost=0.25), reply("Done", input_tokens=1))
    async with build(model, ping) as agent:
        assert (await agent.run("Go")).usage.cost is None


async def test_senseless_figures_from_a_model_give_no_budget_back():
    model = ScriptedModel(reply("A", input_tokens=-5, cost=-1), reply("B", input_tokens=1, cost=math.nan))
    async with build(model) as agent:
        negative, unknown = (await agent.run("Go")).usage, (await agent.run("Go")).usage
    assert (negative.input_tokens, negative.cost, unknown.cost) == (0, 0, None)
