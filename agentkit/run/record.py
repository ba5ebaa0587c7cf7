"""A `Record` holds a run's messages, and tells each fact once to the events, the conversation and the journal."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.commands import Command, RespondToApproval
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.messages import Message, ToolCall, ToolResult, signed, with_tool_parts
from agentkit.contracts.models import Model
from agentkit.contracts.settings import Limits
from agentkit.contracts.usage import Usage
from agentkit.contracts.waits import Waiting
from agentkit.conversations.entries import detached_message
from agentkit.conversations.transcript import WHOLE_OFFER, Detour, Offer, StoredRun, add_message, open_calls
from agentkit.hosting.appender import Overtime
from agentkit.run.events import Feed
from agentkit.run.saving import Saving
from agentkit.run.scope import Scope
from agentkit.run.tool_results import rereadable, with_detached_calls

if TYPE_CHECKING:
    from agentkit.audit.auditor import Auditor
    from agentkit.audit.trail import Trail
    from agentkit.contracts.events import StopReason
    from agentkit.conversations.recall import Recalled

_REASONS: dict[str, StopReason] = {
    "cancelled": "cancelled",
    "timeout": "timeout",
    "approval_required": "suspended",
}


class Record:
    """What has happened in one run. No other part asks whether there is a journal."""

    def __init__(self, run: RunContext, scope: Scope, feed: Feed, saving: Saving) -> None:
        self.run, self.feed, self.saving = run, feed, saving
        self.history: Sequence[Message] = ()
        """What the model is shown before this run's own messages."""
        self.recalled: Sequence[Message] = ()
        self.messages: list[Message] = []
        self.started: set[str] = set()
        """The ids of the tool calls that have begun to run."""
        self.detours: dict[str, Detour] = {}
        self._unsaved_results: list[str] = []
        self.offer: Offer = WHOLE_OFFER
        """That of the last reply. It is stored with that reply."""
        self.origin = run.run_id
        """The id of the run that was given the prompt, which a resumed run inherits."""
        self.closed = False
        """Whether the run is so far ended that nothing more can be added."""
        self._scope = scope
        self._trail: Trail | None = None

    @property
    def audit(self) -> AuditRef | None:
        return self._trail.reference if self._trail else None

    async def await_first_request(self, patience: float) -> bool:
        """Wait until the first `model_requested` is durable. Return whether the run has ended without that.

        A run that has not come to it within `patience` seconds is not waited for.
        """
        if not (trail := self._trail):
            return False
        waits: list[asyncio.Future[Any]] = [trail.requested, self._scope.decided]
        await asyncio.wait(waits, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if trail.is_calling:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return self._scope.ended and not trail.requested.done()

    @property
    def open_calls(self) -> Sequence[ToolCall]:
        return open_calls(using) if (using := list(with_tool_parts(self.messages))) else ()

    def begin(self, auditor: Auditor | None, prompt: Message | None, labels: Mapping[str, Any]) -> None:
        """Report the start. `labels` go in the journal's first record."""
        self.feed.add("started", {})
        if auditor:
            from agentkit.audit.trail import Trail

            scope = self._scope
            self._trail = Trail(auditor, self.run, prompt, lambda error: scope.end(error=error))
            self._trail.started |= {"conversation": self.saving.key} if self.saving.key else {}
            self._trail.started |= labels

    def limited_by(self, limits: Limits) -> None:
        """Say which limits the run has."""
        if self._trail:
            self._trail.limited_by(limits)

    def continues(self, run_id: str) -> None:
        """Say which run this one takes over from."""
        if self._trail:
            self._trail.started["continues"] = run_id

    def restore(self, stored: StoredRun) -> None:
        """Go on from where a stored run stopped."""
        self.origin, self.history, self.offer = stored.id, stored.history, stored.offer
        for message in stored.messages:
            add_message(self.messages, detached_message(message))
        self.started |= stored.started
        self.detours |= stored.detours

    def recall(self, recalled: Recalled) -> None:
        self.recalled = recalled.messages()
        self.saving.note("kept", name="recalled", value=recalled.stored_form(self.origin))

    def add(self, message: Message, usage: Usage | None = None) -> Message:
        """Sign a message, add it to the run and report it. It is durable after the next `save`."""
        author = message.author or ((self.run.user or "user") if message.role == "user" else self.run.agent)
        message = signed(message, author, usage or message.usage)
        if not self.closed:
            self._keep(message, self.offer if message.role == "assistant" else WHOLE_OFFER)
            if self.feed.watched:
                self.feed.add("message", {"message": with_detached_calls(message)})
        return message

    def add_result(self, result: ToolResult) -> Message:
        """Add a tool's result as it comes. The caller reports it, once those of the calls before it have come."""
        message = Message("tool", (result,), author=self.run.agent)
        if not self.closed:
            self._keep(message, WHOLE_OFFER)
        return message

    def _keep(self, message: Message, offer: Offer) -> None:
        add_message(self.messages, message)
        self.saving.note("message", message=message, offered=offer.names, refused=offer.refused or None)

    async def write(self, message: Message) -> None:
        """Add a message, and return once it is durable."""
        self._scope.check_live()
        self.add(message)
        await self.saving.save()

    def stopped_at(self, reply: Message | None, error: AgentError | None) -> None:
        """Store what was shown of a reply, if the run was stopped. A reply that failed or was refused is not kept."""
        if reply and stop_reason(error) in ("cancelled", "timeout"):
            self.saving.note("message", message=replace(reply, author=self.run.agent))

    async def save_journal(self) -> None:
        if self._trail:
            await self._trail.save()

    def save_journal_soon(self) -> None:
        if self._trail:
            self._trail.save_soon()

    def reported(self, type: str, fields: dict[str, Any]) -> None:
        """A runtime reports an event of its own."""
        self.feed.emit(type, **fields)
        if self._trail and type in ("tool_started", "tool_finished"):
            self._trail.tool_reported(fields["call"], fields.get("result"))

    def commanded(self, command: Command) -> None:
        if self._trail:
            self._trail.command(command)
        self.feed.add("intervened", {"command": command})

    def injected(self, message: Message) -> None:
        self.saving.note("unread", message=message)
        self.saving.save_soon()

    def budget_changed(self, totals: dict[str, int]) -> None:
        self.saving.note("budget", **totals)
        self.saving.save_soon()

    def asked(self, waits: Sequence[Waiting], within: str | None) -> None:
        """The calls need a decision. They are durable after the next save."""
        for each in waits:
            if each.kind == "approval":
                self.saving.note("asked", call=each.call, within=within)
            else:
                asks = {"kind": each.kind, "question": each.question, "schema": each.schema}
                self.saving.note("waits", call=each.call, within=within, **asks)

    def detour(self, call_id: str, **changes: Any) -> None:
        """Change what is known of a call. That is durable after the next save."""
        known = self.detours[call_id] = replace(self.detours.get(call_id) or Detour(), **changes)
        self.saving.note(
            "detour", call_id=call_id, **{name: getattr(known, name) for name in known.__slots__}
        )

    def park(self, call_id: str, **changes: Any) -> None:
        """The call stops to wait, and so may run again. It will then want the results of its nested calls."""
        self.detour(call_id, parked=True, **changes)
        for nested in [each for each in self._unsaved_results if each.startswith(f"{call_id}/")]:
            self._unsaved_results.remove(nested)
            self.detour(nested)

    def nested_finished(self, call_id: str, result: ToolResult, *, is_json: bool, wanted: bool) -> None:
        """The result is stored only if its caller may run again, since no model is shown it."""
        self.detours[call_id] = replace(self.detours[call_id], result=result, is_json=is_json, saved=None)
        if wanted:
            self.detour(call_id)
            self.saving.save_soon()
        else:
            self._unsaved_results.append(call_id)

    def turn_ended(self) -> None:
        """Every call has its result, so none will be made again."""
        self.detours.clear()
        self._unsaved_results.clear()

    async def state_changing(self, scope: str, name: str) -> None:
        if self._trail:
            self._trail.state_changing(scope, name)
            await self._trail.save()

    def usage_added(self, usage: Usage) -> None:
        if self._trail:
            self._trail.usage_added(usage)

    def decided(self, decision: RespondToApproval) -> None:
        self.saving.note("decided", **stored_decision(decision))
        self.saving.save_soon()

    async def tool_started(self, *call_ids: str) -> None:
        """Return once it is durable that the calls begin, so that no crash can make one run twice unnoticed."""
        for call_id in call_ids:
            self.saving.note("started", call_id=call_id)
            if call_id in self.detours:
                self.detours[call_id] = replace(self.detours[call_id], parked=False)
        await self.saving.save()
        self._scope.check_live()
        self.started.update(call_ids)

    def journal_tool(
        self,
        call: ToolCall,
        run: Callable[[], Awaitable[Any]],
        as_result: Callable[[Any], ToolResult],
        *,
        shared: bool,
    ) -> Awaitable[Any]:
        """Run a tool between its records. A value that is `shared` with middleware is not used up."""
        if self._trail is None:
            return run()
        return self._trail.tool_call(call, (lambda: rereadable(run())) if shared else run, as_result)

    def journal_model(self, name: str, model: Model) -> Model:
        """Return the model, with each of its calls between their records."""
        if self._trail is None:
            return model
        from agentkit.audit.trail import Audited

        return Audited(name, model, self._trail)

    async def end(
        self,
        error: AgentError | None,
        usage: Usage,
        deadline: float,
        *,
        resumable: bool,
        receipts: Sequence[object] = (),
    ) -> AgentError | None:
        """Write the last records, and return the run's error. One that cannot be written fails the run."""
        reason = stop_reason(error)
        # What is paid for may wait as any other write may: for all the time that the run has left.
        paid_for = reason in ("completed", "suspended")
        overtime = Overtime(self._scope.clock.left, self._scope.unwanted) if paid_for else None

        def left() -> float:
            return deadline + (overtime.used if overtime else 0) - time.monotonic()

        try:
            # A suspension that nothing could resume must not block the conversation.
            status = "error" if reason == "suspended" and not resumable else reason
            await self.saving.end(status, left(), overtime, receipts=receipts or None, audit=self.audit)
        except AgentError as failure:  # A suspension that was not saved cannot be resumed, so it is none.
            error = failure if error is None or reason == "suspended" else combine([error, failure])
        if self._trail:
            reason = stop_reason(error)
            try:
                # Some time is kept for the correction, should the journal hang.
                await self._trail.terminate(reason, error, usage, left() * 0.8, overtime)
            except AgentError as failure:
                if reason in ("completed", "suspended"):
                    with contextlib.suppress(AgentError):
                        await self.saving.end("error", left())
                error = combine([failure, error]) if error else failure
        self.saving.release()
        await self.saving.settle(left())
        return error


def stop_reason(error: AgentError | None) -> StopReason:
    return "completed" if error is None else _REASONS.get(error.kind, "error")


def stored_decision(decision: RespondToApproval) -> dict[str, Any]:
    return {
        "call_id": decision.call_id,
        "approve": decision.approve,
        "note": decision.note,
        "by": decision.issued_by,
        "value": decision.value,
    }
