"""The server knows an idempotency key within a conversation, so a request that names none gets one for its key."""

from __future__ import annotations

from agentkit_protocols.threads import digest
from agentkit_serve import Caller, Runs, Stream

_PREFIX = "key-"


def conversation_for(key: str) -> str:
    return _PREFIX + digest(key)


def is_for_a_key(conversation: str) -> bool:
    """Whether erasing this conversation would let a repeat start its run again."""
    return conversation.startswith(_PREFIX)


async def repeated(runs: Runs, caller: Caller, conversation: str, key: str | None) -> Stream | None:
    """The stream of the earlier request with this key, or of its run's last resumption: what waited then is decided."""
    first = await runs.repeated(caller, conversation, key)
    return first and (await runs.find(caller, conversation, key=key) or first)
