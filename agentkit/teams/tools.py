"""A member's team tools are its delegations and handoffs. It is offered only those that the policy allows."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, EndRun, ToolError
from agentkit.contracts.tools import Tool, ToolContext
from agentkit.conversations.keys import delegated_space
from agentkit.conversations.transcript import OUTCOME_UNKNOWN
from agentkit.run.approvals import Suspended
from agentkit.teams.calls import Delivery, enclosing_calls
from agentkit.teams.caps import CAPS
from agentkit.teams.config import Role
from agentkit.teams.handoffs import Envelope, Place, awaits_taker
from agentkit.teams.members import Member, Registry, tool_name
from agentkit.teams.policy import Kind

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
        # By run id, since a runtime may call a tool from a task that knows nothing of the run.
        self._callers: weakref.WeakValueDictionary[str, Delivery] = weakref.WeakValueDictionary()

    async def tools(self, run: RunContext | None) -> Sequence[Tool]:
        registry = self._registry
        offers = [
            (kind, name)
            for kind in _FORMS
            for name in registry.current or registry.declared
            if self._wants(kind, name)
        ]
        if run is None:  # At build, nobody has an identity yet.
            return [self._tool(kind, name, "") for kind, name in offers]
        caller = self._callers[run.run_id] = enclosing_calls()[-1]
        return [
            self._tool(kind, name, registry.current[name].agent.description)
            for kind, name in offers
            if not registry.policy.refusal(caller.member.identity, registry.current[name].identity, kind)
        ]

    def _wants(self, kind: Kind, name: str) -> bool:
        names = getattr(self._role, kind)
        return name != self._name and (names if isinstance(names, bool) else name in names)

    def _tool(self, kind: Kind, name: str, about: str) -> Tool:
        words, schema = _FORMS[kind]
        description = f"{words.format(name)} {about}".strip()
        tool = self._made.get((kind, name))
        if tool is None or tool.description != description:
            call = functools.partial(_use, self._callers, kind, name)
            tool = Tool(
                name=tool_name(kind, name),
                description=description,
                parameters=schema,
                call=call,
                repeatable=True,
            )
        self._made[kind, name] = tool
        return tool


async def _use(
    callers: Mapping[str, Delivery], kind: Kind, name: str, arguments: dict[str, Any], context: ToolContext
) -> Any:
    caller = callers[context.run_id]
    if kind == "handoff" and caller.successor:
        raise ToolError("Error: the conversation is being handed to another already.")
    try:
        member = caller.office.registry.authorise(caller.member.identity, name, kind)
        if kind == "delegate":
            return await _delegate(caller, member, arguments["task"], context)
        caller.hand_off(member)
    except AgentError as error:
        if error.kind == "audit" or (error.kind == "limit" and error.detail in CAPS):
            raise EndRun(error) from None
        raise ToolError(f"Error: {name} gave no answer ({error.detail or error.kind}).") from None
    return "Accepted."


async def _delegate(caller: Delivery, member: Member, task: str, context: ToolContext) -> Any:
    """Return the member's answer. Its run is stored under the call's idempotency key, and resumes with the caller."""
    run, parts, stored = caller.run, member.agent._parts, context.conversation is not None
    caller.hold(member)
    space = delegated_space(parts.name)
    place = Place(member, space, context.idempotency_key, stored, context.tenant, context.user)
    earlier = await place.runs() if run.origin != run.run_id else ()
    caller.branch(counted=bool(earlier))
    caller.places.append(place)
    if earlier and earlier[-1].status == "completed" and not awaits_taker(earlier[-1]):
        caller.spent_places.append(place)
        return earlier[-1].messages[-1].text
    resuming = bool(earlier) and earlier[-1].status != "completed"
    if resuming and not parts.resumable:
        raise ToolError(OUTCOME_UNKNOWN)
    options = {name: getattr(context, name) for name in ("tenant", "user", "context", "attempt")}
    options["conversation"] = place.id if stored else None
    options["deltas"] = run.has_deltas
    envelope = Envelope("delegate", caller.member.identity, member, None if resuming else task, options)
    approver = functools.partial(run.ask_through, context.call_id)
    call = Delivery(
        caller.office, caller.tree, envelope, caller, budget=run.budget, place=place, approver=approver
    )
    suspended = False
    try:
        return (await call.answer()).output
    except AgentError as error:
        if suspended := error.kind == "approval_required" and call.member.agent._parts.resumable:
            raise Suspended from None
        raise
    finally:
        if not suspended:
            caller.spent_places += [place] if stored else []
            run.withdraw(context.call_id)
