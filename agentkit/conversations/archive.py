"""This module is `agent.conversations`, with which a program looks at, changes and deletes what is stored."""

from __future__ import annotations

import builtins
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message, ToolCall
from agentkit.contracts.plain import json_copy
from agentkit.contracts.usage import Usage
from agentkit.contracts.waits import Waiting
from agentkit.conversations import editing, listing
from agentkit.conversations.access import LentStore
from agentkit.conversations.attachments import attach
from agentkit.conversations.editing import invalid
from agentkit.conversations.entries import Entry, encode
from agentkit.conversations.erasing import erase
from agentkit.conversations.index import Index
from agentkit.conversations.keys import about_key, check_ids, conversation_key, digest, prefix
from agentkit.conversations.listing import SavedConversation
from agentkit.conversations.logs import Logs, until_won
from agentkit.conversations.transcript import Transcript
from agentkit.conversations.values import Values

_OPERATION = "conversations"
_LONGEST_TITLE, _LARGEST_METADATA = 1000, 2**16


@dataclass(frozen=True, slots=True, kw_only=True)
class SavedRun:
    """A saved run is one prompt and all that followed it, through any resumptions.

    `id` is the run that was given the prompt.

    `status` is `running` (also after a crash), or the reason why it stopped. `unread` are injected messages that
    the model has yet to be sent, and `pending` the calls that await approval.

    `at` is when it began, `updated_at` when it last changed, and `usage` what it has used through all its
    resumptions. `audit` is the journal of the last of those that has ended.
    """

    id: str
    status: str
    messages: tuple[Message, ...] = field(repr=False)
    unread: tuple[Message, ...] = field(repr=False)
    pending: tuple[ToolCall, ...] = field(repr=False)
    at: datetime = field(default=datetime.fromtimestamp(0, UTC), repr=False)
    updated_at: datetime = field(default=datetime.fromtimestamp(0, UTC), repr=False, compare=False)
    usage: Usage = field(default_factory=Usage, repr=False)
    audit: AuditRef | None = field(default=None, repr=False)


class Conversations:
    """These are an agent's stored conversations. Each belongs to a tenant, a user, the agent and an id together."""

    def __init__(
        self,
        logs: Logs,
        agent: str,
        check_open: Callable[[str], None],
        read_answer: Callable[[str], Any],
        is_busy: Callable[[str], bool] = lambda _: False,
        total: Callable[[Sequence[Mapping[str, Any]]], Usage] = lambda _: Usage(),
    ) -> None:
        self._is_busy, self._total, self._values = is_busy, total, Values(logs, _OPERATION)
        self._logs, self._agent, self._check_open, self._read_answer = logs, agent, check_open, read_answer
        self._all_stores: Callable[[], Sequence[Logs]] = lambda: [logs]  # A team adds its other members'.

    async def list(self, *, user: str | None = None, tenant: str | None = None) -> builtins.list[str]:
        """Return the ids of this user's conversations, the one used last first."""
        return await listing.all_ids(self._logs, self._space(user, tenant))

    async def page(
        self,
        limit: int = 50,
        after: SavedConversation | str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
    ) -> builtins.list[SavedConversation]:
        """Return conversations, the one used last first. `after` is the last of the page before, or its `cursor`."""
        space = self._space(user, tenant)
        if type(limit) is not int or limit < 1:
            raise invalid("limit: should be a whole number, 1 or more")
        if after is None:
            return await listing.page(self._logs, space, limit, None)
        cursor = after.cursor if isinstance(after, SavedConversation) else after
        if not (match := isinstance(cursor, str) and re.fullmatch(r"([0-9]{16,18})-(.+)", cursor, re.DOTALL)):
            raise invalid("after: should be the last value of the page before, or its cursor")
        return await listing.page(self._logs, space, limit, (int(match[1]), match[2]))

    async def get(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> SavedConversation | None:
        """Return what `page` has for one conversation, or None if there is no such conversation."""
        return await listing.describe(self._logs, self._key(conversation, user, tenant))

    async def update(
        self,
        conversation: str,
        *,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Replace the title, the metadata or both. An empty title brings back the start of the first prompt."""
        key, changes = self._key(conversation, user, tenant), dict[str, Any]()
        if title is not None:
            if not isinstance(title, str) or len(title) > _LONGEST_TITLE:
                raise invalid(f"title: should be text of at most {_LONGEST_TITLE:,} characters")
            changes["title"] = title
        if metadata is not None:
            if not isinstance(metadata, Mapping):
                raise invalid("metadata: should be a mapping of JSON data")
            changes["metadata"] = json_copy(dict(metadata), "metadata", _LARGEST_METADATA, _OPERATION)
        if not await listing.last_step(self._logs, key):
            raise _unknown()
        await self._set_about(key, changes)

    async def append(
        self,
        conversation: str,
        messages: Sequence[Message],
        *,
        user: str | None = None,
        tenant: str | None = None,
    ) -> None:
        """Bring a history in, as completed runs. The conversation is begun if it is new."""
        key, runs = self._key(conversation, user, tenant), editing.as_runs(messages)

        def entries(transcript: Transcript) -> Iterable[Entry]:
            _check_last(transcript, "running", "suspended")
            return editing.appended(runs)

        await self._edit(key, conversation, entries)

    async def fork(
        self,
        conversation: str,
        *,
        before: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
    ) -> str:
        """Return the id of a new conversation that has the runs before the run `before`, or else all of them."""
        source = await self._transcript(conversation, user, tenant)
        if not source.begun:
            raise _unknown()
        count = len(source.runs) if before is None else editing.place_of(source, before)
        about = listing.read_about(self._logs, await self._values.get(about_key(source.key)))
        key = self._key(id := editing.new_id(), user, tenant)
        await self._edit(key, id, lambda written: () if written.begun else editing.forked(source, count))
        await self._set_about(key, {name: about[name] for name in ("title", "metadata") if name in about})
        return id

    async def rewind(
        self, conversation: str, *, before: str, user: str | None = None, tenant: str | None = None
    ) -> None:
        """Hide the run `before` and those after it from later prompts and from `read`. Nothing is erased."""

        def entries(transcript: Transcript) -> Iterable[Entry]:
            if not transcript.begun:
                raise _unknown()
            _check_last(transcript, "running")
            return editing.rewound(transcript, before)

        transcript = await self._edit(self._key(conversation, user, tenant), conversation, entries)
        if not transcript.runs:
            await self._set_about(transcript.key, {"first": transcript.end})

    async def abandon(self, conversation: str, *, user: str | None = None, tenant: str | None = None) -> None:
        """End a run that is suspended or was cut off, for good. Its pending calls are refused."""

        def entries(transcript: Transcript) -> Iterable[Entry]:
            if not transcript.begun:
                raise _unknown()
            if self._is_busy(transcript.key):
                _check_last(transcript, "running")
            return editing.abandoned(transcript.runs[-1]) if transcript.runs else ()

        await self._edit(self._key(conversation, user, tenant), conversation, entries)

    async def read(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[Message]:
        """Return every stored message, those of failed and summarised runs too. An unknown id has none."""
        transcript = await self._transcript(conversation, user, tenant)
        return [message for run in transcript.runs for message in _served(run.messages)]

    async def pending(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[ToolCall]:
        """Return the calls that await approval."""
        runs = (await self._transcript(conversation, user, tenant)).runs
        return runs[-1].pending() if runs else []

    async def waiting(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[Waiting]:
        """Return the calls that `pending` does, each with the `kind` of its wait, its `question` and its `schema`."""
        runs = (await self._transcript(conversation, user, tenant)).runs
        return runs[-1].waiting() if runs else []

    async def runs(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[SavedRun]:
        """Return the stored runs, oldest first."""
        return [
            SavedRun(
                id=run.id,
                status=run.status,
                messages=_served(run.messages),
                unread=tuple(run.unread),
                pending=tuple(run.pending()),
                at=datetime.fromtimestamp(run.at, UTC),
                updated_at=datetime.fromtimestamp(run.updated_at, UTC),
                usage=self._usage(run.receipts),
                audit=run.audit,
            )
            for run in (await self._transcript(conversation, user, tenant)).runs
        ]

    def output_of(self, answer: Message) -> Any:
        """Read the last message of a completed run as this agent's output type."""
        return self._read_answer(answer.text)

    async def store(self) -> LentStore:
        """Return the store that keeps these conversations, for logs of your own. The agent still owns it."""
        self._check_open(_OPERATION)
        return await self._logs.store.lend(_OPERATION)

    def log_key(self, name: str, *, user: str | None = None, tenant: str | None = None) -> str:
        """Return the key for a log of your own that belongs to this agent and user, and that `forget` erases."""
        check_ids(_OPERATION, required=("name",), name=name, user=user, tenant=tenant)
        return prefix("x", tenant, user, self._agent) + digest(name)

    async def attach(
        self, conversation: str, key: str, *, user: str | None = None, tenant: str | None = None
    ) -> None:
        """Have `delete` erase a log of your own, whose `key` is from `log_key`, with this conversation."""
        await attach(self._logs, self._key(conversation, user, tenant), key, _OPERATION)

    async def delete(self, conversation: str, *, user: str | None = None, tenant: str | None = None) -> None:
        """Erase a conversation, even a damaged one. A run that is under way on it stops with `conflict`."""
        key = self._key(conversation, user, tenant)
        await erase(self._logs, key, self._all_stores(), _OPERATION, conversation)

    async def _transcript(self, conversation: str, user: str | None, tenant: str | None) -> Transcript:
        return await self._logs.catch_up(Transcript(self._key(conversation, user, tenant)), _OPERATION)

    def _key(self, conversation: str, user: str | None, tenant: str | None) -> str:
        self._check_open(_OPERATION)
        check_ids(_OPERATION, required=("conversation",), conversation=conversation, user=user, tenant=tenant)
        return conversation_key(tenant, user, self._agent, conversation)

    def _usage(self, receipts: Sequence[Mapping[str, Any]]) -> Usage:
        try:
            return self._total(receipts)
        except (TypeError, ValueError, AttributeError, OverflowError, OSError) as exc:
            raise self._logs.store.corrupt(_OPERATION, "a stored run's usage is malformed", exc) from None

    def _space(self, user: str | None, tenant: str | None) -> str:
        self._check_open(_OPERATION)
        check_ids(_OPERATION, user=user, tenant=tenant)
        return prefix("c", tenant, user, self._agent)

    async def _edit(self, key: str, id: str, plan: Callable[[Transcript], Iterable[Entry]]) -> Transcript:
        """Write what `plan` makes of the conversation as it is now, all or nothing."""
        transcript, sent = Transcript(key), list[bytes]()

        async def attempt() -> None:
            nonlocal transcript, sent
            start = transcript.end
            transcript = await self._logs.catch_up(transcript, _OPERATION)
            # A store that sends a write twice reports a conflict with its own first try.
            if sent and sent[:1] == [*(await self._logs.read(_OPERATION, key, start, 1)).entries]:
                return
            entries = enumerate(plan(transcript), transcript.end)
            if sent := [encode(entry | {"conversation": id}, key, n) for n, entry in entries]:
                await self._logs.store.call(_OPERATION, "append", key, sent, expected=transcript.end)
                transcript = await self._logs.catch_up(transcript, _OPERATION)

        await until_won(attempt)
        if sent:
            (index := Index.of(self._logs, key)).note(id)
            await index.settle()
        return transcript

    async def _set_about(self, key: str, changes: dict[str, Any]) -> None:
        if changes:
            about = about_key(key)
            await self._values.update(
                about, lambda old: json.dumps(listing.read_about(self._logs, old) | changes)
            )
            if not await listing.last_step(self._logs, key):  # It was deleted meanwhile.
                await self._logs.delete(about, _OPERATION)


def _served(messages: Sequence[Message]) -> tuple[Message, ...]:
    """An answer that an output check refused is marked, so that nobody takes it for one that was given."""
    return tuple(
        replace(message, metadata={**message.metadata, "refused": True})
        if message.role == "assistant" and next and next.role == "user" and next.metadata.get("check")
        else message
        for message, next in itertools.zip_longest(messages, messages[1:])
    )


def _check_last(transcript: Transcript, *refused: str) -> None:
    if transcript.runs and (status := transcript.runs[-1].status) in refused:
        hint = "Wait for it, or cancel it. If its process has died, abandon it."
        raise AgentError(
            "conflict",
            f"the conversation's last run is {status}",
            detail="suspended" if status == "suspended" else None,
            operation=_OPERATION,
            hint="Resume it with decisions, or abandon it." if status == "suspended" else hint,
        )


def _unknown() -> AgentError:
    return invalid("there is no such conversation", "Check the id, user and tenant.", "unknown_conversation")
