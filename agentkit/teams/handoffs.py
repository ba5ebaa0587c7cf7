"""A handoff passes a conversation to another member, who goes on in the log of the one that was asked.

This module finds who holds a conversation, and what the taker is sent.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message, Prompt, ToolResult
from agentkit.conversations.erasing import erase
from agentkit.conversations.keys import check_ids, conversation_key, is_listed
from agentkit.conversations.recorder import Recorder
from agentkit.conversations.transcript import StoredRun
from agentkit.run.child import ChildRun
from agentkit.run.opening import ONCE
from agentkit.teams.members import Member, Registry, tool_name
from agentkit.teams.policy import Identity, Kind, Party

# Options that are meant for the member that was asked, and would not fit another.
_PERSONAL = ("instructions", "model", "model_settings", "tools")


def farewell(recipient: str) -> Message:
    """The last message of a run that hands off. It is how a later prompt finds who holds the conversation."""
    return Message("assistant", f"Handing over to {recipient}.", {"handoff": recipient})


@dataclass(frozen=True, slots=True, repr=False)
class Place:
    """The log in which a call's conversation is kept, in the store of the `member` that was asked.

    A call that is not part of a stored conversation may still have an `id`. It is saved only if it is suspended.
    """

    member: Member
    space: str
    id: str | None
    is_stored: bool
    tenant: str | None
    user: str | None

    @classmethod
    def of(cls, member: Member, options: Mapping[str, Any]) -> Place:
        parts = member.agent._parts
        id, tenant, user = map(options.get, ("conversation", "tenant", "user"))
        check_ids("run", conversation=id, tenant=tenant, user=user)
        return cls(member, parts.history.name or parts.name, id, id is not None, tenant, user)

    @property
    def key(self) -> str | None:
        return conversation_key(self.tenant, self.user, self.space, self.id) if self.id else None

    @property
    def changes_hands(self) -> bool:
        return self.is_stored and bool(self.member.role.handoff)

    async def runs(self) -> Sequence[StoredRun]:
        if not (key := self.key):
            return ()
        logs = self.member.agent._parts.logs
        transcript = await logs.catch_up(logs.borrow(key), "run")
        logs.give_back(transcript)
        return list(transcript.runs)

    async def withdraw(self, run_id: str) -> bool:
        """End this run for good if it is the last and awaits approval, which it refuses. Return whether it did."""
        if not (self.id and (key := self.key)):
            return False
        logs = self.member.agent._parts.logs
        transcript = await logs.catch_up(logs.borrow(key), "run")
        recorder = Recorder(logs, transcript, self.id, run_id)
        pending = [call for run in transcript.runs[-1:] if run.latest == run_id for call in run.pending()]
        for call in pending:
            recorder.note("decided", call_id=call.id, approve=False, note="Its answer was no longer needed.")
        if pending:
            recorder.note("end", status="cancelled")
            await recorder.flush()
        recorder.release()
        return bool(pending)

    async def erase(self, registry: Registry) -> None:
        if key := self.key:
            listed_as = self.id if is_listed(self.space) else None
            await erase(self.member.agent._parts.logs, key, registry.stores(), "run", listed_as)


def holder(runs: Sequence[StoredRun], registry: Registry) -> tuple[Identity, Member] | None:
    """Who last handed the conversation to whom, if the policy still allows that."""
    endings = (run.messages[-1] for run in reversed(runs) if run.status == "completed" and run.messages)
    # A run that was handed the conversation, and suspended before it was ever stored, has it in its history.
    earlier = (message for run in reversed(runs) for message in reversed(run.history))
    last = next(filter(_is_farewell, itertools.chain(endings, earlier)), None)
    if last and (giver := registry.current.get(last.author or "")):
        with contextlib.suppress(AgentError):
            return giver.identity, registry.authorise(giver.identity, last.metadata["handoff"], "handoff")
    return None


def promised(last: StoredRun, giver: Member, registry: Registry) -> Member | None:
    """Whom an unfinished run had handed off to when it was suspended or cut off, if that is still allowed."""
    messages = last.messages if last.status != "completed" and not last.abandoned else ()
    results = [part for message in messages for part in message.parts if isinstance(part, ToolResult)]
    used = {result.name for result in results if not result.is_error}
    for name in registry.current:
        if tool_name("handoff", name) in used:
            with contextlib.suppress(AgentError):
                return registry.authorise(giver.identity, name, "handoff")
    return None


def awaits_taker(last: StoredRun) -> bool:
    """Whether the call was cut off between the run that handed it off and the one that takes it."""
    return last.status == "completed" and bool(last.messages) and _is_farewell(last.messages[-1])


def same_call(runs: Sequence[StoredRun]) -> set[str]:
    """The ids of the last run, and of those that handed its prompt on to it."""
    ids = {run.id for run in runs[-1:]}
    for taker, giver in itertools.pairwise(reversed(runs)):
        if not (
            awaits_taker(giver) and taker.messages and taker.messages[0].parts == giver.messages[0].parts
        ):
            break
        ids.add(giver.id)
    return ids


def _is_farewell(message: Message) -> bool:
    return message.role == "assistant" and "handoff" in message.metadata


@dataclass(frozen=True, slots=True, repr=False)
class Envelope:
    """A message from `sender` to `member`, with its run's options. One with no `prompt` resumes a conversation."""

    kind: Kind
    sender: Party
    member: Member
    prompt: Prompt | Message | None
    options: dict[str, Any]

    def labels(self) -> dict[str, Any]:
        """What the journal's first record says of it."""
        to, by = self.member.identity, self.sender
        sender = {"sender": by.name, "sender_id": str(by)} if isinstance(by, Identity) else {"sender": by}
        recipient = {"recipient": to.name, "recipient_id": str(to), "definition_hash": to.definition}
        return {"kind": self.kind, **sender, **recipient}

    def passed_on(self, giver: Identity, taker: Member) -> Envelope:
        dropped = () if taker is self.member else _PERSONAL
        options = {name: value for name, value in self.options.items() if name not in dropped}
        return Envelope("handoff", giver, taker, self.prompt, options)

    def following(
        self, messages: Sequence[Message], *, stored: bool, history: Sequence[Message] = ()
    ) -> Envelope:
        """A marked copy of the prompt, after the messages of the run that handed it off.

        A run that went on from tool results has no prompt of its own. That is then the last in its `history`.
        """
        options = self.options | {"decisions": None}
        if not stored:
            options["history"] = [*(options.get("history") or ()), *messages]
        earlier = (*history, *(self.options.get("history") or ()), messages[0])
        prompt = next((each for each in reversed(earlier) if each.role == "user"), messages[0])
        metadata = {**prompt.metadata, "handoff": self.member.identity.name}
        if ONCE in metadata:  # The copy begins a run of its own, and only one.
            metadata[ONCE] = f"{metadata[ONCE]}+"
        return replace(self, prompt=replace(prompt, metadata=metadata), options=options)

    def with_tokens_left(self, run: ChildRun, giver: Member) -> Envelope:
        """A limit on tokens that was given to the call, as an option or a command, covers both members."""
        limits = run.request.given_limits
        total, is_option = run.budget.limits.tokens, "tokens" in limits
        if total is None or not (
            is_option or run.budget.commanded or total != giver.agent._parts.limits.tokens
        ):
            return self
        left, own = max(0, total - run.budget.tokens), self.member.agent._parts.limits.tokens
        limits["tokens"] = left if is_option or own is None else min(left, own)
        return replace(self, options=self.options | {"limits": limits})
