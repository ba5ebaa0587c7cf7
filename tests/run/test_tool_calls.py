import asyncio
import itertools
import logging
import threading

import pytest

from agentkit import AgentBuilder, AgentError, Cancel, FunctionToolset, ToolCall, ToolError, tool
from agentkit.testing import ScriptedModel

call = ScriptedModel.call


async def answer(calls, *tools, builder=None):
    """Return the results that the model got, and the `tool_finished` events."""
    model = ScriptedModel(tuple(calls), "done")
    builder = (builder or AgentBuilder("a")).with_model(model).with_tools(*tools)
    async with builder.build() as agent, agent.start("go") as run:
        events = [event async for event in run]
        assert (await run.result()).output == "done"
    _, asked, *answers = model.requests[1].messages
    results = [part for message in answers for part in message.parts]
    ids = [each.id for each in asked.tool_calls]
    assert [result.call_id for result in results] == ids and len(set(ids)) == len(calls)
    for kind in ("tool_started", "tool_finished"):
        assert sorted(event.call.id for event in events if event.type == kind) == sorted(ids)
    return results, [event for event in events if event.type == "tool_finished"]


async def test_every_call_gets_one_result_and_the_run_goes_on():
    ran = []

    def double(n: int):
        ran.append(n)
        return n * 2

    @tool(approval="deny")
    def erase():
        ran.append("erase")

    @tool(timeout=0.01)
    async def hang():
        await asyncio.Event().wait()

    def refuse():
        raise ToolError("No such order.")

    cases = [
        (call("double", n="many"), "n: Input should be a valid integer"),
        (call("double"), "n: Field required"),
        (call("double", n=1, m=2), "m: Extra inputs"),
        (ToolCall("same", "double", '{"n": 1'), "not a valid JSON object"),
        (ToolCall("same", "double", "[1]"), "not a valid JSON object"),
        (call("triple"), "unknown tool triple"),
        (call("erase"), "denied"),
        (call("hang"), "timed out"),
        (call("refuse"), "No such order."),
    ]
    calls = [each for each, _ in cases] + [call("double", n=4)]
    (*failures, good), _ = await answer(calls, double, erase, hang, refuse)
    for result, (_, words) in zip(failures, cases, strict=True):
        assert result.is_error and words in result.content
    assert (good.content, good.is_error, ran) == ("8", False, [4])


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [ValueError, TimeoutError, SystemExit, asyncio.CancelledError])
async def test_an_exception_shows_the_model_its_type_and_the_log_its_place(kind, is_async, timeout, caplog):
    def fail():
        raise kind("private words")

    async def fail_async():
        fail()

    failing = tool(name="fail", timeout=timeout)(fail_async if is_async else fail)
    [result], [event] = await answer([call("fail")], failing)
    assert result.is_error and kind.__name__ in result.content
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert f"{kind.__name__} (test_tool_calls.py, line {fail.__code__.co_firstlineno + 1})" in caplog.text
    assert "private words" not in f"{result} {caplog.text} {event.error} {event.to_dict()}"
    assert "private words" in event.error.reveal()


async def test_a_tool_error_from_a_task_group_reaches_the_model():
    async def part():
        raise ToolError("No such order.")

    async def gather():
        async with asyncio.TaskGroup() as group:
            group.create_task(part())

    [result], _ = await answer([call("gather")], gather)
    assert result.content == "No such order."


async def test_a_tool_that_cancels_its_own_task_does_not_end_the_run():
    async def give_up(wait: bool):
        asyncio.current_task().cancel()
        if wait:
            await asyncio.Event().wait()

    results, _ = await answer([call("give_up", wait=True), call("give_up", wait=False)], give_up)
    assert [result.is_error for result in results] == [True, False]


async def test_a_hung_sync_tool_times_out():
    release = threading.Event()
    try:
        _, [event] = await answer([call("hang")], tool(name="hang", timeout=0.01)(lambda: release.wait()))
    finally:
        release.set()
    assert event.error.kind == "timeout"


async def test_calls_run_together_and_results_keep_their_order():
    meeting = threading.Barrier(2, timeout=30)
    last_ran = asyncio.Event()

    async def first():
        await last_ran.wait()
        return "first"

    def meet():
        meeting.wait()
        return "met"

    async def last():
        last_ran.set()
        return "last"

    results, _ = await answer([*map(call, ["first", "meet", "meet", "last"])], first, meet, last)
    assert [result.content for result in results] == ["first", "met", "met", "last"]


async def test_parallel_tools_caps_the_calls_at_work():
    active = []

    async def work():
        active.append(1)
        await asyncio.sleep(0)
        count = len(active)
        active.pop()
        return count

    results, _ = await answer(
        [call("work")] * 6, work, builder=AgentBuilder("a").with_limits(parallel_tools=2)
    )
    assert max(result.content for result in results) == "2"


@pytest.mark.parametrize(
    ("own", "of_toolset", "of_agent", "runs"),
    [
        ("allow", "deny", "allow", True),
        (None, "deny", "allow", False),
        ("allow", "allow", "deny", False),
        (None, None, lambda call, ctx: True, True),
        (None, None, lambda call, ctx: "yes", False),
        (None, None, lambda call, ctx: 1 / 0, False),
    ],
)
async def test_the_nearest_policy_decides_and_only_true_approves(own, of_toolset, of_agent, runs):
    ran = []
    toolset = FunctionToolset(tool(name="act", approval=own)(lambda: ran.append(1)))
    builder = AgentBuilder("a").with_toolset(toolset, approval=of_toolset).with_approval(of_agent)
    [result], _ = await answer([call("act")], builder=builder)
    assert (bool(ran), result.is_error) == (runs, not runs)


async def test_a_run_that_is_ended_still_answers_each_call():
    reached = asyncio.Event()

    async def step(hang: bool):
        if hang:
            reached.set()
            await asyncio.Event().wait()
        return "fine"

    model = ScriptedModel(tuple(call("step", hang=hang) for hang in (False, True, False)))
    async with (
        AgentBuilder("a").with_model(model).with_tools(step).with_limits(parallel_tools=1).build() as agent
    ):
        async with agent.start("go") as run:
            await reached.wait()
        with pytest.raises(AgentError) as caught:
            await run.result()
    done, interrupted, waiting = (message.text for message in caught.value.partial[2:])
    assert done == "fine" and "outcome unknown" in interrupted and "not run" in waiting


async def test_a_cancelled_run_reports_the_results_that_waited_for_an_earlier_call():
    async def hang():
        await asyncio.Event().wait()

    async def quick():
        return "ready"

    model = ScriptedModel((call("hang"), call("quick")))
    builder = AgentBuilder("a").with_model(model).with_tools(hang, quick)
    async with builder.build() as agent, agent.start("go", conversation="c") as run:
        shown = []
        async for event in run:
            if event.type == "tool_finished":
                await run.intervene(Cancel())
            shown += [event.message] if event.type == "message" else []
        assert shown[-1].text == "ready"
        assert shown == list(await agent.conversations.read("c"))


async def test_a_call_whose_task_is_cancelled_before_it_begins_holds_up_nothing():
    async def stop_the_other():
        for task in asyncio.all_tasks():
            if task.get_name().endswith("tool other"):
                task.cancel()

    async def other():
        raise AssertionError

    model = ScriptedModel((call("stop_the_other"), call("other")), "done")
    async with AgentBuilder("a").with_model(model).with_tools(stop_the_other, other).build() as agent:
        with pytest.raises(AgentError) as raised:
            await agent.run("go", limits={"timeout": 5})
    assert raised.value.kind == "integration"


@pytest.mark.parametrize("finishing", list(itertools.permutations(range(4))))
async def test_results_keep_the_order_of_their_calls(finishing):
    async def wait(turns: int):
        for _ in range(turns):
            await asyncio.sleep(0)

    await answer([call("wait", turns=turns) for turns in finishing], wait)
