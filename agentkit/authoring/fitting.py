"""This module fits a request to what a model's family takes, whichever protocol then carries it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentkit.authoring.bodies import cannot_send
from agentkit.authoring.families import Family
from agentkit.authoring.wire_schemas import as_one_object, fit_schema, with_keys
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message, Text, ToolCall, encode_once
from agentkit.contracts.models import ModelRequest, ModelResponse
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.tools import Tool

_BRIDGE = Message("assistant", "OK.")
_OPENING = Message("user", "(The conversation begins.)")
_BREAK = Text("\n\n")

_Fit = tuple[Tool | None, Mapping[str, str]]
"""A tool with its schema fitted, and the new names of its arguments."""
_AS_IT_IS: _Fit = (None, {})


class FittedRequest:
    """A fitted request has its tools' schemas, its order of roles and its `tool_choice` as the model takes them.

    Send `request`, and pass the reply through `restore`. Give `forces=False` if the protocol cannot make a
    model call a tool, which is then asked for in words. Give `grammar=True` if the server uses an output
    schema only to hold the model to it, so that the model is shown it too. `hosted` are the types of hosted
    tool that the protocol has; any other is `unsupported`.
    """

    def __init__(
        self,
        request: ModelRequest,
        family: Family,
        *,
        forces: bool = True,
        grammar: bool = False,
        hosted: Collection[str] = (),
    ) -> None:
        for each in request.settings.hosted_tools or ():
            if each.type not in hosted:
                hint = "Choose a provider that has it. For OpenAI, the provider's api must be responses."
                raise cannot_send(f"the hosted tool {each.type}", hint)
        self._renamed: dict[str, Mapping[str, str]] = {}
        changes: dict[str, Any] = {}
        messages, tools, schema = request.messages, request.tools, request.output_schema
        fits = encode_once(tools, _tool_fitter(family.const, family.property_names))
        if fits.count(_AS_IT_IS) < len(fits):
            self._renamed = {fitted.name: names for fitted, names in fits if fitted and names}
            tools = [fitted or tool for tool, (fitted, _) in zip(tools, fits, strict=True)]
        if self._renamed:
            messages = [_with_arguments(message, self._renamed) for message in messages]
        if not (family.late_system and family.user_after_result) or family.alternating:
            messages = _in_order(messages, family)
        if schema is not None and grammar:
            text = f"Answer with nothing but JSON that fits this schema:\n{dump_json(dict(schema)).decode()}"
            messages = _instructed(messages, text)
        elif schema is not None:
            changes["output_schema"] = fit_schema(schema, const=family.const, names=None, renamed={})
        if (choice := request.settings.tool_choice) not in (None, "auto", "none"):
            chosen = _chosen(tools, choice)
            if not (chosen and forces and family.forced_tools):
                changes["settings"] = request.settings.model_copy(update={"tool_choice": None})
                if tools := chosen:
                    which = "one of the tools" if choice == "required" else f"the tool {choice}"
                    messages = _instructed(messages, f"You must call {which} now, before you answer.")
        if changes or messages is not request.messages or tools is not request.tools:
            request = replace(request, messages=messages, tools=tools, **changes)
        self.request = request

    def restore(self, response: ModelResponse) -> ModelResponse:
        """Return the reply with its calls' arguments under their own names."""
        if not self._renamed:
            return response
        back = {tool: {b: a for a, b in names.items()} for tool, names in self._renamed.items()}
        return replace(response, message=_with_arguments(response.message, back))


@functools.lru_cache(maxsize=16)
def _tool_fitter(const: bool, names: str | None) -> Callable[[Tool], _Fit]:
    """One lasting function for each subset of JSON Schema, as `encode_once` needs."""

    def fit(tool: Tool) -> _Fit:
        renamed: dict[str, str] = {}
        schema = fit_schema(as_one_object(tool.parameters), const=const, names=names, renamed=renamed)
        return _AS_IT_IS if schema == tool.parameters else (replace(tool, parameters=schema), renamed)

    return fit


def _with_arguments(message: Message, renamed: Mapping[str, Mapping[str, str]]) -> Message:
    if not any(call.name in renamed for call in message.tool_calls):
        return message
    parts = [
        replace(part, arguments=with_keys(part.arguments, renamed[part.name]))
        if isinstance(part, ToolCall) and part.name in renamed
        else part
        for part in message.parts
    ]
    return replace(message, parts=tuple(parts))


def _chosen(tools: Sequence[Tool], choice: str | None) -> Sequence[Tool]:
    """The tools that a forced choice leaves. A request with no tools, such as for a summary, forces nothing."""
    if choice == "required" or not tools:
        return tools
    if named := [tool for tool in tools if tool.name == choice]:
        return named
    hint = f"Use auto, none, required or one of: {', '.join(tool.name for tool in tools[:20])}."
    message = f'the model setting tool_choice names "{safe_name(str(choice))}", which is not on offer'
    raise AgentError("invalid_config", message, phase="request", hint=hint)


def _instructed(messages: Sequence[Message], text: str) -> list[Message]:
    if messages and messages[0].role == "system":
        return [Message("system", [*messages[0].parts, text]), *messages[1:]]
    return [Message("system", text), *messages]


def _in_order(messages: Sequence[Message], family: Family) -> list[Message]:
    """Move late system messages to the first, join turns of one role, and bridge what cannot be joined."""
    ordered: list[Message] = []
    if not family.late_system and any(message.role == "system" for message in messages[1:]):
        ordered.append(
            Message("system", [p for each in messages if each.role == "system" for p in each.parts])
        )
        messages = [each for each in messages if each.role != "system"]
    for message in messages:
        if (
            message.role == "assistant" and not message.parts
        ):  # It would be left out later, between two turns.
            continue
        role, last = message.role, ordered[-1].role if ordered else "system"
        if family.alternating and role == last and role in ("user", "assistant"):
            message = _joined(ordered.pop(), message)
        elif family.alternating and (last, role) == ("system", "assistant"):
            ordered.append(_OPENING)
        elif last == "tool" and role in ("user", "system") and not family.user_after_result:
            ordered.append(_BRIDGE)
        ordered.append(message)
    return ordered


def _joined(first: Message, second: Message) -> Message:
    """Plain texts become one, since not every server takes a list."""
    parts = (*first.parts, _BREAK, *second.parts)
    if first.role == "user" and all(isinstance(part, Text) for part in parts):
        return Message("user", f"{first.text}\n\n{second.text}")
    return Message(first.role, parts)
