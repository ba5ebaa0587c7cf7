"""What a run reports, in what order, and as JSON."""

import asyncio
import json

import pytest

from agentkit import AgentError, Cancel, Event, File, Reasoning
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, ping, reply


async def read(run):
    return [event async for event in run]


async def test_events_tell_the_whole_run_in_order():
    model = ScriptedModel((Reasoning("Hm"), call("ping")), "All done")
    async with build(model, ping) as agent, agent.start("Go", attempt=3) as run:
        events, result = await read(run), await run.result()
    assert " ".join(event.type for event in events) == (
        "started message reasoning_delta message tool_started tool_finished message "
        "text_delta text_delta message stopped"
    )
    assert [event.seq for event in events] == list(range(len(events)))
    assert {(e.run_id, e.agent, e.attempt) for e in events} == {(result.run_id, "clerk", 3)}
    assert all(event.at.tzinfo for event in events)
    assert tuple(event.message for event in events if event.type == "message") == result.messages
    assert "".join(event.text for event in events if event.type == "text_delta") == result.output
    assert (events[-1].reason, events[-1].usage, events[-1].error) == ("completed", result.usage, None)


async def test_a_failure_ends_the_events_and_is_raised_by_result():
    async with build(ScriptedModel(RuntimeError("private"))) as agent, agent.start("Go") as run:
        events = await read(run)
        error = await failure(run.result())
    assert [event.type for event in events] == ["started", "message", "stopped"]
    assert (events[-1].reason, events[-1].error) == ("error", error)
    assert "private" not in f"{events[-1]!r} {events[-1].to_dict()}"


async def test_a_run_that_is_left_at_once_still_starts_and_stops():
    async with build(ScriptedModel()) as agent, agent.start("Go") as run:
        pass
    assert [(event.seq, event.type) for event in await read(run)] == [(0, "started"), (1, "stopped")]


async def test_a_stalled_reader_holds_nothing_up_and_a_late_one_misses_nothing():
    async with build(ScriptedModel("word " * 20_000)) as agent, agent.start("Go") as run:
        stalled = aiter(run)
        first = await anext(stalled)
        one, two = await asyncio.gather(read(run), read(run))
        await run.result()
    assert len(one) == 20_004
    assert one == two == await read(run) == [first, *await read(stalled)]


async def test_events_arrive_while_the_run_works_and_a_cancelled_read_loses_none():
    gate = Gate()
    async with build(ScriptedModel(call("hold"), "Done"), gate.hold) as agent, agent.start("Go") as run:
        events = aiter(run)
        while (await anext(events)).type != "tool_started":
            pass
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.001)
        gate.opened.set()
        assert (await anext(events)).type == "tool_finished"


async def test_a_model_that_does_not_stream_still_gives_deltas():
    class Whole:
        name = "whole"

        async def complete(self, request, emit):
            return reply(Reasoning("Hm"), "All done")

    async with build(Whole()) as agent, agent.start("Go") as run:
        deltas = [(event.type, event.text) async for event in run if event.type.endswith("_delta")]
    assert deltas == [("reasoning_delta", "Hm"), ("text_delta", "All done")]


async def test_events_round_trip_through_json():
    gate = Gate()
    first = (Reasoning("Hm", opaque={"p": "sig"}), "Café \ud800", call("ping"), call("nothing", n=2**70))
    prompt = ["Look", File(b"\x00\xff", "image/png")]
    async with build(ScriptedModel(first, gate.reply), ping) as agent, agent.start(prompt) as run:
        await gate.reached.wait()
        await run.intervene(Cancel("enough", issued_by="operator"))
        events = await read(run)
    assert len({event.type for event in events}) == 8
    for event in events:
        back = Event.from_dict(json.loads(json.dumps(event.to_dict(), allow_nan=False)))
        assert back == event
        assert back.to_dict() == event.to_dict()
    assert back.error.kind == "cancelled"


def test_an_event_of_a_newer_type_is_read_as_raw():
    data = {
        "type": "novel",
        "run_id": "r",
        "agent": "a",
        "attempt": 1,
        "seq": 4,
        "at": "2030-01-01T00:00:00Z",
    }
    event = Event.from_dict(data)
    assert (event.type, event.seq, event.data) == ("raw", 4, data)
    assert Event.from_dict(event.to_dict()) == event


@pytest.mark.parametrize(
    "data", [{}, "text", None, {"type": "started"}, {"type": "stopped", "at": "private"}]
)
def test_data_that_is_no_event_is_refused(data):
    with pytest.raises(AgentError, match="not an event") as caught:
        Event.from_dict(data)
    assert caught.value.kind == "invalid_input"
    assert "private" not in str(caught.value)
