"""Closing: its deadline, its failures, and who may ask for it."""

import asyncio
import contextlib

import pytest

from agentkit.testing import ScriptedModel
from tests.support.components import Scene, failure, forever, ignoring_cancellation, raising, spin


async def test_hung_closes_do_not_starve_the_rest_and_may_finish_later():
    go = asyncio.Event()
    scene = Scene().add("provider", "p").add("store", "s")
    scene.add("toolset", "a", close=go.wait).add("toolset", "b", close=go.wait)
    agent = await scene.build(close_timeout=0.4)
    error = await failure(agent.aclose())
    assert [(each.kind, each.phase, each.component) for each in error.supplementary] == [
        ("timeout", "cleanup", "toolsets.b"),
        ("timeout", "cleanup", "toolsets.a"),
    ]
    assert {"close s done", "close p done"} <= set(scene.log)
    go.set()
    await asyncio.wait(scene.leftover_tasks)
    assert {"close a done", "close b done"} <= set(scene.log)
    assert await failure(agent.aclose()) is error
    assert scene.closes == ["b", "a", "s", "p"]


async def test_every_close_has_begun_when_a_failed_build_passes_its_deadline():
    go, scene = asyncio.Event(), Scene()
    for number in range(20):
        scene.builder.with_toolset(scene.closable(f"t{number}", close=go.wait))
    error = await failure(scene.build(close_timeout=0.001, turns=-1))
    assert error.kind == "invalid_config"
    assert len(scene.closes) == 20
    assert [each.kind for each in error.supplementary] == ["timeout"] * 20
    go.set()
    await asyncio.wait(scene.leftover_tasks)


async def test_what_needs_no_closing_takes_no_share_of_the_time():
    scene = Scene().add("store", "store").add("toolset", "slow", close=lambda: asyncio.sleep(0.15))
    for number in range(200):
        scene.builder.with_provider(scene.closable(f"lent{number}"), owned=False)
    await (await scene.build(close_timeout=10)).aclose()
    assert scene.log.index("close slow done") < scene.log.index("close store")


async def test_a_close_that_fails_after_the_deadline_is_logged(caplog):
    async def close():
        await go.wait()
        raise OSError("private")

    go = asyncio.Event()
    scene = Scene().add("store", "late", close=close)
    await failure((await scene.build(close_timeout=0.02)).aclose())
    go.set()
    await spin()
    assert "store.late: raised OSError" in caplog.text
    assert "private" not in caplog.text


def failing_closes():
    scene = Scene().add("provider", "p").add("store", "s", close=raising(SystemExit(1)))
    scene.add("memory", "m", close=raising(asyncio.CancelledError()))
    return scene.add("toolset", "t", close=raising(ExceptionGroup("both", [OSError(), KeyError()])))


async def test_failing_closes_do_not_hide_the_build_error():
    scene = failing_closes()
    scene.builder.with_tool_selection(["absent"])
    error = await failure(scene.build())
    assert error.kind == "invalid_config"
    assert [each.phase for each in error.supplementary] == ["cleanup"] * 3
    assert scene.closes == ["t", "m", "s", "p"]


async def test_every_caller_of_aclose_gets_the_one_error_that_holds_the_failures():
    scene = failing_closes()
    agent = await scene.build()
    first, second = await asyncio.gather(failure(agent.aclose()), failure(agent.aclose()))
    assert first is second is await failure(agent.aclose())
    assert first.operation == "close"
    assert [each.component for each in first.supplementary] == ["toolsets.t", "memory.m", "store.s"]
    assert scene.closes == ["t", "m", "s", "p"]


async def test_an_exception_leaves_the_block_unchanged_with_notes():
    mine = LookupError("mine")
    with pytest.raises(LookupError) as caught:
        async with failing_closes().build():
            raise mine
    assert caught.value is mine
    assert len(mine.__notes__) == 3
    assert "toolsets.t" in mine.__notes__[0]


def with_tool(scene, work):
    scene.builder.with_tools(work).with_model(ScriptedModel(ScriptedModel.call("work"), repeat=True))
    return scene.add("store", "store")


async def test_closing_ends_live_and_queued_runs_first_and_leaves_nothing():
    async def work() -> str:
        scene.note("working")
        try:
            await forever()
        finally:
            await spin()
            scene.note("stopped")

    scene = with_tool(Scene(), work)
    agent = await scene.build(concurrent_runs=1)
    runs = [asyncio.create_task(failure(agent.run("Go"))) for _ in range(2)]
    unbegun = agent.start("Go")
    await scene.reached("working")
    await agent.aclose()
    assert scene.log.index("stopped") < scene.log.index("close store")
    assert [error.kind for error in await asyncio.gather(*runs)] == ["cancelled"] * 2
    assert not scene.leftover_tasks

    async def start():
        agent.start("Go")

    for call in (agent.run("Go"), start(), unbegun.result(), agent.__aenter__()):
        assert (await failure(call)).kind == "closed"


async def test_a_tool_that_will_not_stop_does_not_keep_components_open():
    async def work() -> str:
        scene.note("working")
        await ignoring_cancellation(go)()

    go = asyncio.Event()
    scene = with_tool(Scene(), work)
    agent = await scene.build(close_timeout=0.3)
    run = asyncio.create_task(failure(agent.run("Go")))
    await scene.reached("working")
    error = await failure(agent.aclose())
    go.set()
    assert "timeout" in [each.kind for each in error.supplementary]
    assert "close store done" in scene.log
    assert (await run).kind == "cancelled"


# In the tests below a deadlock would last for close_timeout, far beyond the test's own limit.
@pytest.mark.timeout(20)
async def test_a_tool_can_close_its_own_agent():
    async def work() -> str:
        await agent.aclose()

    scene = with_tool(Scene(), work)
    agent = await scene.build(close_timeout=3600)
    assert (await failure(agent.run("Go"))).kind == "cancelled"
    await agent.aclose()
    assert scene.closes == ["store"]
    assert not scene.leftover_tasks


@pytest.mark.timeout(20)
async def test_a_tool_can_close_its_agent_while_it_is_being_cancelled():
    async def work() -> str:
        scene.note("working")
        try:
            await forever()
        finally:
            await agent.aclose()

    scene = with_tool(Scene(), work)
    agent = await scene.build(close_timeout=3600)
    async with agent.start("Go"):
        await scene.reached("working")
        await agent.aclose()
    assert scene.closes == ["store"]


@pytest.mark.timeout(20)
async def test_a_component_can_ask_for_the_close_that_is_closing_it():
    scene = Scene().add("store", "store").add("toolset", "t", close=lambda: agent.aclose())
    agent = await scene.build(close_timeout=3600)
    await agent.aclose()
    assert scene.closes == ["t", "store"]


@pytest.mark.timeout(20)
async def test_a_task_of_a_plugin_can_close_the_agent():
    async def watch():
        await go.wait()
        await agent.aclose()

    go = asyncio.Event()
    scene = Scene().add("store", "store").add("toolset", "t", background=watch)
    agent = await scene.build(close_timeout=3600)
    go.set()
    await scene.reached("close store done")
    await agent.aclose()
    assert not scene.leftover_tasks


async def test_an_exit_stack_can_own_the_agent():
    scene = Scene().add("store", "store")
    async with contextlib.AsyncExitStack() as stack:
        agent = await stack.enter_async_context(scene.build())
        assert (await agent.run("Hi")).output == "Hello."
    assert scene.closes == ["store"]
