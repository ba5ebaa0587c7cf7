"""An `AgentBuilder` describes an agent, in code or from a file."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from typing_extensions import TypeVar

from agentkit.build.agent import Agent
from agentkit.build.assembly import Building, assemble
from agentkit.build.storage import store_journals, store_only
from agentkit.config.agent import AgentConfig, Given
from agentkit.config.source import Source
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.keywords import (
    AuditKeywords,
    HistoryKeywords,
    LimitKeywords,
    ModelKeywords,
    RecallKeywords,
)
from agentkit.contracts.models import Model
from agentkit.contracts.tools import ApprovalPolicy, Tool
from agentkit.run.options import Instructions

if TYPE_CHECKING:
    from agentkit.build.blocking import SyncAgent

T = TypeVar("T", default=str)

_Words = Mapping[str, Any] | None


class AgentBuilder(Generic[T]):
    """The description of an agent. The `with_*` methods change it and return it.

    They do no I/O and raise nothing: `build()` reports every mistake. Tools, toolsets, providers and
    middleware add up; any other call replaces the one before.

    Where a method takes `use`, that is a plugin's name or a ready object, and defaults to `name`. The
    builder owns such an object unless it is lent with `owned=False`. Other words are the plugin's settings,
    and `settings` passes those whose names collide.
    """

    @overload
    def __init__(self: AgentBuilder[str], name: str = "agent") -> None: ...
    @overload
    def __init__(self, name: str = "agent", *, output: type[T]) -> None: ...
    @overload
    def __init__(self: AgentBuilder[Any], name: str = "agent", *, output: object) -> None: ...
    def __init__(self, name: str = "agent", *, output: object = str) -> None:
        self._config = AgentConfig()
        self._config.set("name", name)
        self._config.set("output", output)

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> AgentBuilder[Any]:
        """Read a YAML, TOML or JSON file, which is as trusted as code.

        A file that cannot be read or parsed raises here. Mistakes within it are reported by `build()`.
        """
        from agentkit.config.documents import read_document

        return _from_data(*read_document(path))

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> AgentBuilder[Any]:
        """Read a mapping with the keys of a config file."""
        from agentkit.config.documents import check_mapping

        return _from_data(check_mapping(config), Source(loose=True))

    @property
    def name(self) -> str:
        return self._config.name

    def copy(self) -> Self:
        """Return a builder that goes its own way from here."""
        fork = copy.copy(self)
        fork._config = self._config.copy()
        return fork

    def with_description(self, description: str) -> Self:
        """What the agent is for, as people and its teammates are told. Its own model is not sent it."""
        return self._set("description", description)

    def with_instructions(self, instructions: Instructions | None) -> Self:
        """Text, or a function of the `RunContext` that is called once for each run."""
        return self._set("instructions", instructions)

    def with_model(
        self,
        *candidates: str | Model,
        fallback: str | Model | Sequence[str | Model] = (),
        owned: bool = True,
        **settings: Unpack[ModelKeywords],
    ) -> Self:
        """The first usable candidate becomes the model. `settings` are those of `ModelSettings`."""
        flat = _flatten(candidates)
        self._set("model", flat[0] if len(flat) == 1 and flat[0] is not None else flat)
        self._set("fallback", fallback)._set("model_settings", settings or None)
        self._config.hand_over_models(owned=owned)
        return self

    def with_tools(self, *tools: Callable[..., Any] | Tool) -> Self:
        """Functions with typed parameters, sync or async, and `Tool` values."""
        for each in _flatten(tools):
            self._config.tools.append(Given(each, ("tools", len(self._config.tools))))
        return self

    def with_tool_selection(self, names: Iterable[str] | None) -> Self:
        """Offer only these tools. `[]` offers none, and None all."""
        # Copied now: an iterator would be spent by the first build, and the next would offer nothing.
        several = isinstance(names, Iterable) and not isinstance(names, str | bytes | Mapping)
        return self._set("tool_selection", list(names or ()) if several else names)

    def with_approval(self, policy: ApprovalPolicy) -> Self:
        """The policy of tools that have none of their own or of their toolset's. `"deny"` beats all."""
        return self._set("approval", policy)

    def with_output_check(self, check: Callable[[T, RunContext], object]) -> Self:
        """A function, sync or async, that sees each answer. If it raises `ToolError`, the model must correct it.

        Checks add up, and share `limits.output_retries` with the output type.
        """
        return self._set(
            "output_check", [*(each.value for each in self._config.get("output_check").items()), check]
        )

    def with_limits(self, **limits: Unpack[LimitKeywords]) -> Self:
        """The keywords are those of `Limits`."""
        return self._set("limits", limits)

    def with_history(self, **settings: Unpack[HistoryKeywords]) -> Self:
        """What a run is shown of its conversation: `compact`, `runs`, `tokens`, `summarize`, `replay` and `name`."""
        return self._set("history", settings)

    def with_recall(self, **settings: Unpack[RecallKeywords]) -> Self:
        """What a run is told from long-term memory: `scopes`, `limit`, `search`, and whether the model gets `tools`."""
        return self._set("recall", settings)

    def with_audit(self, *, owned: bool | None = None, **settings: Unpack[AuditKeywords]) -> Self:
        """Sign a journal of each run: in a `directory` or a `store`, with a `key`, and with `content` if asked.

        A store object is owned, unless `owned` is False or it is lent in another role.
        """
        self._set("audit", settings)._config.hand_over_journal_store(owned=owned)
        return self

    def with_stored_journals(self) -> Self:
        """If the audit, as it is now, names no directory and no store, send its journals to the agent's store."""
        store_journals(self._config, self._config)
        return self

    def store_only(self, member: str | None = None) -> AgentBuilder[Any]:
        """Return the builder of an agent that has only these `conversations`, and needs no model, key or server.

        `member` is what a team's builder takes. Here it must be None.
        """
        if member is not None:
            message = "a member's name is for a team's file, and this is one agent"
            raise AgentError("invalid_input", message, hint="Leave it out.")
        return builder_of(store_only(self._config, self._config))

    def with_plugin(self, name: str, plugin: object) -> Self:
        """Make a module or an object with hooks known by `name`, as if it were installed."""
        self._config.plugins[str(name)] = Given(plugin, ("plugins", str(name)))
        return self

    def with_provider(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """A provider, for models named `"name:model"`. It is opened only if one of them is tried."""
        return self._add("provider", name, use=use, owned=owned, settings=settings, **more)

    def with_toolset(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """A toolset. It also takes `prefix`, `include`, `exclude`, `optional` and `approval`."""
        return self._add("toolset", name, use=use, owned=owned, settings=settings, **more)

    def with_store(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """The `StateStore` that keeps conversations."""
        return self._add("store", name, use=use, owned=owned, settings=settings, **more)

    def with_memory(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """The `MemoryStore` that keeps long-term memory."""
        return self._add("memory", name, use=use, owned=owned, settings=settings, **more)

    def with_runtime(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """The `Runtime` that carries out runs, in place of the built-in loop."""
        return self._add("runtime", name, use=use, owned=owned, settings=settings, **more)

    def with_middleware(
        self, name: object, /, *, use: object = None, owned: bool = True, settings: _Words = None, **more: Any
    ) -> Self:
        """A `Middleware`. The first one given is the outermost."""
        return self._add("middleware", name, use=use, owned=owned, settings=settings, **more)

    def build(self) -> Building[Agent[T]]:
        """Await it, or use it in `async with`. It gives a whole agent, or one `AgentError` with all closed."""
        return Building(functools.partial(assemble, self._config.copy()))

    def build_sync(self) -> SyncAgent[T]:
        """The same, blocking."""
        from agentkit.build.blocking import SyncAgent

        return SyncAgent(self.build())

    def _set(self, key: str, value: object) -> Self:
        self._config.set(key, value)
        return self

    def _add(self, kind: str, name: object, /, **words: Any) -> Self:
        self._config.add(kind, name, words)
        return self


def _flatten(values: Iterable[Any]) -> list[Any]:
    """`f([a, b])` means `f(a, b)`."""
    return [each for given in values for each in (given if isinstance(given, list | tuple) else (given,))]


def _from_data(data: dict[str, Any], source: Source) -> AgentBuilder[Any]:
    from agentkit.config.files import config_from_data

    return builder_of(config_from_data(data, source))


def builder_of(config: AgentConfig) -> AgentBuilder[Any]:
    builder: AgentBuilder[Any] = AgentBuilder()
    builder._config = config
    return builder
