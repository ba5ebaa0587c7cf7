"""Cancelling whoever waits never abandons cleanup."""

import asyncio
import contextlib

import pytest

from agentkit.testing import ScriptedModel
from tests.support.components import Scene, forever, raising, spin

pytestmark = pytest.mark.timeout(30)


async def ends_cancelled(task):
    await asyncio.wait([task])
    return task.cancelled()


async def test_a_build_cancelled_at_any_step_closes_all_that_it_owns():
    for steps in range(200):
        scene = Scene().add("provider", "p").add("toolset", "t")
        scene.builder.with_store(scene.managed("s")).with_memory(scene.closable("m"))
        task = asyncio.create_task(scene.build())
        for _ in range(steps):
            await asyncio.sleep(0)
        if not task.cancel():
            await task.result().aclose()
            return
        assert await ends_cancelled(task)
        opened = [name for name in "pt" if f"open {name} done" in scene.log]
        assert sorted(scene.closes) == sorted([*opened, "s", "m"])
        assert not scene.leftover_tasks
    pytest.fail("the build never finished")


async def building(scene, **limits):
    scene.add("toolset", "hung", tools=forever)
    task = asyncio.create_task(scene.build(**limits))
    await scene.reached("tools hung")
    return task


async def failing(scene, **limits):
    scene.add("toolset", "bad", tools=raising(OSError()))
    task = asyncio.create_task(scene.build(**limits))
    await scene.reached("close slow")
    return task


async def closing(scene, **limits):
    task = asyncio.create_task((await scene.build(**limits)).aclose())
    await scene.reached("close slow")
    return task


async def closing_after_a_swallowed_cancellation(scene, **limits):
    async def use():
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.current_task().cancel()
            await forever()
        await agent.aclose()

    agent = await scene.build(**limits)
    task = asyncio.create_task(use())
    await scene.reached("close slow")
    return task


async def in_the_block(scene, **limits):
    async def use():
        async with scene.build(**limits):
            scene.note("inside")
            await forever()

    task = asyncio.create_task(use())
    await scene.reached("inside")
    return task


WAITS = [building, failing, closing, closing_after_a_swallowed_cancellation, in_the_block]


def slow_to_close():
    go = asyncio.Event()
    return Scene().add("provider", "p").add("store", "slow", close=go.wait), go


@pytest.mark.parametrize("wait", WAITS)
async def test_a_cancellation_is_raised_once_cleanup_ends(wait):
    scene, go = slow_to_close()
    task = await wait(scene, close_timeout=3600)
    task.cancel()
    await spin()
    assert not task.done()
    go.set()
    assert await ends_cancelled(task)
    assert scene.log[-1] == "close p done"
    assert not scene.leftover_tasks


@pytest.mark.parametrize("wait", [building, in_the_block])
async def test_a_cancellation_is_raised_at_the_deadline(wait):
    scene, go = slow_to_close()
    task = await wait(scene, close_timeout=0.1)
    task.cancel()
    assert await ends_cancelled(task)
    assert scene.closes[-2:] == ["slow", "p"]
    go.set()
    await scene.reached("close slow done")


@pytest.mark.parametrize(
    ("wait", "pause"), [*((wait, True) for wait in WAITS), (building, False), (closing, False)]
)
async def test_a_second_cancellation_returns_at_once_and_cleanup_goes_on(wait, pause):
    scene, go = slow_to_close()
    task = await wait(scene, close_timeout=3600)
    task.cancel()
    if pause:
        await spin()
    task.cancel()
    await spin()
    assert task.cancelled()
    go.set()
    await asyncio.wait(scene.leftover_tasks)
    assert scene.closes[-2:] == ["slow", "p"]


async def test_a_timeout_around_the_build_is_the_callers_own():
    scene = Scene().add("store", "hung", open=forever)
    scene.builder.with_toolset(scene.closable("given"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(scene.build(), 0.02)
    assert scene.closes == ["given"]


async def test_failures_that_a_cancelled_caller_misses_are_logged(caplog):
    scene, go = slow_to_close()
    task = await closing(scene.add("toolset", "t", close=raising(OSError())))
    task.cancel()
    go.set()
    assert await ends_cancelled(task)
    await spin()
    assert caplog.text.count("toolsets.t: raised OSError") == 1


@pytest.mark.parametrize("relentless", [False, True])
async def test_leaving_start_under_cancellation_ends_the_run(relentless):
    async def work() -> str:
        scene.note("working")
        try:
            await forever()
        finally:
            await go.wait()
            scene.note("cleaned")

    async def watch():
        async with run:
            await forever()

    go, scene = asyncio.Event(), Scene()
    scene.builder.with_tools(work).with_model(ScriptedModel(ScriptedModel.call("work")))
    async with scene.build(close_timeout=3600) as agent:
        run = agent.start("Go")
        task = asyncio.create_task(watch())
        await scene.reached("working")
        task.cancel()
        # A cancel scope cancels every await again, as web frameworks do when a client disconnects.
        while relentless and task.cancel():
            await asyncio.sleep(0)
        await spin()
        assert task.done() is relentless
        go.set()
        assert await ends_cancelled(task)
        assert [event async for event in run][-1].reason == "cancelled"
        assert "cleaned" in scene.log
    assert not scene.leftover_tasks
