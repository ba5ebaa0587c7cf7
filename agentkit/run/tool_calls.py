"""A tool call is a model's request to run a tool. Here each one is taken to its one result."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.errors import AgentError, EndRun, classify
from agentkit.contracts.jsonio import copy_json
from agentkit.contracts.messages import Message, ToolCall, ToolResult
from agentkit.contracts.plain import json_copy
from agentkit.contracts.tools import ApprovalPolicy, Tool, ToolContext
from agentkit.conversations.transcript import OUTCOME_UNKNOWN
from agentkit.hosting.tasks import Outcome, must_pass, outcome, wait_for_all
from agentkit.run.approvals import LARGEST_STATE, Approvals, Hold, Suspended
from agentkit.run.budget import Budget
from agentkit.run.middleware import around
from agentkit.run.nested import NestedCalls
from agentkit.run.options import AgentParts
from agentkit.run.record import Record
from agentkit.run.scope import Scope
from agentkit.run.steering import Steering
from agentkit.run.tool_results import (
    NOT_RUN,
    Finished,
    cut,
    denied,
    detached,
    error_result,
    explain,
    needed_input,
    refusal,
    rereadable,
    returned,
    timed_out,
    tool_context,
)
from agentkit.tools.schemas import checked_arguments


class ToolCalls:
    """One run's tool calls. They run in parallel, within the run's limits and policies."""

    def __init__(
        self,
        agent: AgentParts,
        record: Record,
        scope: Scope,
        budget: Budget,
        steering: Steering,
        approvals: Approvals,
        fatal_limits: Sequence[str],
    ) -> None:
        self._agent, self._record, self._scope, self._budget = agent, record, scope, budget
        self._steering, self._approvals, self._fatal_limits = steering, approvals, fatal_limits
        self.tools: Mapping[str, Tool] = {}
        self._offered: Mapping[str, Tool] = {}
        self._listed: Sequence[Tool] = ()
        self._slots = asyncio.Semaphore(budget.limits.parallel_tools)
        self._answered: dict[str, Message | None] = {}

    async def answer(self, calls: Sequence[ToolCall]) -> None:
        """Save each call's result as it comes, and report them in the order of the calls."""
        self._budget.take_tool_calls(len(calls))
        self._offered = self._record.offer.among(self.tools)
        self._listed = tuple(self._offered.values())
        # Each call counts for the clock in place of this task, and the last to finish hands it back.
        unfinished = {call.id for call in calls}
        self._scope.clock.count(len(unfinished) - 1)
        ends: list[asyncio.Future[Outcome]] = []
        for call in calls:
            ends.append(asyncio.get_running_loop().create_future())
            self._scope.spawn(self._label(call), self._answer, call, unfinished, told=ends[-1])
        for call, end in zip(calls, ends, strict=True):
            ended = await end
            if call.id not in self._answered:  # A tool may cancel its own task, and still answer.
                ended.unwrap()
            if message := self._answered.pop(call.id):
                self._record.feed.add("message", {"message": message})
        await self._record.saving.save()
        if not self._approvals.pending:
            self._record.turn_ended()
        else:
            order = {call.id: place for place, call in enumerate(calls)}
            self._approvals.pending.sort(key=lambda call: order.get(call.id, len(order)))
            raise self._approvals.suspension()

    def report_the_rest(self) -> None:
        """Report the results that still waited for an earlier call's when the run ended. They are stored too."""
        if left := set(map(id, self._answered.values())):
            for message in self._record.messages:
                if id(message) in left:
                    self._record.feed.add("message", {"message": message})

    async def approve_foreign(self, call: ToolCall) -> RespondToApproval:
        """Decide on a call of a runtime's own tool."""
        try:
            context = self._context(call, None)
            return await self._approvals.decide(call, self._agent.approval or "ask", context)
        except Suspended:
            hint = "This runtime cannot be suspended. Use start() and RespondToApproval, or give an approval policy."
            self._scope.end(error=self._approvals.suspension(hint))
            raise asyncio.CancelledError from None
        except Exception as exc:
            self._scope.check_live()
            explain(call, exc)
            return RespondToApproval(call.id, False, "The approval check failed.")
        finally:  # A runtime may ask again under the same id, for something else.
            self._approvals.forget(call.id)

    def last_word(self, call: ToolCall) -> ToolResult:
        """The result of a call whose run has ended around it."""
        return error_result(call, OUTCOME_UNKNOWN if call.id in self._record.started else NOT_RUN)

    def _context(self, call: ToolCall, tool: Tool | None, **more: Any) -> ToolContext:
        record = self._record
        return tool_context(
            record.run, call, record.origin, record.feed, tool=tool, tools=self._listed, **more
        )

    def _label(self, call: ToolCall) -> str:
        """A name that no tool has is the model's own text."""
        return f"tool {call.name}" if call.name in self.tools else "an unknown tool"

    async def _answer(self, call: ToolCall, unfinished: set[str]) -> None:
        try:
            result = (await self._finish(call, ())).result
            # Also once the run has ended: the tool has had its effect, and this is the only word of it.
            self._answered[call.id] = self._record.add_result(result)
            await self._record.saving.save()
        except Suspended:
            self._answered[call.id] = None
        finally:
            unfinished.discard(call.id)
            self._scope.clock.count(-1 if unfinished else 0)

    async def _finish(self, call: ToolCall, callers: tuple[str, ...]) -> Finished:
        """This is the one path of every call. `callers` are the calls that it is within, the model's own first."""
        finished = await self._outcome(call, callers)
        result = cut(finished.result, self._budget.limits.tool_result_bytes)
        if self._record.feed.watched:
            self._record.feed.add(
                "tool_finished", {"call": detached(call), "result": result, "error": finished.error}
            )
        return finished if callers or result is finished.result else Finished(result)

    async def _outcome(self, call: ToolCall, callers: tuple[str, ...]) -> Finished:
        record, approvals = self._record, self._approvals
        tools = self._offered if callers or call.name in record.offer.refused else self.tools
        parked = call.id in record.detours and record.detours[call.id].parked
        finished = refusal(call, tools, cut_off=call.id in record.started and not parked)
        if not finished and self._is_guarded(call, tools[call.name]):
            finished = await self._denial(call, tools[call.name], callers)
        shown, decision = False, None
        while True:
            if not finished and call.id in record.detours and (wait := record.detours[call.id].wait):
                [decision] = await approvals.ask([approvals.asked[wait]], None, callers)
                finished = None if decision.approve else denied(call, decision.note)
            if not callers:  # A nested call shares its caller's slot.
                await (self._queue_for_slot() if self._slots.locked() else self._slots.acquire())
            try:
                await self._steering.hold()
                if record.feed.watched and not shown:
                    record.feed.add("tool_started", {"call": detached(call)})
                if finished:
                    return finished
                await record.tool_started(call.id)
                if finished := await self._execute(call, tools[call.name], callers, decision):
                    return finished
                shown = True
            finally:
                if not callers:
                    self._slots.release()

    async def _queue_for_slot(self) -> None:
        with self._scope.clock.idle():
            await self._slots.acquire()

    def _policy(self, tool: Tool) -> ApprovalPolicy | None:
        general = self._agent.approval
        return general if tool.approval is None or general == "deny" else tool.approval

    def _is_guarded(self, call: ToolCall, tool: Tool) -> bool:
        """Whether a policy or a person has a say in this call."""
        return self._policy(tool) not in (None, "allow") or self._approvals.was_asked(call.id)

    async def _denial(self, call: ToolCall, tool: Tool, callers: tuple[str, ...]) -> Finished | None:
        """The result of a guarded call that may not run. It is judged by the arguments that the tool will get."""
        if (policy := self._policy(tool)) != "deny":
            try:
                call = replace(call, arguments=checked_arguments(tool, copy_json(call.arguments)))
            except Exception as exc:
                return explain(call, exc)
        try:
            context = self._context(call, tool, nested=bool(callers))
            decision = await self._approvals.decide(call, policy, context, callers)
        except BaseException as exc:
            if must_pass(exc) or isinstance(exc, Suspended) or self._scope.ended:
                raise
            told = error_result(call, "Error: denied. The approval check failed.")
            return Finished(told, explain(call, exc).error)
        return None if decision.approve else denied(call, decision.note)

    async def _execute(
        self, call: ToolCall, tool: Tool, callers: tuple[str, ...], decision: RespondToApproval | None
    ) -> Finished | None:
        """Run the tool once. None means that it has asked something, and must run again with the answer."""
        record, scope, chain = self._record, self._scope, (*callers, call.id)
        nested = NestedCalls(chain, self._finish, record, scope, self._budget, repeatable=tool.repeatable)
        saved = copy_json(record.detours[call.id].saved) if call.id in record.detours else None
        context = self._context(
            call, tool, nested=bool(callers), decision=decision, saved=saved, _call=nested.call
        )
        need, self._approvals.callers[call.id] = None, callers
        try:
            if self._agent.middleware or self._agent.auditor or tool.timeout or callers:
                finished = await self._run_wrapped(call, tool, context)
            else:
                finished = returned(call, await tool.call(copy_json(call.arguments), context))
        except BaseException as exc:
            if fatal := self._fatal(exc):
                scope.end(error=classify(fatal, operation="run", phase=fatal.phase or "tool"))
                raise asyncio.CancelledError from None
            # This task is the tool's own, so only the run's end, or a calling tool, makes a cancellation real.
            stray = isinstance(exc, asyncio.CancelledError) and not scope.ended and not callers
            if isinstance(exc, Suspended) or (must_pass(exc) and not stray):
                raise
            if not (need := needed_input(exc)):
                finished = explain(call, exc)
        finally:
            self._approvals.callers.pop(call.id, None)
            await nested.close(let_finish=need is not None)
        try:
            if need and need in nested.raised:
                record.park(call.id, saved=json_copy(need.state, "NeedsInput", LARGEST_STATE))
                raise Suspended
            if need:
                self._approvals.put(call, need, chain[0])
        except (AgentError, TypeError, ValueError) as exc:
            need, finished = None, explain(call, exc)
        if nested.raised:  # The tool has gone on without them.
            self._approvals.withdraw(call.id)
        return None if need else finished

    async def _run_wrapped(self, call: ToolCall, tool: Tool, context: ToolContext) -> Finished:
        """Run a tool within its timeout, the middleware and its journal's records, in that order."""
        middleware = self._agent.middleware
        recorded: list[Finished] = []

        def for_journal(value: Any) -> ToolResult:
            recorded.append(returned(call, value))
            return recorded[-1].result

        def finished(value: Any) -> Finished:
            return recorded[0] if recorded and not middleware else returned(call, value)

        async def invoke(asked: ToolCall) -> Any:
            if asked.name != call.name or (
                asked.arguments != call.arguments and self._is_guarded(call, tool)
            ):
                raise AgentError(
                    "denied", "a middleware changed the tool, or arguments that had been approved"
                )
            run = functools.partial(tool.call, asked.arguments, context)
            if context.nested:  # The caller gets the value after it has been read for the result.
                return await self._record.journal_tool(
                    asked, lambda: rereadable(run()), for_journal, shared=False
                )
            return await self._record.journal_tool(asked, run, for_journal, shared=bool(middleware))

        step = around(middleware, "around_tool", invoke, context)
        if tool.timeout is None:
            return finished(await step(detached(call)))
        # In a task of its own, so that a tool which swallows its cancellation cannot hold the run.
        hold, due = self._approvals.holds.setdefault(call.id, Hold()), time.monotonic() + tool.timeout
        task = self._scope.spawn(f"tool {call.name}", step, detached(call))
        try:
            while not task.done() and (left := due + hold.seconds() - time.monotonic()) > 0:
                await wait_for_all([task], max(left, 0.1) if hold.waits else left)
        finally:
            del self._approvals.holds[call.id]
            late = not self._scope.ended and task.cancel()
        return timed_out(call, tool.timeout) if late else finished(outcome(task).unwrap())

    def _fatal(self, exc: BaseException) -> AgentError | None:
        """The error with which a tool's exception ends the run, if it does."""
        if isinstance(exc, AgentError) and exc.kind == "limit" and exc.detail in self._fatal_limits:
            return exc
        return exc.error if isinstance(exc, EndRun) else None
