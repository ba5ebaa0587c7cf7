"""Nothing of a run outlives it."""

import asyncio
import subprocess
import sys
import threading

import pytest

from agentkit import Cancel, tool
from agentkit.testing import ScriptedModel
from tests.run.scenes import Gate, build, call, failure, settle


@pytest.fixture(params=["model", "tools"])
async def busy(request):
    """A gate, and an agent whose run waits at it."""
    gate = Gate()
    model = ScriptedModel(gate.reply if request.param == "model" else (call("hold"), call("hold")))
    before = asyncio.all_tasks()
    async with build(model, gate.hold) as agent:
        yield gate, agent
    assert len(model.requests) == 1
    assert asyncio.all_tasks() - before <= {asyncio.current_task()}


@pytest.mark.parametrize("route", ["leave", "cancel", "close", "timeout"])
async def test_no_work_is_active_once_a_run_has_ended(busy, route, monkeypatch):
    gate, agent = busy
    async with agent.start("Go", limits={"timeout": 600}) as run:
        await gate.reached.wait()
        if route == "cancel":
            await run.intervene(Cancel())
        elif route == "close":
            await agent.aclose()
        elif route == "timeout":
            loop = asyncio.get_running_loop()
            now = loop.time
            monkeypatch.setattr(loop, "time", lambda: now() + 601)
        if route != "leave":
            await failure(run.result())
            assert gate.active == 0
    assert gate.active == 0
    reason = "timeout" if route == "timeout" else "cancelled"
    assert (await failure(run.result())).kind == reason
    events = [event async for event in run]
    assert [event.seq for event in events] == list(range(len(events)))
    assert [event for event in events if event.type == "stopped"] == events[-1:]
    assert events[-1].reason == reason


async def test_cancelling_the_caller_ends_the_work_first(busy):
    gate, agent = busy
    caller = asyncio.create_task(agent.run("Go"))
    await gate.reached.wait()
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert gate.active == 0


async def test_an_exception_in_the_block_ends_the_work_and_goes_on(busy):
    gate, agent = busy
    with pytest.raises(ZeroDivisionError):
        async with agent.start("Go"):
            await gate.reached.wait()
            raise ZeroDivisionError
    assert gate.active == 0


@pytest.mark.parametrize("steps", range(16))
async def test_a_caller_may_be_cancelled_at_any_step(steps):
    gate = Gate()
    model = ScriptedModel(call("hold"), repeat=True)
    async with build(model, gate.hold, concurrent_runs=1) as agent:
        before = asyncio.all_tasks()
        caller = asyncio.create_task(agent.run("Go"))
        for _ in range(steps):
            await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
        assert caller.cancelled()
        assert asyncio.all_tasks() == before
        assert (await agent.run("Go", model=ScriptedModel("Free"))).output == "Free"


@pytest.mark.parametrize("who", ["model", "tool"])
async def test_work_that_swallows_its_cancellation_is_given_up_and_reported(who, caplog):
    gate, returned = Gate(), asyncio.Event()

    async def stubborn() -> str:
        try:
            await gate.hold()
        except asyncio.CancelledError:
            await gate.opened.wait()
        returned.set()
        return "late"

    model = ScriptedModel(call("stubborn") if who == "tool" else lambda _: stubborn(), "Never")
    async with build(model, stubborn) as agent:
        async with agent.start("Go", limits={"close_timeout": 0.05}) as run:
            await gate.reached.wait()
        error, events = await failure(run.result()), [event async for event in run]
        gate.opened.set()
        await returned.wait()
        await settle()
    assert [(each.kind, each.phase) for each in error.supplementary] == [("timeout", "cleanup")]
    assert who in error.supplementary[0].message
    assert "given up" in caplog.text
    assert [event async for event in run] == events
    assert len(model.requests) == 1


async def test_a_tool_that_timed_out_finishes_its_cleanup_before_the_run_returns():
    gate = Gate()

    @tool(timeout=0.01)
    async def slow() -> str:
        return await gate.hold()

    async with build(ScriptedModel(call("slow"), "Done"), slow) as agent:
        assert (await agent.run("Go")).output == "Done"
        assert gate.active == 0


async def test_a_sync_tool_blocks_neither_the_loop_nor_the_end_of_its_run():
    loop, reached, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def block() -> None:
        loop.call_soon_threadsafe(reached.set)
        release.wait()

    try:
        async with build(ScriptedModel(call("block"), "Other"), block) as agent:
            async with agent.start("Go") as run:
                await reached.wait()
                assert (await agent.run("Meanwhile")).output == "Other"
            assert (await failure(run.result())).supplementary == ()
    finally:
        release.set()


def test_a_hung_sync_tool_lets_the_process_exit():
    script = """
import asyncio, threading
from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel

reached = threading.Event()

def hang() -> None:
    reached.set()
    threading.Event().wait()

async def main():
    builder = AgentBuilder("a").with_model(ScriptedModel(ScriptedModel.call("hang"))).with_tools(hang)
    async with builder.build() as agent, agent.start("Go"):
        await asyncio.to_thread(reached.wait)

asyncio.run(main())
print("exited")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout, done.stderr) == (0, "exited\n", "")
