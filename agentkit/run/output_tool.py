"""The wrapper that gets a typed answer from a model which cannot be given a schema."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message, Reasoning, Text
from agentkit.contracts.models import Delta, Model, ModelRequest, ModelResponse
from agentkit.contracts.tools import Tool
from agentkit.run.metering import ChosenModel

_DESCRIPTION = "Give the final answer. Call this last, by itself, once you have all that you need."


class OutputTool:
    """Offers the schema as a tool, and turns that tool's call into the JSON text that a native reply would be."""

    def __init__(self, inner: Model, chosen: ChosenModel) -> None:
        self.name, self._inner, self._chosen = inner.name, inner, chosen

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        schema, features = request.output_schema, self._chosen.features
        native = "output_schema" in features
        if schema is None or (native and (not request.tools or self._chosen.schema_with_tools)):
            return await self._inner.complete(request, emit)
        if native and request.messages[-1].metadata.get("correction"):
            # It has tried to answer, so it is done with tools, and the schema can hold it to the type.
            return await self._inner.complete(replace(request, tools=()), emit)
        if "tools" not in features:
            return await self._inner.complete(_in_words(request), emit)
        name = "final_result"
        while any(tool.name == name for tool in request.tools):
            name += "_"
        final = Tool(name=name, description=_DESCRIPTION, parameters=schema, call=_never)
        response = await self._inner.complete(
            replace(request, tools=(*request.tools, final), output_schema=None), emit
        )
        return replace(response, message=_without(name, response.message))


def _without(name: str, message: Message) -> Message:
    finals = [call for call in message.tool_calls if call.name == name]
    if not finals:
        return message
    if len(finals) < len(message.tool_calls):  # An answer given before the other calls' results is too early.
        return replace(message, parts=tuple(part for part in message.parts if part not in finals))
    answer = Text(finals[0].malformed or dump_json(finals[0].arguments).decode())
    return replace(message, parts=(*(part for part in message.parts if isinstance(part, Reasoning)), answer))


def _in_words(request: ModelRequest) -> ModelRequest:
    text = f"Answer with nothing but JSON that fits this schema:\n{dump_json(request.output_schema).decode()}"
    first, *rest = request.messages
    lead = (
        [Message("system", f"{first.text}\n\n{text}")]
        if first.role == "system"
        else [Message("system", text), first]
    )
    return replace(request, messages=(*lead, *rest), output_schema=None)


async def _never(*_: Any) -> None:
    """The call is taken out of the reply before any tool runs."""
