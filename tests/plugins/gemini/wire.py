"""Gemini's replies, and a check of our requests against the types of Google's SDK."""

import json

from tests.support.chat_server import Raw, event


def chunk(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}}
    return event({"candidates": [candidate | ({"finishReason": finish} if finish else {})], **fields})


def say(*parts, finish="STOP", **fields):
    return Raw(chunk(*({"text": p} if isinstance(p, str) else p for p in parts), finish=finish, **fields))


def call(signature=None, id=None, **args):
    part = {"functionCall": {"name": "add", "args": args} | ({"id": id} if id else {})}
    return part | ({"thoughtSignature": signature} if signature else {})


def add(a: int = 0, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def checked(request):
    """The request's body, once the SDK's types, which refuse unknown keys, have taken all of it."""
    from google.genai import types

    kinds = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "generationConfig": types.GenerationConfig,
        "safetySettings": types.SafetySetting,
    }
    for name, value in request.body.items():
        assert kinds[name].model_config["extra"] == "forbid"
        for item in value if isinstance(value, list) else [value]:
            kinds[name].model_validate_json(json.dumps(item))
    return request.body
