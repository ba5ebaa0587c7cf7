"""This module erases a conversation or a user, with all that belongs to it."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from typing import Any

from agentkit.contracts.context import idempotency_key
from agentkit.contracts.errors import AgentError, combine
from agentkit.conversations.access import Access
from agentkit.conversations.attachments import erase_attached
from agentkit.conversations.entries import encode
from agentkit.conversations.index import Index
from agentkit.conversations.keys import about_key, check_ids, deletion_key, digest, prefix
from agentkit.conversations.logs import Logs
from agentkit.conversations.transcript import StoredRun, Transcript


async def erase(logs: Logs, key: str, stores: Sequence[Logs], operation: str, id: str | None = None) -> None:
    """Erase a conversation, and first what it delegated to members on any of `stores`, which only it leads to.

    With its `id`, it is also taken out of the index. A delegate's conversation is in no index.
    """
    if delegated := await _delegations(logs, key, operation):
        same_user = key.rsplit("/", 2)[0] + "/"
        for store in stores:
            for space, call in itertools.product(await store.spaces(same_user, operation), delegated):
                for other in await store.keys(space + call, operation):
                    await erase(store, other, stores, operation)
    await erase_attached(logs, key, operation)
    if id is None:
        return await logs.delete(key, operation)
    if not await logs.end(key, operation):  # A run that begins it now comes after this.
        return None
    await _mark(logs, key, operation)
    await logs.delete(key, operation)
    await logs.delete(about_key(key), operation)
    await (index := Index.of(logs, key)).discard(id)
    await index.remove([id], operation)


async def _mark(logs: Logs, key: str, operation: str) -> None:
    """Have lists doubt the index about a conversation, since its deletion may stop before the index is mended."""
    mark = deletion_key(key)
    try:
        await logs.store.call(operation, "append", mark, [encode({"type": "deleted"}, mark, 0)], expected=0)
    except AgentError as exc:
        if exc.kind != "conflict":  # A conflict means that it has its mark already.
            raise


async def _delegations(logs: Logs, key: str, operation: str) -> set[str]:
    """The digests of the ids that its delegates' conversations may have. Each id is a call's idempotency key."""
    if (transcript := logs.borrow(key)).window:
        transcript = Transcript(key)
    try:
        transcript = await logs.catch_up(transcript, operation)
    except AgentError as exc:  # What comes before the damage still counts.
        if exc.detail != "corrupt_state":
            raise
    return {
        digest(idempotency_key(run.id, id))
        for run in (*transcript.runs, *transcript.hidden)
        for id in _may_have_delegated(run)
    }


def _may_have_delegated(run: StoredRun) -> Iterator[str]:
    """The name of a call that a tool made is not stored, so each of those counts."""
    for message in run.messages:
        yield from (call.id for call in message.tool_calls if call.name.startswith("delegate_to_"))
    yield from (id for id in run.started if "/" in id)


async def forget_user(
    stores: Iterable[Logs], memories: Iterable[Access], tenant: str | None, user: str
) -> None:
    """Erase all that is stored for a user. A failure is raised only after all else has been erased."""
    check_ids("forget", required=("user",), user=user, tenant=tenant)
    failures: list[AgentError] = []

    async def attempt(step: Awaitable[Any]) -> Any:
        try:
            return await step
        except AgentError as exc:
            failures.append(exc)

    for logs in stores:
        for key in [key for key in logs.indexes if key.startswith(prefix("i", tenant, user))]:
            await Index.of(logs, key).discard()
        # Conversations, their titles and indexes, the mailboxes of teams, and the logs of plugins.
        for space in ("c", "a", "i", "b", "x"):
            for key in await attempt(logs.keys(prefix(space, tenant, user), "forget")) or ():
                if space == "c":
                    await attempt(_mark(logs, key, "forget"))
                await attempt(logs.delete(key, "forget"))
    for memory in memories:
        await attempt(memory.call("forget", "erase", prefix("m", tenant, user)))
    if failures:
        raise combine(failures[:10])
