import asyncio

import pytest

from agentkit.teams import TeamBuilder
from tests.support.components import Scene, failure, forever, raising, spin
from tests.teams.crew import Stall, call, crew, endings, member, uses


def holding(scene, name, **steps):
    return member(name).with_toolset(scene.managed(name, **steps))


async def test_every_problem_is_reported_before_anything_opens_and_all_is_closed():
    scene = Scene()
    members = [member("a").with_toolset(scene.closable("x")), member("a").with_limits(turns=-1), "b"]
    error = await failure(crew(*members).with_store(scene.closable("s")).with_limits(dept=1).build())
    text = " ".join(each.message for each in (error, *error.supplementary))
    assert (error.kind, error.operation) == ("invalid_config", "build")
    assert all(word in text for word in ("two members", "turns", "AgentBuilder", "depth"))
    assert sorted(scene.closes) == ["s", "x"] and "tools x" not in scene.log
    assert (await failure(TeamBuilder().build())).kind == "invalid_config"


@pytest.mark.parametrize("fault", [OSError(), SystemExit(1)])
async def test_a_team_that_fails_to_build_closes_every_member(fault):
    scene = Scene()

    async def fail():
        await scene.reached("tools b done")
        raise fault

    builder = crew(
        holding(scene, "a", close=raising(OSError())), holding(scene, "b"), holding(scene, "c", tools=fail)
    )
    error = await failure(builder.build())
    assert (error.kind, error.operation, [each.phase for each in error.supplementary]) == (
        "integration",
        "build",
        ["cleanup"],
    )
    assert sorted(scene.closes) == ["a", "b", "c"] and not scene.leftover_tasks


async def test_a_cancelled_build_closes_every_member():
    scene = Scene()
    task = asyncio.create_task(crew(holding(scene, "a"), holding(scene, "b", tools=forever)).build())
    await scene.reached("tools b")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert sorted(scene.closes) == ["a", "b"] and not scene.leftover_tasks


async def test_closing_ends_calls_then_members_then_the_store_and_repeats_its_outcome(tmp_path):
    scene, stall = Scene(), Stall()
    builder = crew(member("a", stall), holding(scene, "b", close=raising(OSError())))
    team = await builder.with_store(scene.closable("s")).with_audit(directory=tmp_path / "j").build()
    sent = await team.send("a", "Hi.")
    await stall.entered()
    assert await failure(team.aclose()) is await failure(team.aclose())
    assert scene.closes == ["b", "s"] and endings(team) == [("a", "cancelled")] and not scene.leftover_tasks
    assert (await failure(sent)).kind == "cancelled"
    for attempt in (team.ask("a", "Hi."), team.parallel([]), team.chain(["x"], "Hi."), team.add(member("c"))):
        assert (await failure(attempt)).kind == "closed"


async def test_a_hung_store_is_given_up_at_the_teams_close_timeout():
    release = asyncio.Event()
    store = Scene().closable("s", close=release.wait)
    team = await crew(member("a")).with_store(store).with_limits(close_timeout=0.05).build()
    assert "0.05 s" in (await failure(team.aclose())).supplementary[0].message
    release.set()
    await spin()


async def test_a_members_tool_can_close_the_team():
    scene = Scene()

    async def shut() -> None:
        await team.aclose()

    async with crew(member("a", uses(call("shut")), tools=[shut]), holding(scene, "b")).build() as team:
        assert (await failure(team.ask("a", "Hi."))).kind == "cancelled"
    assert scene.closes == ["b"] and not scene.leftover_tasks


@pytest.mark.parametrize("step", ["open", "tools"])
async def test_closing_ends_a_member_that_is_being_added(step):
    scene = Scene()
    async with crew(member("a")).build() as team:
        adding = asyncio.create_task(team.add(holding(scene, "b", **{step: forever})))
        await scene.reached(f"{step} b")
    assert scene.closes == ["b"]
    assert (await failure(adding)).kind == "closed" and not scene.leftover_tasks
