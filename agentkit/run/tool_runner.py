"""A run's tool calls: in parallel, within its limits, and each with exactly one result."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentkit.contracts.context import ToolContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message, ToolCall, ToolResult
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.tools import ApprovalPolicy, Tool
from agentkit.conversations.transcript import OUTCOME_UNKNOWN
from agentkit.hosting.tasks import must_pass, outcome, wait_for_all
from agentkit.run.middleware import around
from agentkit.run.tool_calls import (
    NOT_RUN,
    cut,
    detached,
    error_result,
    explain,
    result_message,
    returned,
    tool_context,
    tool_failure,
)

if TYPE_CHECKING:
    from agentkit.run.state import RunState

_Finished = tuple[ToolResult, AgentError | None]


class ToolRunner:
    """Answers the calls of one run."""

    def __init__(self, state: RunState, tools: Mapping[str, Tool]) -> None:
        self._state, self._tools = state, tools
        self._slots = asyncio.Semaphore(state.limits.parallel_tools)
        self._started: set[str] = set()
        self._answered: dict[str, Message] = {}

    async def answer(self, calls: Sequence[ToolCall]) -> None:
        """Save each call's result as it comes, and report them in the order of the calls."""
        self._state.budget.take_tool_calls(len(calls))
        tasks = [
            self._state.scope.spawn(f"tool {safe_name(call.name)}", self._answer, call) for call in calls
        ]
        for call, task in zip(calls, tasks, strict=True):
            await asyncio.wait([task])
            if call.id not in self._answered:  # A tool may cancel its own task, and still answer.
                outcome(task).unwrap()
            self._state.emit("message", message=self._answered.pop(call.id))
        await self._state.keeper.save()

    def last_word(self, call: ToolCall) -> ToolResult:
        """The result of a call whose run has ended around it."""
        return error_result(call, OUTCOME_UNKNOWN if call.id in self._started else NOT_RUN)

    async def _answer(self, call: ToolCall) -> None:
        state = self._state
        context = tool_context(state.run, call, state.run.run_id, state.feed)
        tool = self._tools.get(call.name)
        finished = self._refusal(call, tool) or await self._denial(call, self._tools[call.name], context)
        async with self._slots:
            state.scope.check_live()
            if state.feed.watched:
                state.emit("tool_started", call=detached(call))
            result, error = finished or await self._run(call, self._tools[call.name], context)
        result = cut(result, state.limits.tool_result_bytes)
        if state.feed.watched:
            state.emit("tool_finished", call=detached(call), result=result, error=error)
        # Also once the run has ended: the tool has had its effect, and this is the only word of it.
        self._answered[call.id] = state.add(result_message(result), report=False)
        await state.keeper.save()

    def _refusal(self, call: ToolCall, tool: Tool | None) -> _Finished | None:
        if tool is None:
            text = (
                f"Error: unknown tool {safe_name(call.name)}. Available: {', '.join(self._tools) or 'none'}."
            )
            # The name is the model's own text, so the error leaves it out.
            error = AgentError(
                "invalid_input",
                "the model called an unknown tool",
                operation="run",
                phase="tool",
                native=call.name,
            )
            return error_result(call, text), error
        if call.malformed is not None:
            error = tool_failure(
                call, "invalid_input", "its arguments are no JSON object", native=call.malformed
            )
            return error_result(
                call, "Error: invalid arguments: they are not a valid JSON object. Try again."
            ), error
        return None

    def _policy(self, tool: Tool) -> ApprovalPolicy | None:
        general = self._state.agent.approval
        return general if tool.approval is None or general == "deny" else tool.approval

    async def _denial(self, call: ToolCall, tool: Tool, context: ToolContext) -> _Finished | None:
        policy = self._policy(tool)
        verdict: Any = policy in (None, "allow") or policy
        if callable(policy):
            try:
                verdict = policy(detached(call), context)
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
            except BaseException as exc:
                if must_pass(exc):
                    raise
                return error_result(call, "Error: denied. The approval check failed."), explain(call, exc)[1]
        if verdict is True:
            return None
        if verdict == "ask":
            error = tool_failure(call, "approval_required", "needs approval")
            error.pending = (detached(call),)
            raise error
        return error_result(call, "Error: denied. This call is not allowed."), tool_failure(
            call, "denied", "was denied"
        )

    async def _run(self, call: ToolCall, tool: Tool, context: ToolContext) -> _Finished:
        self._state.keeper.note("started", call_id=call.id)
        await self._state.keeper.save()
        self._state.scope.check_live()
        self._started.add(call.id)

        async def invoke(asked: ToolCall) -> Any:
            if asked.name != call.name or (
                asked.arguments != call.arguments and self._policy(tool) not in (None, "allow")
            ):
                raise AgentError(
                    "denied", "a middleware changed the tool, or arguments that had been approved"
                )
            return await tool.call(asked.arguments, context)

        step = around(self._state.agent.middleware, "around_tool", invoke, context)
        try:
            if tool.timeout is None:
                return returned(call, await step(detached(call)))
            # In a task of its own, so that a tool which swallows its cancellation cannot hold the run.
            task = self._state.scope.spawn(f"tool {call.name}", step, detached(call))
            await wait_for_all([task], tool.timeout)
            if task.cancel():
                text = (
                    f"Error: timeout. The tool timed out after {tool.timeout:g} s, and may yet take effect."
                )
                return error_result(call, text), tool_failure(
                    call, "timeout", f"took over {tool.timeout:g} s"
                )
            return returned(call, outcome(task).unwrap())
        except BaseException as exc:
            # This task is the tool's own, so only the run's end makes a cancellation real.
            if must_pass(exc) and (self._state.scope.ended or not isinstance(exc, asyncio.CancelledError)):
                raise
            return explain(call, exc)
