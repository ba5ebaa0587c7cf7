"""Delegation and handoff, as tools. A member is offered only those whom the policy lets it reach."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.context import RunContext, ToolContext
from agentkit.contracts.errors import AgentError, EndRun, ToolError
from agentkit.contracts.messages import ToolCall
from agentkit.contracts.tools import Tool
from agentkit.conversations.transcript import OUTCOME_UNKNOWN
from agentkit.run.approvals import Suspended
from agentkit.teams.calls import Envelope, TeamRun, current_call
from agentkit.teams.config import Role
from agentkit.teams.handoffs import Thread, farewell
from agentkit.teams.members import Member, Registry
from agentkit.teams.policy import Kind
from agentkit.teams.tree import CAPS

_TASK = {
    "type": "string",
    "pattern": r"\S",
    "description": "All that it needs to know: it sees nothing else.",
}
_FORMS: dict[Kind, tuple[str, dict[str, Any]]] = {
    "delegate": (
        "Give {} a task, and get its answer.",
        {"type": "object", "properties": {"task": _TASK}, "required": ["task"]},
    ),
    "handoff": (
        "Hand the conversation over to {}, who will answer in your place.",
        {"type": "object", "properties": {}},
    ),
}


class TeamTools:
    """One member's toolset."""

    def __init__(self, name: str, role: Role, registry: Registry) -> None:
        self._name, self._role, self._registry = name, role, registry
        self._made: dict[tuple[Kind, str], Tool] = {}

    async def tools(self, run: RunContext | None) -> Sequence[Tool]:
        registry, call = self._registry, current_call.get()
        offers = [
            (kind, name)
            for kind in _FORMS
            for name in registry.current or registry.declared
            if self._wants(kind, name)
        ]
        if run is None:  # At build, nobody has an identity yet.
            return [self._tool(kind, name, "") for kind, name in offers]
        return [
            self._tool(kind, name, registry.current[name].role.description)
            for kind, name in offers
            if call
            and not registry.policy.refusal(call._member.identity, registry.current[name].identity, kind)
        ]

    def _wants(self, kind: Kind, name: str) -> bool:
        names = getattr(self._role, kind)
        return name != self._name and (names if isinstance(names, bool) else name in names)

    def _tool(self, kind: Kind, name: str, about: str) -> Tool:
        words, schema = _FORMS[kind]
        description = f"{words.format(name)} {about}".strip()
        tool = self._made.get((kind, name))
        if tool is None or tool.description != description:
            call = functools.partial(_use, kind, name)
            tool = Tool(
                name=f"{kind}_to_{name}",
                description=description,
                parameters=schema,
                call=call,
                repeatable=True,
            )
        self._made[kind, name] = tool
        return tool


async def _use(kind: Kind, name: str, arguments: dict[str, Any], context: ToolContext) -> Any:
    caller = current_call.get()
    assert caller
    try:
        member = caller._office.registry.authorise(caller._member.identity, name, kind)
        return (
            _hand_off(caller, member)
            if kind == "handoff"
            else await _delegate(caller, member, arguments["task"], context)
        )
    except AgentError as error:
        if error.kind == "audit" or (error.kind == "limit" and error.detail in CAPS):
            raise EndRun(error) from None
        raise ToolError(f"Error: {name} gave no answer ({error.detail or error.kind}).") from None


def _hand_off(caller: TeamRun, member: Member) -> str:
    if caller._handed_to:
        raise ToolError("Error: the conversation is being handed to another already.")
    caller._tree.take("handoffs")
    caller._hold(member)
    caller._handed_to = member
    caller._run._state.farewell = farewell(member.identity.name)
    return "Accepted."


async def _delegate(caller: TeamRun, member: Member, task: str, context: ToolContext) -> Any:
    """The member's run is stored under the call's idempotency key, so a resumed caller resumes it too."""
    state, tree, parts = caller._run._state, caller._tree, member.agent._parts
    tree.check("depth", len(caller._above) + 1)
    tree.take("fan_out")
    stored = context.conversation is not None
    thread = Thread(
        member, f"{parts.name}/delegated", context.idempotency_key, stored, context.tenant, context.user
    )
    earlier = await thread.runs() if state.continues else ()
    caller._finished += [thread] if stored else []
    if earlier and earlier[-1].status == "completed" and "handoff" not in earlier[-1].messages[-1].metadata:
        return earlier[-1].messages[-1].text
    resuming = bool(earlier) and earlier[-1].status != "completed"
    if resuming and not parts.resumable:
        raise ToolError(OUTCOME_UNKNOWN)

    async def ask_above(calls: Sequence[ToolCall]) -> list[RespondToApproval]:
        # Ids are unique only within a conversation, so each is known above by the call that it came through.
        known_as = [replace(call, id=f"{context.call_id}/{call.id}") for call in calls]
        decisions = await state.approvals.ask(known_as, within=context.call_id)
        return [replace(decision, call_id=call.id) for call, decision in zip(calls, decisions, strict=True)]

    options = {name: getattr(context, name) for name in ("tenant", "user", "context", "attempt")}
    options["conversation"] = thread.id if stored else None
    envelope = Envelope("delegate", caller._member.identity, member, None if resuming else task, options)
    suspended = False
    try:
        async with TeamRun(caller._office, tree, envelope, caller, thread=thread, upstream=ask_above) as call:
            return (await call.result()).output
    except AgentError as error:
        if suspended := error.kind == "approval_required" and call._member.agent._parts.resumable:
            raise Suspended from None
        raise
    finally:
        if not suspended:
            state.approvals.pending[:] = [
                c for c in state.approvals.pending if not c.id.startswith(f"{context.call_id}/")
            ]
