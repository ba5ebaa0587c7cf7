"""This module defines providers, and the models and embedders that they offer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from agentkit.contracts.context import RunContext
from agentkit.contracts.jsonio import dump_json, utf8_size
from agentkit.contracts.messages import Message, encode_once, message_size
from agentkit.contracts.settings import Limits, ModelSettings
from agentkit.contracts.tools import Tool
from agentkit.contracts.usage import Usage

FEATURES = frozenset({"tools", "images", "documents", "output_schema"})


@dataclass(frozen=True, slots=True)
class Delta:
    """A delta is a piece of a reply, as it arrives.

    If the request has `streams_calls`, it may be a piece of a tool call's `arguments`. It then has the call's
    `index` among the reply's calls, and its `call_id` and `name`. The kind `output` is the core's own.
    """

    text: str
    kind: Literal["text", "reasoning", "arguments", "output"] = "text"
    index: int = field(default=0, kw_only=True, repr=False)
    call_id: str = field(default="", kw_only=True, repr=False)
    name: str = field(default="", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """A request is all that a model is given in one call.

    Instructions come first in `messages`, as a system message. `limits.output_tokens` is the allowance to
    send, already clamped to the run's budget; with None, send none. `model` is the
    `"provider:model"` that is being asked. A request is `aside` if it is no turn of the run, such as a summary.
    """

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    output_schema: Mapping[str, Any] | None = None
    settings: ModelSettings = field(default_factory=ModelSettings)
    limits: Limits = field(default_factory=Limits)
    run: RunContext = field(default_factory=lambda: RunContext(run_id="", agent=""))
    model: str = field(default="", kw_only=True)
    streams_calls: bool = field(default=False, kw_only=True, compare=False)
    aside: bool = field(default=False, kw_only=True)
    _window: Callable[[], int | None] | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def context_tokens(self) -> int | None:
        """The model's window, or None. It is looked up when read, since the price table is slow to load."""
        return self.settings.context_tokens or (self._window() if self._window else None)


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """A response is a model's whole reply. The core counts the request, and makes call ids unique."""

    message: Message
    finish: Literal["stop", "length", "filtered"] = "stop"
    usage: Usage = field(default_factory=Usage)


class Model(Protocol):
    """A model answers requests.

    Optional members: `async probe()`, a cheap live check; `features`, a set out of `tools`, `images`,
    `documents` and `output_schema` (absent: all); `max_output_tokens`, the largest allowance that it takes;
    `context_tokens`, its window, or None; `asks_again = True` if a reply that is no answer should be asked for again;
    `schema_with_tools = False` if an output schema keeps it from calling tools; `vendor`, its provider's id in
    the price table; `reports_cost = True` if its replies bring their own `usage.cost`.
    """

    @property
    def name(self) -> str: ...

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        """Return the whole reply, passing its pieces to `emit` on the way. Raise if it breaks off."""


class Embedder(Protocol):
    """An embedder turns texts into vectors. `name` tells apart embedders whose vectors must not be mixed."""

    @property
    def name(self) -> str: ...

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """Return one vector for each text, in order."""


class Provider(Protocol):
    """A provider offers models by name. It may also have `async embedder(name)`."""

    async def model(self, name: str) -> Model:
        """Return the model, or raise `unsupported` for one that it cannot serve."""


def request_size(request: ModelRequest) -> int:
    """The bytes of content in a request's messages, tools and output schema."""
    size = sum(encode_once(request.messages, message_size)) + sum(encode_once(request.tools, _tool_size))
    return size + len(dump_json(dict(request.output_schema))) if request.output_schema else size


def _tool_size(tool: Tool) -> int:
    return len(tool.name) + utf8_size(tool.description) + len(dump_json(dict(tool.parameters)))
