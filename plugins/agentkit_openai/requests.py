"""This module writes the body of a Chat Completions request, from messages and tools that are each encoded once."""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Sequence
from typing import Any

from agentkit import AgentError, File, Message, ModelRequest, Reasoning, Text, Tool, ToolCall, ToolResult
from agentkit.authoring import (
    cannot_send,
    dump_json,
    encode_once,
    file_text,
    load_json,
    safe_name,
    wire_name,
    with_extra,
)
from agentkit_openai.dialects import Dialect, Target, call_id

Json = dict[str, Any]

CHOICES = (None, "auto", "none", "required")
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_ALLOWANCES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_BRIDGE = b'{"role":"assistant","content":"OK."}'


def encode_request(request: ModelRequest, model: Target) -> bytes:
    """Return the JSON body that asks `model` for a reply."""
    messages, alternating = request.messages, model.family.alternating
    if alternating:  # Each turn must be a piece of its own, to be bridged.
        messages = [
            turn
            for each in messages
            for turn in (each.role == "assistant" and with_files_apart(each)) or [each]
        ]
    encoded = encode_once(messages, _encoder(model.origin, model.dialect.features, model.dialect))
    fields, offered = _fields(request, model), request.tools
    named = request.settings.tool_choice not in CHOICES and "tool_choice" not in request.settings.extra
    if named and model.open_server:
        # llama.cpp ignores a name, so that tool is the only one on offer.
        offered = [tool for tool in offered if tool.name == request.settings.tool_choice]
        fields["tool_choice"] = "required"
    head, tail = _around(fields, b"messages", encode_once(offered, _tool))
    strict = model.dialect.strict_turns or not model.family.user_after_result
    if model.dialect.routes and model.family.maker == "anthropic" and "cache_control" not in fields:
        return _between(head, _cache_marked(_in_order(encoded, strict)), tail)
    if not (strict or alternating):
        try:
            return _between(head, encoded, tail)
        except TypeError:  # There is a pair among them.
            pass
    return _between(head, _in_order(encoded, strict, alternating=alternating), tail)


def _cache_marked(encoded: list[bytes]) -> list[bytes]:
    """Claude caches only up to a mark. One ends the instructions, and one the request."""
    for at in {0, len(encoded) - 1} if encoded else ():
        *others, last = load_json(b"[%b]" % encoded[at])
        if (content := last["content"]) and (last["role"] == "system" or at == len(encoded) - 1):
            last["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
            texts = [part for part in last["content"] if part["type"] == "text"]
            for part in texts[-1:]:
                part["cache_control"] = {"type": "ephemeral"}
            encoded[at] = dump_json([*others, last])[1:-1]
    return encoded


def sampling(request: ModelRequest, model: Target) -> Json:
    """Return `temperature` and `top_p`, if the model takes them at the effort that it is told."""
    settings, family = request.settings, model.family
    told = settings.extra.get("reasoning")
    effort = told.get("effort") if isinstance(told, dict) else settings.extra.get("reasoning_effort")
    if not family.samples(effort or family.effort(settings.reasoning)):
        return {}
    temperature = settings.temperature and min(settings.temperature, family.most_temperature)
    return {"temperature": temperature, "top_p": settings.top_p}


def _between(head: bytes, messages: Sequence[Any], tail: bytes) -> bytes:
    """In one join, since each copy of a long conversation costs more than all the rest."""
    pieces = list(messages) or [b""]
    pieces[0] = head + pieces[0]
    pieces[-1] += tail
    return b",".join(pieces)


def join_body(fields: Json, name: bytes, conversation: bytes, tools: list[bytes]) -> bytes:
    """Return a body of either protocol. The tools in `fields`, which come from `extra`, join the agent's."""
    head, tail = _around(fields, name, tools)
    return b"".join((head, conversation, tail))


def _around(fields: Json, name: bytes, tools: list[bytes]) -> tuple[bytes, bytes]:
    """What comes before the conversation in a body, and what comes after it."""
    fields = dict(fields)
    added = fields.pop("tools", None) or ()
    if not isinstance(added, (list, tuple)):
        raise AgentError("invalid_config", "tools in the model setting extra should be a list")
    tools += map(dump_json, added)
    if not tools:  # Servers refuse these without tools.
        fields.pop("parallel_tool_calls", None)
        fields.pop("tool_choice", None)
    tail = b'],"tools":[%b]}' % b",".join(tools) if tools else b"]}"
    return b'%b,"%b":[' % (dump_json(fields)[:-1], name), tail


def finish_fields(fields: Json, request: ModelRequest, conversation: str, allowance_field: str) -> Json:
    """Lay `extra` over `fields`, and then the allowance, which `extra` can lower but never raise."""
    if extra := request.settings.extra:
        fields = {"model": fields["model"]} | with_extra(fields, extra, fixed=(conversation,))
    if (allowance := request.limits.output_tokens) is not None:
        for name in _ALLOWANCES:
            given = fields.pop(name, None)
            if name in extra and isinstance(given, int) and 0 < given < allowance:
                allowance = given
        fields[allowance_field] = allowance
    return fields


def _fields(request: ModelRequest, model: Target) -> Json:
    fields = {
        "model": model.name,
        "stream": True,
        "stream_options": {"include_usage": True},
        **model.defaults,
        **_chosen(request, model),
    }
    if request.output_schema is not None:
        from agentkit_openai.schemas import output_format

        fields["response_format"] = {
            "type": "json_schema",
            "json_schema": output_format(request.output_schema),
        }
    for name, other in model.dialect.renamed.items():
        if (value := fields.pop(name, None)) is not None and other:
            fields[other] = value
    fields = finish_fields(fields, request, "messages", model.dialect.max_tokens_field)
    if not fields.get("stream"):
        fields.pop("stream_options", None)
    return fields


def _chosen(request: ModelRequest, model: Target) -> Json:
    """The fields that stand for the model settings."""
    settings, choice = request.settings, request.settings.tool_choice
    chosen = {
        **sampling(request, model),
        "tool_choice": choice if choice in CHOICES else {"type": "function", "function": {"name": choice}},
        "seed": settings.seed,
        "stop": settings.stop or None,
        "parallel_tool_calls": settings.parallel_tool_calls,
    }
    if effort := model.family.effort(settings.reasoning):
        chosen |= _reasoning(effort, model.dialect)
    return {name: value for name, value in chosen.items() if value is not None}


def _reasoning(effort: str, dialect: Dialect) -> Json:
    on = effort != "none"
    if dialect.reasoning == "object":
        return {"reasoning": {"effort": effort}}
    if dialect.reasoning == "template":
        return {"reasoning_effort": effort, "chat_template_kwargs": {"enable_thinking": on}}
    if dialect.reasoning == "thinking":
        level = {"reasoning_effort": "low" if effort == "minimal" else effort} if on else {}
        return {"thinking": {"type": "enabled" if on else "disabled"}, **level}
    return {"reasoning_effort": effort}


def _tool(tool: Tool) -> bytes:
    function = {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
    return dump_json({"type": "function", "function": function})


def _in_order(encoded: Sequence[Any], strict_turns: bool, *, alternating: bool = False) -> list[bytes]:
    """A tool's message may be a pair, whose second half waits until the results have ended."""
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
    joined: list[bytes] = []
    for each in filter(None, ordered + waiting):
        after_tool = strict_turns and joined and joined[-1].startswith(b'{"role":"tool"')
        after_user = alternating and joined and joined[-1].startswith(b'{"role":"user"')
        if (after_tool or after_user) and each.startswith((b'{"role":"user"', b'{"role":"system"')):
            joined.append(_BRIDGE)
        joined.append(each)
    return joined


@functools.lru_cache(maxsize=256)
def _encoder(
    origin: str, features: frozenset[str], dialect: Dialect
) -> Callable[[Message], bytes | tuple[bytes, bytes]]:
    """One lasting function for each provider, as `encode_once` needs."""

    def encode(message: Message) -> bytes | tuple[bytes, bytes]:
        if message.role == "assistant":
            if turns := with_files_apart(message):
                return b",".join([each for each in map(encode, turns) if each and isinstance(each, bytes)])
            data = _assistant(message, origin, dialect)
            return (
                b""
                if dialect.strict_turns and not (data["content"] or "tool_calls" in data)
                else dump_json(data)
            )
        if message.role == "tool":
            return _results(message, features, dialect)
        content = []
        for part in message.parts:
            if isinstance(part, Text):
                content.append({"type": "text", "text": part.text})
            elif isinstance(part, File) and message.role == "user":
                content.append(_file(part, features, dialect))
            else:
                raise misplaced(part, message)
        # Every server takes a string, and not every one takes a list.
        if message.role == "system" or (len(content) <= 1 and all("text" in each for each in content)):
            return dump_json({"role": message.role, "content": "\n\n".join(each["text"] for each in content)})
        return dump_json({"role": message.role, "content": content})

    return encode


def with_files_apart(message: Message, origin: str = "") -> list[Message]:
    """If a model made files, its message without them, and a user's with them, as the protocols need.

    Those from `origin` stay, since its service takes them back as its own.
    """
    files = [part for part in message.parts if isinstance(part, File) and origin not in (part.opaque or ())]
    if not files:
        return []
    said = Message("assistant", [part for part in message.parts if part not in files])
    shown = Message("user", [Text("The assistant made these files:"), *files])
    return [shown, said] if message.tool_calls else [said, shown]  # Results must follow their calls.


def _assistant(message: Message, origin: str, dialect: Dialect) -> Json:
    data: Json = {"role": "assistant"}
    if dialect.needs_reasoning:
        data["reasoning_content"] = ""
    text, thought, calls = "", "", []
    for part in message.parts:
        own = (part.opaque or {}).get(origin) or {}
        if isinstance(part, Text):
            text += part.text
        elif isinstance(part, ToolCall):
            # A malformed call has no arguments here: servers refuse a history that holds broken JSON.
            function = {"name": wire_name(part.name), "arguments": dump_json(part.arguments).decode()}
            calls.append(
                {"id": call_id(part.id, dialect.call_ids), "type": "function", "function": function, **own}
            )
        elif isinstance(part, Reasoning):
            if own.get("field") == "think":
                text += f"<think>{part.text}</think>\n\n"
            elif own.get("field") == "thinking":
                thought += part.text
            elif "field" in own:
                data[own["field"]] = data.get(own["field"], "") + part.text
            if "details" in own:
                data["reasoning_details"] = own["details"]
        else:
            raise misplaced(part, message)
    content: str | list[Json] = text
    if thought:
        content = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        content += [{"type": "text", "text": text}] if text else []
    return data | ({"content": content or None, "tool_calls": calls} if calls else {"content": content})


def _results(message: Message, features: frozenset[str], dialect: Dialect) -> bytes | tuple[bytes, bytes]:
    """A tool's message takes only text, so its files follow in a user's."""
    results, files = [], []
    for part in message.parts:
        if not isinstance(part, ToolResult):
            raise misplaced(part, message)
        content = part.content or ("The result is in the files that follow." if part.files else "")
        id = call_id(part.call_id, dialect.call_ids)
        results.append(dump_json({"role": "tool", "tool_call_id": id, "content": content}))
        if part.files:
            files.append({"type": "text", "text": f"Files returned by tool call {id}:"})
            files += [_file(file, features, dialect) for file in part.files]
    if results and not files:
        return b",".join(results)
    return b",".join(results), dump_json({"role": "user", "content": files}) if files else b""


def _file(file: File, features: frozenset[str], dialect: Dialect) -> Json:
    if (text := file_text(file)) is not None:
        return {"type": "text", "text": text}
    kind, url = media(file)
    if kind.startswith("image/") and "images" in features:
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "application/pdf" and "documents" in features:
        if dialect.pdf_as_url:
            return {"type": "document_url", "document_url": url}
        if file.data is not None or dialect.fetches_files:
            return {"type": "file", "file": {"filename": file.name or "document.pdf", "file_data": url}}
    if kind in _AUDIO and file.data is not None and "documents" in features:
        return {"type": "input_audio", "input_audio": {"data": url.partition(",")[2], "format": _AUDIO[kind]}}
    hint = "Chat Completions takes images, and as bytes also text, PDF, WAV and MP3, if the service does."
    raise refused_file(file, hint)


def media(file: File) -> tuple[str, str]:
    """Return a file's plain media type, and a URL that names or holds it."""
    kind = file.media_type.partition(";")[0].strip().lower()
    return kind, file.url or f"data:{kind};base64,{base64.b64encode(file.data or b'').decode()}"


def refused_file(file: File, hint: str) -> AgentError:
    return cannot_send(f"a file of type {safe_name(file.media_type)}{' by URL' if file.url else ''}", hint)


def misplaced(part: object, message: Message) -> AgentError:
    return cannot_send(f"a {type(part).__name__} part in a message of role {message.role}")
