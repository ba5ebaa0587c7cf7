"""This module writes and reads a conversation's stored entries, which docs/state/stored-format.md describes."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import copy_json, dump_json, load_json
from agentkit.contracts.messages import (
    Message,
    ToolCall,
    ToolResult,
    message_from_dict,
    part_from_dict,
    part_to_dict,
)
from agentkit.contracts.usage import COUNTS, Usage
from agentkit.conversations.keys import digest

Entry = dict[str, Any]

_MAYBE_TEXT = str | None
_FIELDS: dict[str, dict[str, Any]] = {
    "begin": {
        "resumes": _MAYBE_TEXT,
        "history": list | None,
        "tools": list | None,
        "limits": dict | None,
        "options": dict | None,
    },
    "message": {"message": Message, "offered": list | None, "refused": list | None},
    "unread": {"message": Message},
    "asked": {"call": ToolCall, "within": _MAYBE_TEXT},
    "decided": {"call_id": str, "approve": bool, "note": _MAYBE_TEXT, "by": _MAYBE_TEXT},
    "started": {"call_id": str},
    "budget": {"tokens": int | None, "turns": int | None},
    "kept": {"name": str, "value": _MAYBE_TEXT},
    "summary": {"first": str, "last": str, "text": str},
    "end": {"status": str, "receipts": list | None, "audit": AuditRef | None},
    "deleted": {},
}
_FIRST_TYPES = frozenset(_FIELDS)
_FIELDS |= {
    "waits": {
        "call": ToolCall,
        "within": _MAYBE_TEXT,
        "kind": str,
        "question": _MAYBE_TEXT,
        "schema": dict | None,
    },
    "detour": {
        "call_id": str,
        "parked": bool,
        "wait": _MAYBE_TEXT,
        "mark": _MAYBE_TEXT,
        "result": ToolResult | None,
        "is_json": bool,
    },
    "state": {"name": str, "json": str},
    "value": {"json": str},
    "compaction": {"summary": _MAYBE_TEXT, "reminder": _MAYBE_TEXT, "clip": int | None}
    | dict.fromkeys(("start", "cleared", "clipped", "made"), list),
    "rewind": {"before": _MAYBE_TEXT, "status": str},
}
_SECOND_TYPES = _FIELDS.keys() - _FIRST_TYPES
_OF_NO_RUN = ("deleted", "value")
_CODECS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "message": (Message.to_dict, message_from_dict),
    "call": (part_to_dict, part_from_dict),
    "result": (part_to_dict, part_from_dict),
    "history": (lambda many: [*map(Message.to_dict, many)], lambda many: [*map(message_from_dict, many)]),
}
_CHANGEABLE = tuple(_CODECS)
_CODECS |= {"audit": (AuditRef.to_dict, AuditRef.from_dict)}


class Corrupt(Exception):
    """This error says that stored data cannot be right. Its text is fixed wording."""


def encode(entry: Entry, key: str, position: int) -> bytes:
    """An entry names its log and its place in it, so that one which is moved or repeated shows."""
    data = {"v": _version_of(entry), "key": key, "n": position, "at": round(time.time(), 6)}
    for name, value in entry.items():
        if value is not None:
            data[name] = _CODECS[name][0](value) if name in _CODECS else value
    try:
        return dump_json(data)
    except (TypeError, ValueError) as exc:
        hint = "Keep only JSON data in a message's metadata."
        raise AgentError(
            "invalid_input",
            "a message cannot be stored",
            operation="run",
            phase="history",
            hint=hint,
            native=exc,
        ) from None


def decode(raw: bytes, key: str, position: int) -> Entry:
    """Raises `Corrupt`, or `unsupported` for a newer format."""
    try:
        entry: Entry = _load(bytes(raw) if isinstance(raw, memoryview) else raw)
        if type(version := entry["v"]) is int and version > _version_of(entry):
            raise AgentError(
                "unsupported",
                f"the conversation has an entry of format {version} that this release does not know",
                detail="newer_format",
                phase="history",
                hint="Upgrade agentkit. Nothing was changed.",
            )
        if entry["key"] != key:
            raise Corrupt("belongs to another conversation")
        if entry["n"] != position:
            raise Corrupt("is out of place: an entry is repeated or missing")
        entry |= {name: _CODECS[name][1](entry[name]) for name in entry.keys() & _CODECS.keys()}
        fields = _FIELDS[entry["type"]] | {"at": int | float}
        fields |= {} if entry["type"] in _OF_NO_RUN else {"run": str, "conversation": str}
        if version != _version_of(entry) or not all(
            isinstance(entry.get(name), kind) for name, kind in fields.items()
        ):
            raise Corrupt("is malformed")
        if isinstance(message := entry.get("message"), Message) and message.usage:
            _check_numbers(message.usage)
        if not 0 <= entry["at"] < 1e11:
            raise Corrupt("is from no possible time")
        if entry["type"] not in _OF_NO_RUN and not key.endswith(digest(entry["conversation"])):
            raise Corrupt("belongs to another conversation")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as exc:
        raise Corrupt("is malformed") from exc
    return entry


def unshared(entry: Entry, raw: bytes) -> Entry:
    """A copy of an entry that was just encoded as `raw`. No change to the caller's messages reaches it."""
    if message := entry.get("message"):
        return entry | {"message": _copy(message, None if _is_plain(message) else _load(raw)["message"])}
    if not (names := [*filter(entry.get, _CHANGEABLE)]):
        return entry
    stored = _load(raw)
    return entry | {name: _CODECS[name][1](stored[name]) for name in names}


def detached_message(message: Message) -> Message:
    """A copy of a stored message that shares nothing which can be changed."""
    return _copy(message, None if _is_plain(message) else _load(dump_json(message.to_dict())))


def _copy(message: Message, stored: Entry | None) -> Message:
    """What can be changed is read from the message's stored form. A plain message's text need not be held twice."""
    parts, metadata, usage = message.parts, None, message.usage
    if stored:
        parts, metadata = tuple(map(part_from_dict, stored["parts"])), stored.get("metadata")
    if usage and (usage.units or usage.by_model):
        usage = Usage.from_dict(copy_json(usage.to_dict()))
    return Message(message.role, parts, metadata, author=message.author, usage=usage)


def _check_numbers(usage: Usage) -> None:
    """A reply is stored with its usage as the model gave it, so all that can be read as a number is taken."""
    for count in (*(getattr(usage, name) for name in COUNTS if name != "requests"), *usage.units.values()):
        int(count or 0)
    float(usage.cost or 0)


def _version_of(entry: Entry) -> int:
    """An entry carries the format that brought its type."""
    return 2 if entry.get("type") in _SECOND_TYPES else 1


def _is_plain(message: Message) -> bool:
    for part in message.parts:
        if part.opaque is not None or isinstance(part, ToolCall) or getattr(part, "files", None):
            return False
    return not message.metadata


def _load(raw: bytes) -> Any:
    try:
        return load_json(raw)
    except ValueError:  # Arguments that were just within the limit on nesting are past it inside an entry.
        return json.loads(raw)
