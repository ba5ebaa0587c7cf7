"""Who owns a component, and the order in which components open and close."""

import asyncio
import itertools

import pytest

from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel
from tests.support.components import KINDS, Scene, failure, raising, spin

BREAKAGES = {
    "limits": lambda scene: scene.builder.with_limits(turns=-1),
    "discovery": lambda scene: scene.builder.with_toolset("not-installed"),
    "open": lambda scene: scene.add("toolset", "bad", open=raising(OSError())),
    "model": lambda scene: scene.add("provider", "bad", model=raising(OSError())),
    "tools": lambda scene: scene.add("toolset", "bad", tools=raising(OSError())),
    "selection": lambda scene: scene.builder.with_tool_selection(["absent"]),
}


@pytest.mark.parametrize("make", [Scene.closable, Scene.managed])
@pytest.mark.parametrize("breakage", BREAKAGES)
async def test_each_given_object_is_closed_once_after_any_failure(breakage, make):
    scene = Scene()
    scene.builder.with_model(make(scene, "model"), fallback=make(scene, "fallback"))
    for kind in KINDS:
        getattr(scene.builder, f"with_{kind}")(make(scene, kind))
    BREAKAGES[breakage](scene)
    await failure(scene.builder.build())
    assert sorted(name for name in scene.closes if name != "bad") == sorted([*KINDS, "model", "fallback"])
    assert not scene.leftover_tasks


@pytest.mark.parametrize("make", [Scene.closable, Scene.managed])
async def test_replaced_and_unselected_objects_are_closed_but_never_opened(make):
    scene = Scene()
    scene.builder.with_model(make(scene, "a")).with_model(scene.closable("chosen"), make(scene, "b"))
    scene.builder.with_store(make(scene, "c")).with_store(scene.closable("store"))
    scene.builder.with_toolset("t", use=make(scene, "d")).with_toolset("t", use=scene.closable("tools"))
    scene.builder.with_provider(make(scene, "e"))
    async with scene.build():
        pass
    assert sorted(scene.closes) == sorted([*"abcde", "chosen", "store", "tools"])
    assert not [entry for entry in scene.log if entry.startswith("open")]


async def test_an_object_serves_one_build():
    scene = Scene()
    scene.builder.with_store(scene.closable("store"))
    async with scene.build():
        error = await failure(scene.builder.copy().with_memory(scene.closable("new")).build())
        assert error.kind == "invalid_config"
        assert "owned=False" in error.hint
        assert scene.closes == ["new"]
    assert (await failure(scene.build())).kind == "invalid_config"
    assert scene.closes == ["new", "store"]


async def test_lent_objects_and_plugins_serve_many_builds():
    scene = Scene().add("toolset", "plugin")
    scene.builder.with_store(scene.managed("lent"), owned=False)
    scene.builder.with_model(scene.managed("lent"), owned=False)
    for _ in range(2):
        async with scene.build() as agent:
            await agent.run("Hi")
    assert scene.closes == ["plugin", "plugin"]
    assert "open lent" not in scene.log


@pytest.mark.parametrize("owned", [(True, True), (True, False), (False, True)])
async def test_an_object_in_two_roles_is_opened_and_closed_once(owned):
    scene = Scene().add("memory", "memory")
    both = scene.managed("both")
    async with scene.builder.with_store(both, owned=owned[0]).with_toolset(both, owned=owned[1]).build():
        pass
    assert scene.log.count("open both") == 1
    assert scene.closes == ["memory", "both"]


async def test_an_object_whose_attributes_raise_does_not_orphan_the_others():
    class Proxy:
        def __getattr__(self, name):
            raise KeyError(name)

    scene = Scene()
    await failure(AgentBuilder().with_model(Proxy()).with_store(scene.closable("store")).build())
    assert scene.closes == ["store"]


PARTS = [("toolset", "first"), ("provider", "p"), ("memory", "m"), ("toolset", "second"), ("store", "s")]


@pytest.mark.parametrize("finishing", list(itertools.permutations(name for _, name in PARTS))[::17])
async def test_components_open_together_and_close_in_a_fixed_order(finishing):
    scene, gates = Scene(), {name: asyncio.Event() for name in finishing}
    for kind, name in PARTS:
        scene.add(kind, name, open=gates[name].wait, close=spin)
    building = asyncio.create_task(scene.build())
    for name in finishing:
        await scene.reached(f"open {name}")
    for name in finishing:
        gates[name].set()
        await scene.reached(f"open {name} done")
    agent = await building
    scene.log.clear()
    await agent.aclose()
    order = ["second", "first", "m", "s", "p"]
    assert scene.log == [entry for name in order for entry in (f"close {name}", f"close {name} done")]


async def test_a_component_closes_in_the_task_that_opened_it():
    async def record():
        tasks.append(asyncio.current_task())

    tasks = []
    agent = await asyncio.create_task(Scene().add("store", "store", open=record, close=record).build())
    await asyncio.create_task(agent.aclose())
    assert tasks == [tasks[0]] * 2


async def test_two_objects_for_one_component_are_refused_and_both_closed():
    closed = []

    class Tools:
        async def tools(self, run):
            return []

        async def aclose(self):
            closed.append(self)

    builder = AgentBuilder().with_model(ScriptedModel()).with_toolset(one := Tools(), use=(other := Tools()))
    assert "give one" in (await failure(builder.build())).message
    assert sorted(closed, key=id) == sorted([one, other], key=id)
