"""Agents are built, run, steered, suspended, resumed, cancelled and closed while every plugin call may go wrong.

AGENTKIT_STORM_SECONDS=180 makes this folder's tests go on for about that long. AGENTKIT_STORM_SEED is the first
seed. A case repeats exactly, but for the few with threads in them.
"""

import asyncio
import collections
import gc
import logging
import os
import pickle
import threading
import time
import traceback

import pytest
from cryptography.hazmat.primitives import serialization

from agentkit import AgentBuilder, AgentError
from agentkit.audit import read_journal, verify
from tests.storm.caller import USER, Caller
from tests.storm.services import WIRES
from tests.storm.weather import LONG, OUTSIDE, PLACES, SECRET, Clock, Weather, naming, seeds
from tests.storm.world import Model, World
from tests.support.signing import KEY, PUBLIC

PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
).decode()
REASONS = {"cancelled": "cancelled", "timeout": "timeout", "approval_required": "suspended"}


def descriptors():
    return len(os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else 0


async def other_tasks(world):
    """Those that are left once all have had their time. Threads take real time."""
    end = time.perf_counter() + (10 if world.folder and world.weather.calm.is_set() else 0)
    while True:
        await asyncio.sleep(60)
        left = asyncio.all_tasks() - {asyncio.current_task()}
        if not left or time.perf_counter() >= end:
            return left


async def check_nothing_is_left(world, caller):
    weather = world.weather
    # A store that swallows the cancellation of its caller's own task holds that task.
    held = any(
        fault == "stubborn" and site.startswith(("store", "memory")) for site, fault in +weather.hanging
    )
    stuck = {task.get_name().split()[0] for task in caller.tasks if not task.done()}
    assert stuck <= ({"tidy", "resume"} if held else set()), +weather.hanging
    left = await other_tasks(world)
    assert not left or +weather.hanging or world.folder
    # Only a close, a write, and what swallows its cancellation may still be hanging.
    for site, fault in +weather.hanging:
        assert fault != "hang" or site.startswith(("close", "runtime leave")) or "append" in site, site
    weather.calm.set()
    assert not await other_tasks(world)
    assert world.closed == world.opened
    assert all(child.returncode is not None for child in world.children)


def check_errors(world, caller):
    for action, error in caller.errors:
        assert error.kind != "internal", error.reveal()
        assert action not in ("build", "close") or error.operation == action
        assert SECRET not in error.reveal()
        world.outlets += [str(error), repr(error), repr(error.args), repr(error.to_dict())]
        world.outlets += [repr(pickle.dumps(error)), *traceback.format_exception(error, chain=False)[-1:]]
        chained = error
        while chained := chained.__cause__ or chained.__context__:
            world.outlets.append(repr(chained))


async def check_events(world, caller):
    for run in caller.feeds:
        events = [event async for event in run]
        assert [event.seq for event in events] == list(range(len(events)))
        assert [event.type == "stopped" for event in events] == [False] * (len(events) - 1) + [True]
        world.outlets += [f"{event!r} {event.to_dict()}" for event in events]


async def check_conversations(world, caller):
    builder = AgentBuilder("a").with_model(Model(world, "calm")).with_store(world.store, owned=False)
    async with builder.build() as agent:
        for conversation, result in caller.results:
            if conversation and conversation not in caller.deleted:
                runs = await agent.conversations.runs(conversation, user=USER)
                assert ("completed", result.messages) in [(run.status, run.messages) for run in runs]
        for conversation in await agent.conversations.list(user=USER):
            ids = {"conversation": conversation, "user": USER}
            world.outlets += [repr(each.to_dict()) for each in await agent.conversations.read(**ids)]
            if (last := (await agent.conversations.runs(**ids))[-1]).status == "suspended":
                refusals = {call.id: False for call in last.pending}
                await agent.resume(decisions=refusals, limits={"tokens": None}, **ids)


async def check_the_next_prompt_is_taken(world, services, wire):
    """Sockets take real time, so this has a loop of its own."""
    async with services.serve(AgentBuilder("a"), wire).with_store(world.store, owned=False).build() as agent:
        for conversation in await agent.conversations.list(user=USER):
            await agent.run("Still there?", conversation=conversation, user=USER)
    assert not services.refused


async def check_journals(world, caller):
    told = {result.run_id: "completed" for _, result in caller.results}
    for _, error in caller.errors:
        if error.audit and error.kind != "audit":
            told[error.audit.run_id] = REASONS.get(error.kind, "error")
    for audit in [audit for agent in caller.agents for audit in agent.audits.entries]:
        try:
            journal = audit.path or await read_journal(world.journals, audit.run_id)
            records = verify(journal, public_key=PUBLIC, run_id=audit.run_id)
        except AgentError as error:
            assert error.detail in ("unfinished", "unreadable") and audit.run_id not in told
            assert world.weather.struck["journal"] or world.folder
            continue
        world.outlets.append(repr(records))
        types, reason = (
            collections.Counter(record["type"] for record in records),
            records[-1]["data"]["reason"],
        )
        assert types["model_requested"] == types["model_finished"]
        assert types["tool_requested"] == types["tool_finished"]
        assert reason == told.get(audit.run_id, reason)
        caller.seen["journal"] += 1


async def case(world, caller):
    asyncio.get_running_loop().set_exception_handler(lambda _, context: world.wrongs.append(repr(context)))
    try:
        await caller.play()
        await check_nothing_is_left(world, caller)
    finally:
        world.weather.calm.set()
    check_errors(world, caller)
    await check_events(world, caller)
    await check_journals(world, caller)
    await check_conversations(world, caller)
    assert set(world.ran.values()) <= {1}
    assert not world.wrongs


def weather_one(seed, tmp_path, caplog, services):
    """Play one case and check it. Return what happened in it, counted."""
    folder = tmp_path / str(seed) if seed % 25 == 24 else None
    threads, files, weather = set(threading.enumerate()), descriptors(), Weather(seed)
    world, clock = World(weather, PEM, folder), Clock(0.003 if folder else 0)
    caller = Caller(world)
    caplog.clear()
    with naming(seed, weather.story):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: clock.now)
            with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner:
                runner.run(case(world, caller))
        for thread in set(threading.enumerate()) - threads:
            thread.join(10)
            assert not thread.is_alive(), thread
        assert descriptors() <= files
        asyncio.run(check_the_next_prompt_is_taken(world, services, sorted(WIRES)[seed % len(WIRES)]))
        assert not [text for text in (*world.outlets, caplog.text) if SECRET in text or OUTSIDE in text]
    return caller.seen + collections.Counter({f"fault in {place}": n for place, n in weather.struck.items()})


@pytest.mark.timeout(120 + LONG)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_a_storm_of_faults_leaves_nothing_broken_leaked_or_running(tmp_path, caplog, capfd, services):
    caplog.set_level(logging.DEBUG, "agentkit")
    seen = sum(
        (weather_one(seed, tmp_path, caplog, services) for seed in seeds(150, 0.12)), collections.Counter()
    )
    gc.collect()
    out, err = capfd.readouterr()
    print(out, dict(seen))
    assert SECRET not in out + err
    reached = "build run steer resume close journal approval_required cancelled timeout conflict audit"
    assert {*reached.split(), *(f"fault in {place}" for place in PLACES)} <= set(seen)
