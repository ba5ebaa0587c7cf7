import json
import pickle

import pytest

from agentkit import AgentBuilder, Event, File, Message, Reasoning, Text, ToolCall, ToolResult
from agentkit.authoring import dump_json, load_json
from agentkit.testing import ScriptedModel

ODD = "é\0\u2028😀\ud800"
PICTURE = File(bytes(range(256)), "image/png", name="a.png")


@pytest.mark.parametrize(
    "message",
    [
        Message.user(""),
        Message("system", (), {"nested": {"a": [1, None]}}),
        Message.user([ODD, PICTURE, File(b""), File(url="https://files.invalid/a", media_type="image/png")]),
        Message("assistant", [Reasoning("", opaque={"p": {"signature": "x"}}), Text("a", opaque={})]),
        Message("assistant", [ToolCall("1", "f", {"n": 2**70, ODD: 0.1}), ToolCall("2", "f", '{"half')]),
        Message("tool", [ToolResult("1", ODD, name="f", is_error=True, files=(PICTURE,))]),
    ],
)
def test_a_message_round_trips(message):
    assert Message.from_dict(json.loads(json.dumps(message.to_dict()))) == message
    assert Message.from_dict(load_json(dump_json(message.to_dict()))) == message
    assert pickle.loads(pickle.dumps(message)) == message


async def test_a_runs_events_round_trip():
    def look() -> str:
        return "seen"

    model = ScriptedModel((Reasoning("hm"), ScriptedModel.call("look")), "All done.")
    async with AgentBuilder().with_model(model).with_tools(look).build() as agent, agent.start("Hi") as run:
        events = [event async for event in run]
    assert len({event.type for event in events}) == 7
    assert [Event.from_dict(json.loads(json.dumps(event.to_dict()))) for event in events] == events


@pytest.mark.parametrize("text", ["plain", ODD], ids=["plain", "surrogate"])
def test_numbers_that_json_lacks_become_null(text):
    assert load_json(dump_json([text, float("nan"), float("inf")])) == [text, None, None]


@pytest.mark.parametrize(
    "data", ["", "NaN", "{'a': 1}", b'"\xff"', "[" * 300 + "]" * 300, "[" * 100_000], ids=range(6)
)
def test_all_that_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError):
        load_json(data)


def test_a_value_with_no_json_form_is_a_value_error():
    loop, deep = [], []
    loop.append(loop)
    for _ in range(100_000):
        deep = [deep]
    for value in (loop, deep, object()):
        with pytest.raises(ValueError):
            dump_json(value)
