"""`agent.conversations`: looking at and deleting what is stored."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable
from typing import Any

from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.messages import Message, ToolCall
from agentkit.conversations.access import Access
from agentkit.conversations.keys import check_ids, conversation_key, prefix
from agentkit.conversations.logs import Logs
from agentkit.conversations.transcript import Transcript

_OPERATION = "conversations"


class Conversations:
    """An agent's conversations. Each belongs to a tenant, a user, the agent and an id together."""

    def __init__(self, logs: Logs, agent: str, check_open: Callable[[str], None]) -> None:
        self._logs, self._agent, self._check_open = logs, agent, check_open

    async def list(self, *, user: str | None = None, tenant: str | None = None) -> builtins.list[str]:
        """Return the ids of this user's conversations, the one used last first."""
        self._check_open(_OPERATION)
        check_ids(_OPERATION, user=user, tenant=tenant)
        keys = await self._logs.keys(prefix("c", tenant, user, self._agent), _OPERATION)
        entries = [entry for key in keys if (entry := await self._logs.last_entry(key, _OPERATION))]
        return [entry["conversation"] for entry in sorted(entries, key=lambda entry: -entry["at"])]

    async def read(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[Message]:
        """Return every stored message, those of failed and summarised runs too. An unknown id has none."""
        transcript = await self._transcript(conversation, user, tenant)
        return [message for run in transcript.runs for message in run.messages]

    async def pending(
        self, conversation: str, *, user: str | None = None, tenant: str | None = None
    ) -> builtins.list[ToolCall]:
        """Return the calls that await approval."""
        runs = (await self._transcript(conversation, user, tenant)).runs
        return runs[-1].pending() if runs else []

    async def delete(self, conversation: str, *, user: str | None = None, tenant: str | None = None) -> None:
        """Erase a conversation, even a damaged one. A run that is under way on it stops with `conflict`."""
        await self._logs.delete(self._key(conversation, user, tenant), _OPERATION)

    async def _transcript(self, conversation: str, user: str | None, tenant: str | None) -> Transcript:
        return await self._logs.catch_up(Transcript(self._key(conversation, user, tenant)), _OPERATION)

    def _key(self, conversation: str, user: str | None, tenant: str | None) -> str:
        self._check_open(_OPERATION)
        check_ids(_OPERATION, required=("conversation",), conversation=conversation, user=user, tenant=tenant)
        return conversation_key(tenant, user, self._agent, conversation)


async def forget_user(logs: Logs, memories: Access, tenant: str | None, user: str) -> None:
    """A failure is raised only after all else has been erased."""
    check_ids("forget", required=("user",), user=user, tenant=tenant)
    failures: list[AgentError] = []

    async def attempt(step: Awaitable[Any]) -> Any:
        try:
            return await step
        except AgentError as exc:
            failures.append(exc)

    for space in ("c", "b"):  # Conversations, and the mailboxes of teams.
        for key in await attempt(logs.keys(prefix(space, tenant, user), "forget")) or ():
            await attempt(logs.delete(key, "forget"))
    await attempt(memories.call("forget", "erase", prefix("m", tenant, user)))
    if failures:
        raise combine(failures[:10])
