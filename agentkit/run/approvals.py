"""Whether a tool call may run: by a policy, or by a person's decision."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.context import ToolContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.events import ApprovalRequested
from agentkit.contracts.messages import ToolCall
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.tools import ApprovalPolicy
from agentkit.run.tool_calls import detached

if TYPE_CHECKING:
    from agentkit.run.state import RunState


Upstream = Callable[[Sequence[ToolCall]], Awaitable[list[RespondToApproval]]]


class Suspended(Exception):
    """A call cannot go on in this run. Its run suspends once the other calls have finished."""


class Approvals:
    """`pending` are the calls that the run will be suspended for, and `open` the ids that take a decision."""

    def __init__(self, state: RunState, *, wait: bool) -> None:
        self.pending: list[ToolCall] = []
        self.decided: dict[str, RespondToApproval] = {}
        self.open: set[str] = set()
        self.asked: set[str] = set()
        self.upstream: Upstream | None = None
        """Whom a delegated run asks, in place of its own caller."""
        self._state, self._wait = state, wait
        self._news = asyncio.Event()

    async def decide(
        self, call: ToolCall, policy: ApprovalPolicy | None, context: ToolContext
    ) -> RespondToApproval:
        """Only True approves, and no policy overrules a person's refusal. What a policy raises is raised."""
        if (known := self.decided.get(call.id)) and not known.approve:
            return known
        verdict: Any = policy in (None, "allow") or policy
        if callable(policy):
            verdict = policy(detached(call), context)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        # A question stands, though the policy of whoever resumes the run would not have asked it.
        if (isinstance(verdict, str) and verdict == "ask") or (verdict is True and call.id in self.asked):
            return (await self.ask([call]))[0]
        return RespondToApproval(call.id, verdict is True)

    async def ask(self, calls: Sequence[ToolCall], within: str | None = None) -> list[RespondToApproval]:
        """Return a decision on each call, or raise `Suspended`. They may be another run's, made `within` a call."""
        state = self._state
        state.scope.check_live()  # Nobody would answer.
        undecided = [call for call in calls if call.id not in self.decided]
        if undecided and self.upstream:
            await self._ask_upstream(self.upstream, undecided, within)
        elif undecided:
            for call in undecided:
                state.keeper.note("asked", call=call, within=within)
                # Before the save: from then on, `conversations.pending()` can show the call.
                (self.open.add if self._wait else self.open.discard)(call.id)
            await state.keeper.save()
            if state.trail:  # The wait may be long.
                state.trail.save_soon()
            undecided = [call for call in undecided if call.id not in self.decided]
            for call in undecided:
                state.feed.add(ApprovalRequested, {"call": detached(call)})
            if undecided and not self._wait:
                self.pending += undecided
                raise Suspended
        try:
            while any(call.id not in self.decided for call in calls):
                with state.scope.clock.idle():
                    await self._news.wait()
        finally:
            self.open.difference_update(call.id for call in calls)
        return [self.decided[call.id] for call in calls]

    async def _ask_upstream(self, upstream: Upstream, calls: Sequence[ToolCall], within: str | None) -> None:
        state = self._state
        for call in calls:
            state.keeper.note("asked", call=call, within=within)
        try:
            with state.scope.clock.idle():
                decisions = await upstream(calls)
        except Suspended:
            self.pending += calls
            raise
        for decision in decisions:
            self.open.add(decision.call_id)
            self.respond(decision)
            state.note_command(decision)

    def respond(self, decision: RespondToApproval) -> None:
        if decision.call_id not in self.open:
            raise not_awaited("intervene")
        self.open.remove(decision.call_id)
        self.decided[decision.call_id] = decision
        self._state.keeper.note("decided", **stored_form(decision))
        self._state.keeper.save_soon()
        self._news.set()
        self._news = asyncio.Event()

    def suspension(
        self, hint: str = "Decide on error.pending, and pass the decisions to resume()."
    ) -> AgentError:
        names = ", ".join(dict.fromkeys(safe_name(call.name) for call in self.pending))
        error = AgentError(
            "approval_required", f"approval is needed for {names}", operation="run", phase="tool", hint=hint
        )
        error.pending = tuple(map(detached, self.pending))
        return error


def stored_form(decision: RespondToApproval) -> dict[str, Any]:
    return {
        "call_id": decision.call_id,
        "approve": decision.approve,
        "note": decision.note,
        "by": decision.issued_by,
    }


def not_awaited(operation: str) -> AgentError:
    message = "no call of that id awaits approval: it is unknown, or has been decided"
    return AgentError(
        "conflict", message, operation=operation, hint="conversations.pending() lists those that do."
    )
