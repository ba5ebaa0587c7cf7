"""This module lists conversations, and says of each what a sidebar shows. It reads only the two ends of a log."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

from agentkit.contracts.errors import AgentError
from agentkit.conversations.entries import Entry
from agentkit.conversations.index import Contents, Index, Use
from agentkit.conversations.keys import about_key, deletion_key, digest
from agentkit.conversations.logs import Logs
from agentkit.conversations.values import Values
from agentkit.hosting.ownership import together

T = TypeVar("T")

OPERATION = "conversations"
_READERS = 16
_TITLE = 80
_LONGEST_FIRST_WRITE = 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class SavedConversation:
    """A saved conversation is what a list of them shows, without the messages.

    `status` is that of its last run, or `damaged`. `cursor` is text that stands for this value as `page`'s `after`.
    """

    id: str
    title: str = field(repr=False)
    updated_at: datetime
    status: str
    metadata: Mapping[str, Any] = field(repr=False)
    cursor: str = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the conversation as JSON data."""
        data = {name: getattr(self, name) for name in self.__slots__}
        return data | {"updated_at": self.updated_at.isoformat()}


async def all_ids(logs: Logs, space: str) -> list[str]:
    """Return all ids, the one used last first. Any that a crash kept out of the index is found and added."""
    contents, present = await _reconciled(logs, space, strict=True)
    ids = [id for _, id in contents.newest_first() if id in present]
    if not (marked := set(await logs.keys(deletion_key(space), OPERATION))):
        return ids

    async def is_gone(id: str) -> bool:
        try:
            return not await last_step(logs, space + digest(id))
        except AgentError as exc:
            if exc.detail != "corrupt_state":
                raise
            return False

    doubtful = [id for id in ids if deletion_key(space + digest(id)) in marked]
    gone = set(itertools.compress(doubtful, await _each(is_gone, doubtful)))
    return [id for id in ids if id not in gone]


async def page(logs: Logs, space: str, limit: int, after: Use | None) -> list[SavedConversation]:
    index, found, gone = Index.of(logs, space), list[SavedConversation](), list[str]()
    await index.flush()

    async def row(use: Use) -> SavedConversation | None:
        at, id = use
        try:
            saved = await describe(logs, space + digest(id), at)
        except AgentError as exc:  # It can still be deleted, and must not hide the others.
            if exc.detail != "corrupt_state":
                raise
            when, cursor = datetime.fromtimestamp(at / 1e6, UTC), f"{at}-{id}"
            return SavedConversation(
                id=id, title="", updated_at=when, status="damaged", metadata={}, cursor=cursor
            )
        if not saved and at / 1e6 < time.time() - _LONGEST_FIRST_WRITE:
            gone.append(id)
        return saved

    shown = after[1] if after else None
    while wanted := limit - len(found):
        if (uses := await index.page(after, wanted, OPERATION)) is None:
            contents, _ = await _reconciled(logs, space, strict=False)
            uses = [use for use in contents.newest_first() if after is None or use < after][:wanted]
        found += [each for each in await _each(row, uses) if each and each.id != shown]
        if len(uses) < wanted:
            break
        after = uses[-1]
    if gone:
        with contextlib.suppress(AgentError):
            await index.remove(gone, OPERATION)
    return found


async def describe(logs: Logs, key: str, used: int | None = None) -> SavedConversation | None:
    """Return what a list shows of one conversation, or None if there is no such conversation."""
    if not (last := await last_step(logs, key)):
        return None
    about = read_about(logs, await Values(logs, OPERATION).get(about_key(key)))
    return SavedConversation(
        id=last["conversation"],
        title=about.get("title") or await _first_words(logs, key, about.get("first", 0), last["n"]),
        updated_at=datetime.fromtimestamp(last["at"], UTC),
        status=last["status"] if last["type"] in ("end", "rewind") else "running",
        metadata=about.get("metadata", {}),
        cursor=f"{used or round(last['at'] * 1e6)}-{last['conversation']}",
    )


def read_about(logs: Logs, text: str | None) -> dict[str, Any]:
    """What `update` has set, and where the `first` prompt is if a rewind has hidden the one at the start."""
    kinds = {"title": str, "metadata": dict, "first": int}
    with contextlib.suppress(ValueError, AttributeError):
        about: dict[str, Any] = json.loads(text or "{}")
        if all(isinstance(value, kinds.get(name, object)) for name, value in about.items()):
            return about
    raise logs.store.corrupt(OPERATION, "the conversation's title or metadata is malformed")


async def last_step(logs: Logs, key: str) -> Entry | None:
    """The last entry that is no plugin's state, which may be written by a run that then never begins."""
    entry = await logs.last_entry(key, OPERATION)
    while entry and entry["type"] == "state":
        entry = await logs.entry_before(key, entry["n"], OPERATION)
    return entry if entry and entry["type"] != "deleted" else None


async def _first_words(logs: Logs, key: str, start: int, last: int) -> str:
    while start <= last and (entries := await logs.entries(key, start, 2, OPERATION)):
        for entry in entries:
            if entry["type"] == "message" and (prompt := entry["message"]).role == "user":
                words = " ".join(prompt.text.lstrip()[: 10 * _TITLE].split())[:_TITLE].rstrip()
                return words or next((name for p in prompt.parts if (name := getattr(p, "name", ""))), "")
        start = max(start, entries[-1]["n"]) + 1
    return ""


async def _reconciled(logs: Logs, space: str, *, strict: bool) -> tuple[Contents, set[str]]:
    """The whole index, and the ids that have a log. `strict` raises damage, and writes only if there is news."""
    index = Index.of(logs, space)
    await index.flush()
    contents = await index.contents(OPERATION)
    known = {space + digest(id): id for id in contents.used}
    keys = await logs.keys(space, OPERATION)

    async def last_use(key: str) -> Use | None:
        try:
            entry = await last_step(logs, key)
        except AgentError as exc:
            if strict or exc.detail != "corrupt_state":
                raise
            return None
        return (round(entry["at"] * 1e6), entry["conversation"]) if entry else None

    missing = [use for use in await _each(last_use, [key for key in keys if key not in known]) if use]
    contents.add(missing)
    present = {known[key] for key in keys if key in known} | {id for _, id in missing}
    if missing or (present and not strict):
        contents.complete = True
        with contextlib.suppress(AgentError):  # A store that takes no writes can still be listed.
            await index.replace(contents, OPERATION)
    return contents, present


async def _each(read: Callable[[Any], Awaitable[T]], items: Sequence[Any]) -> list[T]:
    found: dict[int, T] = {}
    unread = enumerate(items)

    async def read_some() -> None:
        for place, item in unread:
            found[place] = await read(item)
            await asyncio.sleep(0)  # A store in memory never lets other runs in by itself.

    await together([read_some] * min(len(items), _READERS))
    return [found[place] for place in range(len(items))]
