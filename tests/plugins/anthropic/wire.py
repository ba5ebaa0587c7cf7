"""Replies in the Messages format, and a check of requests against the vendor's own types."""

import functools
import json
import types
import typing
from collections import abc

from tests.support.chat_server import Raw

THOUGHT = {"type": "thinking", "thinking": "Hm, é.", "signature": "c2ln"}
REDACTED = {"type": "redacted_thinking", "data": "c2VjcmV0"}


def text(words):
    return {"type": "text", "text": words}


def use(id="toolu_1", name="add", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def add(a: int = 0, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def event(kind, **fields):
    return (
        f"event: {kind}\r\ndata: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\r\n\r\n".encode()
    )


def events(*blocks, stop="end_turn"):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30}
    sent = [event("message_start", message={"content": [], "usage": usage}), event("ping"), event("news")]
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for name in ("text", "thinking", "signature", "input"):
            if name in block:
                value, start[name] = block[name], {} if name == "input" else ""
                kind, field = ("input_json", "partial_json") if name == "input" else (name, name)
                value = value if isinstance(value, str) else json.dumps(value)
                deltas += [{"type": f"{kind}_delta", field: piece} for piece in ("", value[:2], value[2:])]
        sent.append(event("content_block_start", index=index, content_block=start))
        sent += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        sent.append(event("content_block_stop", index=index))
    usage = {"input_tokens": None, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}}
    return [*sent, event("message_delta", delta={"stop_reason": stop}, usage=usage), event("message_stop")]


def reply(*blocks, **options):
    return Raw(*events(*blocks, **options))


def fits_the_sdk(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    # The SDK no longer lists these, which only older models and other servers take.
    rest = {name: value for name, value in body.items() if name not in ("temperature", "top_p")}
    return _fits(rest, MessageCreateParamsStreaming)


@functools.cache
def _hints(kind):
    return typing.get_type_hints(kind, include_extras=True)


def _fits(value, kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, abc.Iterable, abc.Sequence) or "SequenceNotStr" in str(origin):
        return isinstance(value, list) and all(_fits(each, arguments[0]) for each in value)
    if hasattr(kind, "__required_keys__"):
        hints = _hints(kind)
        required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(_fits(each, hints[name]) for name, each in value.items())
    return isinstance(value, origin or kind)
