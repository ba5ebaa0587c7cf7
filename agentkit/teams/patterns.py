"""A pattern is several calls at once. However it ends, none of its calls is left running."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from typing import Any

from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.messages import Prompt
from agentkit.hosting.tasks import see_through, spawn, wait_for_all
from agentkit.run.options import invalid_input
from agentkit.run.run import RunResult
from agentkit.teams.calls import Delivery
from agentkit.teams.policy import Party


async def parallel(calls: Sequence[Delivery]) -> list[RunResult[Any]]:
    told: dict[Delivery, AgentError] = {}
    failures = []
    async with _together(calls, told) as finished:
        waiting = {}
        for _ in calls:
            try:
                await (call := await finished.get()).result()
            except AgentError as error:
                if error.kind != "approval_required":
                    failures.append(error)
                    break
                waiting[call] = error
        told |= waiting
    if errors := [*failures, *(told[call] for call in calls if call in told)]:
        raise combine(errors)
    return [await call.result() for call in calls]


async def race(calls: Sequence[Delivery]) -> RunResult[Any]:
    told: dict[Delivery, AgentError] = {}
    async with _together(listed(calls), told) as finished:
        failures = {}
        for _ in calls:
            try:
                return await (call := await finished.get()).result()
            except AgentError as error:
                failures[call] = error
        told |= failures
    raise combine(told.values())


def listed(values: Any) -> list[Any]:
    if not (isinstance(values, list | tuple) and values):
        raise invalid_input("give a list of at least one member")
    return list(values)


def pairs(messages: Any) -> list[tuple[Party, Prompt]]:
    given: list[Any] = list(messages) if isinstance(messages, Iterable) else [None]
    if not all(isinstance(each, list | tuple) and len(each) == 2 for each in given):
        raise invalid_input("give a list of (member, prompt) pairs")
    return given


@contextlib.asynccontextmanager
async def _together(
    calls: Sequence[Delivery], told: Container[Delivery]
) -> AsyncIterator[asyncio.Queue[Delivery]]:
    """Yield a queue of the calls as they finish. Only those of which the caller is `told` may stay suspended."""

    async def end() -> None:
        await wait_for_all(tasks)
        withdrawals = [spawn("team call", call.withdraw) for call in calls if call not in told]
        patience = max((call.run.budget.limits.close_timeout for call in calls), default=0)
        await wait_for_all(withdrawals, patience)

    finished: asyncio.Queue[Delivery] = asyncio.Queue()
    tasks = {call.begin(): call for call in calls}
    for task in tasks:
        task.add_done_callback(lambda done: finished.put_nowait(tasks[done]))
    try:
        yield finished
    finally:
        for call in calls:
            call.stop()
        await see_through(spawn("team calls", end))
