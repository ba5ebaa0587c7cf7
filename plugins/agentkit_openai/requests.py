"""The body of a request, joined from messages and tools that are each encoded once."""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agentkit import AgentError, File, Message, ModelRequest, Reasoning, Text, Tool, ToolCall, ToolResult
from agentkit.authoring import dump_json, encode_once, safe_name

if TYPE_CHECKING:
    from agentkit_openai.provider import ChatModel

Json = dict[str, Any]

_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_TEXT = ("application/json", "application/xml", "application/yaml", "application/toml")


def encode_request(request: ModelRequest, model: ChatModel) -> bytes:
    """Return the JSON body that asks `model` for a reply."""
    fields = _fields(request, model)
    tools = encode_once(request.tools, _tool)
    try:
        tools += map(dump_json, fields.pop("tools", None) or ())
        if not tools:  # Servers refuse these without tools.
            fields.pop("parallel_tool_calls", None)
            fields.pop("tool_choice", None)
        head = dump_json(fields)
    except (TypeError, ValueError) as exc:
        raise AgentError("invalid_config", "the model setting extra is not JSON data", native=exc) from None
    messages = _join(encode_once(request.messages, _encoder(model.origin, model.features)))
    tail = b'],"tools":[%b]}' % b",".join(tools) if tools else b"]}"
    return b"".join((head[:-1], b',"messages":[', messages, tail))


def _fields(request: ModelRequest, model: ChatModel) -> Json:
    settings = request.settings
    fields = {
        "model": model.name,
        "stream": True,
        "stream_options": {"include_usage": True},
        **model.defaults,
    }
    chosen = {
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "seed": settings.seed,
        "stop": settings.stop or None,
        "parallel_tool_calls": settings.parallel_tool_calls,
        "reasoning_effort": settings.reasoning,
    }
    fields |= {name: value for name, value in chosen.items() if value is not None}
    if request.output_schema is not None:
        schema = {"name": "output", "schema": dict(request.output_schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    for name, value in settings.extra.items():
        if name == "messages":
            raise AgentError("invalid_config", "the model setting extra cannot set messages")
        if value is None and name in fields and name != "model":
            del fields[name]
        else:
            fields[name] = value
    if not fields.get("stream"):
        fields.pop("stream_options", None)
    if (allowance := request.limits.output_tokens) is not None:
        # It comes last, so that `extra` can lower it but never undo the run's budget.
        for name in ("max_tokens", "max_completion_tokens"):
            given = fields.pop(name, None)
            if name in settings.extra and isinstance(given, int) and 0 < given < allowance:
                allowance = given
        fields[model.max_tokens_field] = allowance
    return fields


def _tool(tool: Tool) -> bytes:
    function = {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
    return dump_json({"type": "function", "function": function})


def _join(encoded: Sequence[Any]) -> bytes:
    """Join messages. A tool's message may be a pair, whose second half waits until the results have ended."""
    try:
        return b",".join(encoded)
    except TypeError:
        ordered: list[bytes] = []
        waiting: list[bytes] = []
        for each in encoded:
            if isinstance(each, tuple):
                ordered.append(each[0])
                waiting.append(each[1])
            elif each.startswith(b'{"role":"tool"'):
                ordered.append(each)
            else:
                ordered += [*waiting, each]
                waiting.clear()
        return b",".join(filter(None, ordered + waiting))


@functools.lru_cache(maxsize=256)
def _encoder(origin: str, features: frozenset[str]) -> Callable[[Message], bytes | tuple[bytes, bytes]]:
    """One lasting function for each provider, as `encode_once` needs."""

    def encode(message: Message) -> bytes | tuple[bytes, bytes]:
        if message.role == "assistant":
            return dump_json(_assistant(message, origin))
        if message.role == "tool":
            return _results(message, features)
        content = []
        for part in message.parts:
            if isinstance(part, Text):
                content.append({"type": "text", "text": part.text})
            elif isinstance(part, File) and message.role == "user":
                content.append(_file(part, features))
            else:
                raise _misplaced(part, message)
        # Every server takes a string, and not every one takes a list.
        if message.role == "system" or (len(content) <= 1 and all("text" in each for each in content)):
            return dump_json({"role": message.role, "content": "\n\n".join(each["text"] for each in content)})
        return dump_json({"role": message.role, "content": content})

    return encode


def _assistant(message: Message, origin: str) -> Json:
    data: Json = {"role": "assistant"}
    text, calls = "", []
    for part in message.parts:
        own = (part.opaque or {}).get(origin) or {}
        if isinstance(part, Text):
            text += part.text
        elif isinstance(part, ToolCall):
            # A malformed call has no arguments here: servers refuse a history that holds broken JSON.
            function = {"name": part.name, "arguments": dump_json(part.arguments).decode()}
            calls.append({"id": part.id, "type": "function", "function": function, **own})
        elif isinstance(part, Reasoning):
            if own.get("field") == "think":
                text += f"<think>{part.text}</think>\n\n"
            elif "field" in own:
                data[own["field"]] = data.get(own["field"], "") + part.text
            if "details" in own:
                data["reasoning_details"] = own["details"]
        else:
            raise _misplaced(part, message)
    return data | ({"content": text or None, "tool_calls": calls} if calls else {"content": text})


def _results(message: Message, features: frozenset[str]) -> bytes | tuple[bytes, bytes]:
    """A tool's message takes only text, so its files follow in a user's."""
    results, files = [], []
    for part in message.parts:
        if not isinstance(part, ToolResult):
            raise _misplaced(part, message)
        content = part.content or ("The result is in the files that follow." if part.files else "")
        results.append(dump_json({"role": "tool", "tool_call_id": part.call_id, "content": content}))
        if part.files:
            files.append({"type": "text", "text": f"Files returned by tool call {part.call_id}:"})
            files += [_file(file, features) for file in part.files]
    if results and not files:
        return b",".join(results)
    return b",".join(results), dump_json({"role": "user", "content": files}) if files else b""


def _file(file: File, features: frozenset[str]) -> Json:
    kind = file.media_type.partition(";")[0].strip().lower()
    if file.data is not None and (kind.startswith("text/") or kind in _TEXT):
        try:
            text = file.data.decode("utf-16" if file.data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except UnicodeError:
            raise _unsupported("a text file that is not UTF-8 or UTF-16", "Convert it to UTF-8.") from None
        return {"type": "text", "text": f"[File: {file.name}]\n{text}" if file.name else text}
    encoded = base64.b64encode(file.data or b"").decode()
    if kind.startswith("image/") and "images" in features:
        return {"type": "image_url", "image_url": {"url": file.url or f"data:{kind};base64,{encoded}"}}
    if file.data is not None and "documents" in features:
        if kind == "application/pdf":
            data = f"data:{kind};base64,{encoded}"
            return {"type": "file", "file": {"filename": file.name or "document.pdf", "file_data": data}}
        if kind in _AUDIO:
            return {"type": "input_audio", "input_audio": {"data": encoded, "format": _AUDIO[kind]}}
    raise _unsupported(
        f"a file of type {safe_name(kind)}{' by URL' if file.url else ''}",
        "Chat Completions takes images, and as bytes also text, PDF, WAV and MP3, if the model does.",
    )


def _misplaced(part: object, message: Message) -> AgentError:
    return _unsupported(f"a {type(part).__name__} part in a message of role {message.role}", None)


def _unsupported(what: str, hint: str | None) -> AgentError:
    message = f"this model cannot be sent {what}"
    return AgentError("unsupported", message, detail="capability_not_supported", phase="request", hint=hint)
