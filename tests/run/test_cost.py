"""What a run costs."""

import pickle
import subprocess
import sys

import pytest

from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel
from tests.run.scenes import build, call, failure, ping, reply

DATED = "openai:gpt-4o-2024-08-06"


async def cost_of(name, prices=None, **usage):
    model = ScriptedModel(reply("Done", **usage), name=name)
    async with AgentBuilder().with_model(model, prices=prices or {}).build() as agent:
        used = pickle.loads(pickle.dumps((await agent.run("Go")).usage))
    assert used.by_model[name].cost == used.cost
    return used.cost


@pytest.mark.parametrize(
    ("name", "dollars"),
    [
        (DATED, 600 * 2.5 + 400 * 1.25 + 100 * 10),
        ("anthropic:claude-sonnet-4-5", 600 * 3 + 400 * 0.3 + 100 * 15),
        ("gemini:gemini-2.0-flash", 600 * 0.1 + 400 * 0.025 + 100 * 0.4),
        ("gemini:models/gemini-2.0-flash", 600 * 0.1 + 400 * 0.025 + 100 * 0.4),
    ],
)
async def test_the_table_prices_fresh_cached_and_output_tokens(name, dollars):
    cost = await cost_of(name, input_tokens=1000, cached_tokens=400, output_tokens=100, reasoning_tokens=50)
    assert cost == pytest.approx(dollars / 1e6)


@pytest.mark.parametrize("name", ["openai:no-such-model", "ollama:gpt-oss:20b", "vllm:gpt-4o", "scripted"])
async def test_an_unknown_price_is_unknown(name):
    assert await cost_of(name, input_tokens=1000, output_tokens=100) is None


@pytest.mark.parametrize("key", [DATED, "gpt-4o-2024-08-06"])
async def test_own_prices_come_before_the_table(key):
    prices = {key: {"input": 1, "output": 2, "cached": 0}}
    usage = {"input_tokens": 100, "cached_tokens": 40, "cache_write_tokens": 10, "output_tokens": 5}
    assert await cost_of(DATED, prices, **usage) == pytest.approx(70 / 1e6)
    assert await cost_of(DATED, prices, **usage, cost=0.5) == 0.5


async def test_claude_s_searches_cost_as_much_on_vertex_ai_as_at_anthropic():
    usage = {"input_tokens": 1000, "units": {"web_searches": 3}}
    for name in (
        "google:claude-sonnet-4-5@20250929",
        "google:Claude-Sonnet-4-5",
        "anthropic:claude-sonnet-4-5",
    ):
        assert await cost_of(name, **usage) == pytest.approx(0.003 + 0.03)


async def test_a_free_model_costs_zero():
    assert await cost_of("mine", {"mine": {"input": 0, "output": 0}}, input_tokens=5) == 0


async def test_the_limit_stops_the_next_call():
    model = ScriptedModel(reply(call("ping"), input_tokens=4000), name=DATED, repeat=True)
    async with build(model, ping, cost=0.015) as agent:
        error = await failure(agent.run("Go"))
    assert (error.kind, error.detail, len(model.requests)) == ("limit", "cost", 2)
    assert error.usage.cost == pytest.approx(0.02)


async def test_a_limit_needs_the_price_of_every_model():
    with_spare = AgentBuilder().with_model(ScriptedModel(name=DATED), fallback=ScriptedModel())
    for building in (build(ScriptedModel(), cost=1), with_spare.with_limits(cost=1).build()):
        error = await failure(building)
        assert (error.kind, error.detail, error.operation) == ("invalid_config", "unknown_price", "build")
    async with build(ScriptedModel()) as agent:
        error = await failure(agent.run("Go", limits={"cost": 1}))
    assert (error.kind, error.detail, error.usage.requests) == ("invalid_input", "unknown_price", 0)


LAZY = """
import sys
from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel

with AgentBuilder().with_model(ScriptedModel("Hi", "Hi", name="openai:gpt-4o")).build_sync() as agent:
    usage = agent.run("Go").usage
    with agent.start("Go") as run:
        list(run)
print(usage.input_tokens, "genai_prices" in sys.modules, usage.cost > 0, "genai_prices" in sys.modules)
"""


def test_the_table_is_loaded_only_when_a_cost_is_read():
    done = subprocess.run([sys.executable, "-c", LAZY], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "False", "True", "True"]
