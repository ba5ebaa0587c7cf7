"""A build gives a whole agent or one error, whatever its plugins do."""

import asyncio

import pydantic
import pytest

import agentkit
from agentkit import AgentError, FunctionToolset
from tests.support.components import KINDS, Scene, failure, forever, ignoring_cancellation, raising, spin

RAISED = [
    RuntimeError("private"),
    SystemExit("private"),
    GeneratorExit("private"),
    asyncio.CancelledError("private"),
    TimeoutError("private"),
    StopAsyncIteration("private"),
    ExceptionGroup("private", [ValueError("private"), OSError("private")]),
    BaseExceptionGroup("private", [SystemExit("private")]),
]
STEPS = [
    *((kind, "open", "open") for kind in KINDS),
    ("provider", "model", "model_selection"),
    ("toolset", "tools", "tool_listing"),
]


@pytest.mark.parametrize("raised", RAISED, ids=lambda error: type(error).__name__)
@pytest.mark.parametrize(("kind", "step", "phase"), STEPS)
async def test_whatever_a_plugin_raises_is_one_build_error(kind, step, phase, raised):
    scene = Scene().add(kind, "bad", **{step: raising(raised)})
    scene.builder.with_toolset(scene.closable("given"))
    error = await failure(scene.build())
    assert (error.kind, error.operation, error.phase) == ("integration", "build", phase)
    assert "bad" in error.component
    assert "private" not in str(error)
    assert sorted(scene.closes) == (["given"] if step == "open" else ["bad", "given"])
    assert not scene.leftover_tasks


async def test_a_validator_that_exits_is_a_build_error():
    class Exiting(agentkit.Settings):
        @pydantic.model_validator(mode="after")
        def leave(self):
            raise SystemExit(3)

    async def hook(settings: Exiting):
        yield FunctionToolset()

    scene = Scene().add_plugin("toolset", "bad", hook)
    scene.builder.with_store(scene.closable("given"))
    assert (await failure(scene.build())).operation == "build"
    assert scene.closes == ["given"]


async def test_a_keyboard_interrupt_passes_after_cleanup():
    scene = Scene().add("store", "store").add("toolset", "bad", tools=raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        await scene.build()
    assert scene.closes == ["bad", "store"]


async def test_a_plugin_that_yields_the_wrong_thing_is_broken_and_closed():
    async def hook():
        yield 42
        scene.note("close bad")

    scene = Scene().add_plugin("toolset", "bad", hook)
    assert (await failure(scene.build())).detail == "plugin_broken"
    assert scene.closes == ["bad"]


async def test_a_failure_does_not_wait_for_other_opens():
    async def fail():
        await scene.reached("open slow")
        raise AgentError("denied", "no entry")

    scene = Scene().add("store", "slow", open=forever).add("toolset", "bad", open=fail)
    error = await failure(scene.build(open_timeout=3600))
    assert (error.kind, error.supplementary) == ("denied", ())
    assert not scene.leftover_tasks


@pytest.mark.parametrize(("kind", "step", "phase"), STEPS)
async def test_a_hung_step_times_out_and_is_cleaned_up(kind, step, phase):
    scene = Scene().add(kind, "hung", **{step: forever})
    error = await failure(scene.build(open_timeout=0.1))
    assert (error.kind, error.operation, error.phase) == ("timeout", "build", phase)
    assert scene.closes == ([] if step == "open" else ["hung"])
    assert not scene.leftover_tasks


async def test_an_open_that_finishes_after_it_was_given_up_is_still_closed():
    go = asyncio.Event()
    scene = Scene().add("store", "late", open=ignoring_cancellation(go))
    error = await failure(scene.build(open_timeout=0.05, close_timeout=0.05))
    assert [(each.kind, each.phase) for each in error.supplementary] == [("timeout", "cleanup")]
    go.set()
    await asyncio.wait(scene.leftover_tasks)
    assert scene.closes == ["late"]


async def test_progress_restarts_the_open_clock():
    async def hook(host):
        for done in range(30):
            host.progress(done, 30, "download")
            await asyncio.sleep(0.02)
        yield FunctionToolset()

    async with Scene().add_plugin("toolset", "slow", hook).build(open_timeout=0.4) as agent:
        assert (await agent.run("Hi")).output == "Hello."


def crash_on(event):
    async def background():
        await event.wait()
        raise ConnectionError("private")

    return background


@pytest.mark.parametrize("kind", ["provider", "toolset", "runtime"])
async def test_a_component_that_dies_fails_later_runs_and_the_close(kind):
    crash = asyncio.Event()
    scene = Scene().add(kind, "frail", background=crash_on(crash)).add("store", "store")
    agent = await scene.build()
    crash.set()
    await spin()
    error = await failure(agent.run("Hi"))
    assert (error.kind, error.operation) == ("integration", "run")
    (reported,) = (await failure(agent.aclose())).supplementary
    assert (reported.kind, reported.phase) == ("integration", "cleanup")
    assert "frail" in reported.component
    assert "ConnectionError" in reported.reveal()
    assert "store" in scene.closes
    assert not scene.leftover_tasks


@pytest.mark.parametrize("kind", KINDS)
async def test_a_component_that_dies_during_the_build_fails_it(kind):
    async def list_slowly():
        crash.set()
        await spin()

    crash = asyncio.Event()
    scene = Scene().add(kind, "frail", background=crash_on(crash))
    if kind == "runtime":
        scene.add("provider", "slow", model=list_slowly)
    else:
        scene.add("toolset", "slow", tools=list_slowly)
    error = await failure(scene.build())
    assert (error.kind, error.operation, error.detail) == ("integration", "build", "component_died")
    assert not scene.leftover_tasks
