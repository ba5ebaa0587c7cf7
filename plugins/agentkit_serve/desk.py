"""A desk is the server's own log of one conversation: which server began each run, and how that ended.

It is what keeps two servers from working on one conversation, and it is erased with that conversation.
"""

from __future__ import annotations

from itertools import pairwise, takewhile

from agentkit import Conversations, StateStore
from agentkit_serve.callers import Owner
from agentkit_serve.logs import Log, Record

_KEYS_KEPT = 1000


class Desk(Log):
    """One conversation's desk. A `claim` begins a run or a resumption, and an `end` of its `stream` closes it."""

    def __init__(
        self, conversations: Conversations, store: StateStore, conversation: str, owner: Owner
    ) -> None:
        super().__init__(store, conversations.log_key(f"serve/desk/{conversation}", **owner))
        self._conversations, self.conversation, self.owner = conversations, conversation, owner

    async def load(self, *, with_keys: bool = False) -> None:
        """Read back to the last claim, or far enough to know an idempotency key again."""
        await self.read_back(lambda records: len(records) >= _KEYS_KEPT if with_keys else self.claim)

    @property
    def claim(self) -> Record | None:
        """That of the current or last run. One that was refused before it began does not count."""
        return next(iter(self._claims()), None)

    def claim_after(self, stream: str) -> Record | None:
        return next((later for later, each in pairwise(self._claims()) if each["stream"] == stream), None)

    async def resumed_since(self, stream: str) -> list[Record]:
        """The claim of `stream` and those that follow, if all of these resume its run. Otherwise there are none."""
        await self.read_back(lambda _: any(not each.get("resumes") for each in self._claims()))
        found = list[Record]()
        for claim in self._claims():
            found.insert(0, claim)
            if claim["stream"] == stream:
                return found
            if not claim.get("resumes"):
                break
        return []

    async def has_moved_on(self, key: str) -> bool:
        """Whether another run has begun since the claim with this key. A key that is too old is not known."""
        await self.read_back(lambda records: self.claim_for(key) or len(records) >= _KEYS_KEPT)
        later = takewhile(lambda each: each.get("key") != key, self._claims())
        return bool(self.claim_for(key)) and not all(each.get("resumes") for each in later)

    def claim_for(self, key: str) -> Record | None:
        return next((each for each in self._claims() if each.get("key") == key), None)

    def find(self, type: str, stream: str) -> Record | None:
        return next(
            (each for each in reversed(self.records) if (each["type"], each.get("stream")) == (type, stream)),
            None,
        )

    async def take(self, claim: Record) -> bool:
        """Write a claim, unless the desk has changed since it was read."""
        if not self.records:
            await self.attach()
        return await self.append(claim)

    async def attach(self) -> None:
        """Have this log erased with its conversation."""
        await self._conversations.attach(self.conversation, self.key, **self.owner)

    async def note(self, type: str, stream: str, **fields: object) -> bool:
        """Add to a claim. If that has been erased, nothing is written, since nothing would erase it again."""
        return await self.add(
            {"type": type, "stream": stream, **fields}, lambda: not self.find("claim", stream)
        )

    async def reserve(self, stream: str, size: int, most: int) -> bool:
        """Count the bytes of a command that is to be stored for a run, unless all servers' would pass `most`."""

        def is_full() -> bool:
            taken = (each for each in self.records if (each["type"], each.get("stream")) == ("bytes", stream))
            return size + sum(each["size"] for each in taken) > most

        record = {"type": "bytes", "stream": stream, "size": size}
        return await self.add(record, lambda: is_full() or not self.find("claim", stream)) or not is_full()

    def _claims(self) -> list[Record]:
        void = {each["stream"] for each in self.records if each["type"] == "void"}
        return [
            each for each in reversed(self.records) if each["type"] == "claim" and each["stream"] not in void
        ]
