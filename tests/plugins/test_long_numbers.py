"""Arguments that come as a JSON object keep their digits, as those that come as text do."""

import json
from decimal import Decimal

import pytest

from agentkit import AgentBuilder
from tests.control.scenes import results
from tests.plugins.gemini import wire as gemini
from tests.plugins.ollama import wire as ollama
from tests.support.chat_server import ChatServer, Raw
from tests.support.offline import offline_fixture  # noqa: F401

DIGITS = "0.1234567890123456789"
ARGUMENTS = {"sums": ["LONG", 2.5], "rate": "LONG", "note": 'é "x" \\'}
GEMINI = {"functionCall": {"name": "pay", "args": ARGUMENTS}}


def message(block):
    return json.dumps({"type": "message", "content": [block], "stop_reason": "end_turn"}).encode()


REPLIES = {
    "gemini": (gemini.chunk(GEMINI, finish="STOP"), gemini.say("Done")),
    "gemini, on many lines": (
        json.dumps(
            [{"candidates": [{"content": {"parts": [GEMINI]}, "finishReason": "STOP"}]}], indent=1
        ).encode(),
        gemini.say("Done"),
    ),
    "ollama": (ollama.done(tool_calls=[ollama.call("pay", ARGUMENTS)]), ollama.say("Done")),
    "anthropic": (
        message({"type": "tool_use", "id": "c", "name": "pay", "input": ARGUMENTS}),
        Raw(message({"type": "text", "text": "Done"})),
    ),
}


def pay(sums: list[Decimal], rate: float, note: str):
    return f"{sums[0]} {sums[1]} {rate} {note}"


@pytest.mark.parametrize("case", REPLIES)
async def test_a_long_decimal_reaches_the_tool_whole(offline, case):
    (asking, answer), provider = REPLIES[case], case.partition(",")[0]
    async with ChatServer(Raw(asking.replace(b'"LONG"', DIGITS.encode())), answer, any_path=True) as server:
        builder = AgentBuilder().with_provider(provider, base_url=server.url, api_key="made-up")
        async with builder.with_model(f"{provider}:m").with_tools(pay).build() as agent:
            result = await agent.run("Go")
    assert results(result.messages) == [f'{DIGITS} 2.5 {float(DIGITS)} é "x" \\']
