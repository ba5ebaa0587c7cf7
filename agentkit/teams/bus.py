"""Bounded, durable mailboxes on a `StateStore`.

A mailbox is a log whose last entry holds all its letters. Each change appends one and truncates the rest, so
a change is atomic across processes, and what was delivered is gone at once.
"""

from __future__ import annotations

import asyncio
import logging
import os
import time
import weakref
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.contracts.redaction import safe_name
from agentkit.conversations.access import Access
from agentkit.conversations.keys import digest, prefix
from agentkit.conversations.logs import until_won
from agentkit.hosting.tasks import Outcome, outcome, spawn, wait_for_all
from agentkit.teams.config import BusSettings

_VERSION = 1
_log = logging.getLogger("agentkit")


@dataclass(frozen=True, slots=True, kw_only=True)
class Letter:
    """A request, or the `reply` or `error` that answers the run `run_id`. `at` is in Unix seconds.

    `content` is a request's `Message.to_dict()`, a reply's output as JSON data, or an `AgentError.to_dict()`.
    """

    kind: str
    sender: str
    recipient: str
    run_id: str
    content: Any = field(repr=False)
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    at: float = field(default_factory=time.time)


class Bus:
    """Each tenant and user has mailboxes of their own. `claimed` letters belong to calls under way here."""

    def __init__(self, store: Access, team: str, settings: BusSettings) -> None:
        self.claimed: set[str] = set()
        self.changes: set[asyncio.Task[Outcome]] = set()
        self._store, self._team, self._settings = store, team, settings
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def mailbox(self, name: str, tenant: str | None, user: str | None) -> str:
        return prefix("b", tenant, user, self._team) + digest(name)

    async def post(self, mailbox: str, letter: Letter) -> None:
        settings = self._settings
        if len(dump_json(letter.content)) > settings.message_bytes:
            raise _over("message_bytes", f"the {letter.kind} is larger than {settings.message_bytes} bytes")

        def add(letters: list[Letter]) -> None:
            if all(each.id != letter.id for each in letters):  # A write that was lost may have gone through.
                if len(letters) >= settings.capacity:
                    raise _over("capacity", f"the mailbox of {safe_name(letter.recipient)} is full")
                letters.append(letter)

        await _result_of(self._change(mailbox, add))

    async def take(self, mailbox: str, id: str | None = None) -> Letter | None:
        """Remove and return one letter: the one of this id, or else the oldest that is not claimed."""

        def remove(letters: list[Letter]) -> Letter | None:
            found = next(
                (each for each in letters if (each.id == id if id else each.id not in self.claimed)), None
            )
            letters[:] = [each for each in letters if each is not found]
            return found

        async def put_back() -> None:
            if letter := await _result_of(taking):
                await _result_of(self._change(mailbox, lambda letters: letters.insert(0, letter)))

        taking = self._change(mailbox, remove)
        try:
            letter: Letter | None = await _result_of(taking)
        except asyncio.CancelledError:
            if id is None:  # Nobody is left to receive it.
                self.track(spawn("bus", put_back))
            raise
        return letter

    def track(self, task: asyncio.Task[Outcome]) -> asyncio.Task[Outcome]:
        """Have the team wait for a task as it closes."""
        self.changes.add(task)
        task.add_done_callback(self.changes.discard)
        return task

    def _change(self, mailbox: str, change: Callable[[list[Letter]], Any]) -> asyncio.Task[Outcome]:
        """In a task of its own, since a write that is cancelled has no known outcome."""

        async def attempt() -> Any:
            stored, end = await self._read(mailbox)
            letters = [each for each in stored if time.time() < each.at + self._settings.expiry]
            result = change(letters)
            if letters != stored:
                entry = dump_json(
                    {"v": _VERSION, "key": mailbox, "letters": [asdict(each) for each in letters]}
                )
                await self._store.call("run", "append", mailbox, [entry], expected=end)
                try:
                    await self._store.call("run", "truncate", mailbox, before=end)
                except AgentError as error:  # The change stands, and the next one truncates for both.
                    _log.warning("A mailbox's old letters are not erased yet. %s", error.message)
            return result

        async def in_turn() -> Any:
            async with self._locks.setdefault(mailbox, asyncio.Lock()):
                return await until_won(attempt)

        return self.track(spawn("bus", in_turn))

    async def _read(self, mailbox: str) -> tuple[list[Letter], int]:
        page = await self._store.call("run", "read", mailbox, start=0, limit=1)
        try:
            while page.entries and page.start + 1 < page.end:  # A truncation is due.
                page = await self._store.call("run", "read", mailbox, start=page.end - 1, limit=1)
            entry: Any = load_json(page.entries[0]) if page.end else {"v": _VERSION, "key": mailbox}
            if entry["v"] > _VERSION:
                hint = "Upgrade agentkit. Nothing was changed."
                raise AgentError(
                    "unsupported",
                    "the mailbox is in a newer format",
                    detail="newer_format",
                    operation="run",
                    hint=hint,
                )
            if entry["key"] != mailbox:
                raise ValueError("another mailbox")
            return [Letter(**each) for each in entry.get("letters", ())], page.end
        except (ValueError, TypeError, LookupError, AttributeError) as exc:
            raise self._store.corrupt("run", "a mailbox is damaged", exc) from None


async def _result_of(task: asyncio.Task[Outcome]) -> Any:
    await wait_for_all([task])
    return outcome(task).unwrap()


def _over(setting: str, message: str) -> AgentError:
    hint = (
        f"Receive what waits, or raise bus.{setting}." if setting == "capacity" else f"Raise bus.{setting}."
    )
    return AgentError("limit", message, detail=setting, operation="run", phase="request", hint=hint)
