"""This module gathers an agent's own tools and its toolsets', filtered and named so that none shadows another."""

from __future__ import annotations

import dataclasses
import fnmatch
import logging
import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, classify, combine, did_you_mean
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.tools import Tool
from agentkit.hosting.components import Component
from agentkit.hosting.tasks import must_pass
from agentkit.tools.functions import as_tool
from agentkit.tools.policies import stricter
from agentkit.tools.schemas import CHECK, with_checked_arguments

if TYPE_CHECKING:
    from agentkit.tools.options import ToolsetOptions

_log = logging.getLogger("agentkit")
_SAFE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def safe_tool_name(name: str) -> str:
    """A name that every provider takes. One that must change gets a digest, so that two stay distinct."""
    if _SAFE.fullmatch(name):
        return name
    import hashlib

    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{(stem if _SAFE.match(stem) else '_' + stem)[:55]}_{digest}"


def check_tool(tool: Any) -> Tool:
    """Return `tool` if a run can rely on it."""
    if not isinstance(tool, Tool):
        problem = f"{safe_name(type(tool).__name__)} is not an agentkit.Tool"
    elif not isinstance(tool.name, str) or not tool.name:
        problem = "a tool has no name"
    elif not (
        isinstance(tool.parameters, Mapping) and isinstance(tool.description, str) and callable(tool.call)
    ):
        problem = f"tool {safe_name(tool.name)}: needs a description, a JSON Schema and an async call"
    elif not (callable(tool.approval) or tool.approval in (None, "allow", "deny", "ask")):
        problem = f'tool {safe_name(tool.name)}: approval should be "allow", "deny", "ask" or a function'
    elif not isinstance(tool.metadata, Mapping):
        problem = f"tool {safe_name(tool.name)}: metadata should be a mapping"
    elif tool.timeout is not None and not (
        isinstance(tool.timeout, int | float) and 0 < tool.timeout < math.inf
    ):
        problem = f"tool {safe_name(tool.name)}: timeout should be a number of seconds above zero"
    else:
        return tool
    raise AgentError("invalid_config", problem)


def usable_tool(given: Any) -> Tool:
    """Return a function or a `Tool` as a tool that checks its arguments and has a name that every provider takes."""
    tool = with_checked_arguments(check_tool(as_tool(given)))
    name = safe_tool_name(tool.name)
    return tool if name == tool.name else dataclasses.replace(tool, name=name)


class ToolSource:
    """A tool source is a toolset with its options. A plugin's tool cannot loosen the user's `approval`."""

    def __init__(self, component: Component, options: ToolsetOptions, *, from_plugin: bool) -> None:
        self.component, self.options, self._from_plugin = component, options, from_plugin
        self._listed: tuple[Tool, ...] = ()
        self._offered: list[Tool] = []

    async def list(self, run: RunContext | None) -> Sequence[Tool]:
        listed = tuple(await self.component.get().tools(run))
        # The same tools give the same values again, so that a provider encodes each only once.
        if len(listed) != len(self._listed) or not all(map(operator.is_, listed, self._listed)):
            self._offered = [self._offer(tool) for tool in map(check_tool, listed) if self._wanted(tool.name)]
            self._listed = listed
        return self._offered

    def unknown_names(self) -> Iterable[AgentError]:
        """A misspelt `exclude` would leave a tool on offer, so neither list may name one that is not there."""
        known = {name for tool in self._listed for name in (tool.name, self._name(tool.name))}
        for key in ("include", "exclude"):
            for name in getattr(self.options, key) or ():
                if not _matches(known, [name]) and (known or not self.options.optional):
                    yield _problem(f"{self.component.label}.{key}: {_no_tool(name, known)}")

    def go_without(self, error: AgentError) -> None:
        """Raise the toolset's failure, unless it is optional."""
        if not self.options.optional:
            raise error
        _log.warning("Going on without an optional toolset. %s", error.message)

    def _wanted(self, name: str) -> bool:
        names, include = {name, self._name(name)}, self.options.include
        return not _matches(names, self.options.exclude) and (include is None or _matches(names, include))

    def _name(self, name: str) -> str:
        return safe_tool_name(f"{self.options.prefix}_{name}" if self.options.prefix else name)

    def _offer(self, listed: Tool) -> Tool:
        tool = with_checked_arguments(listed)

        async def call(arguments: dict[str, Any], context: Any) -> Any:
            self.component.get()
            return await tool.call(arguments, context)

        vars(call)[CHECK] = getattr(tool.call, CHECK)
        approval = self.options.approval if tool.approval is None else tool.approval
        if tool.approval and self.options.approval and self._from_plugin:
            approval = stricter(tool.approval, self.options.approval)
        return dataclasses.replace(tool, name=self._name(tool.name), approval=approval, call=call)


class Catalog:
    """The catalog is all of an agent's sources of tools. It gives each run its tools."""

    def __init__(
        self,
        own: Sequence[tuple[str, Tool]],
        sources: Sequence[ToolSource],
        selection: Collection[str] | None,
    ) -> None:
        self._own, self._sources, self._selection = own, sources, selection
        self.tools: Mapping[str, Tool] = {}

    def brought(self, member: str) -> Iterable[tuple[Component, Any]]:
        """Each toolset that has this optional member, with its value."""
        for source in self._sources:
            if (value := getattr(source.component.value, member, None)) is not None:
                yield source.component, value

    def changed(self, run: RunContext) -> bool:
        """Whether a toolset has other tools for this run than it listed. Each is asked, so that each can reset."""
        return True in [
            bool(changed(run)) for _, changed in self.brought("tools_changed") if callable(changed)
        ]

    def settle(self, listings: Sequence[Sequence[Tool]], *, complete: bool) -> None:
        """Take what the toolsets listed at build, and raise every mistake that shows.

        Unless the listings are `complete`, a selected tool may belong to an optional toolset that failed.
        """
        problems = [problem for source in self._sources for problem in source.unknown_names()]
        tools = merge(self._labelled(listings), problems)
        if complete:
            problems += missing(self._selection or (), tools, "tool_selection")
        if problems:
            raise combine(problems)
        self.tools = self._select(tools)

    async def for_run(self, run: RunContext, selection: Collection[str] | None) -> Mapping[str, Tool]:
        """List the toolsets once. A run's `selection` narrows the agent's, and cannot widen it."""
        tools = self.tools
        if self._sources:
            problems: list[AgentError] = []
            tools = merge(
                self._labelled([await self._list(source, run) for source in self._sources]), problems
            )
            if problems:
                raise combine(problems)
            tools = self._select(tools)
        if selection is None:
            return tools
        for name in selection:
            if name not in tools:
                message = f"tools: {_no_tool(name, tools)}"
                raise AgentError("invalid_input", message, operation="run", phase="tool_listing")
        return {name: tool for name, tool in tools.items() if name in selection}

    async def _list(self, source: ToolSource, run: RunContext) -> Sequence[Tool]:
        try:
            return await source.list(run)
        except BaseException as exc:
            if must_pass(exc):
                raise
            source.go_without(
                classify(exc, operation="run", phase="tool_listing", component=source.component.label)
            )
            return ()

    def _labelled(self, listings: Sequence[Sequence[Tool]]) -> list[tuple[str, Tool]]:
        pairs = zip(self._sources, listings, strict=True)
        return [*self._own, *((source.component.label, tool) for source, tools in pairs for tool in tools)]

    def _select(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        if self._selection is None:
            return tools
        return {name: tool for name, tool in tools.items() if name in self._selection}


def merge(labelled: Iterable[tuple[str, Tool]], problems: list[AgentError]) -> dict[str, Tool]:
    """Return tools by name. Two with one name are a problem that names both sources."""
    tools: dict[str, Tool] = {}
    origins: dict[str, str] = {}
    for label, tool in labelled:
        if tool.name in origins:
            message = f'two tools are named "{tool.name}": from {origins[tool.name]} and from {label}'
            hint = "Rename one, or give a toolset `prefix` or `exclude`."
            problems.append(_problem(message, detail="duplicate_tool", hint=hint))
        else:
            tools[tool.name], origins[tool.name] = tool, label
    return tools


def missing(names: Iterable[str], tools: Collection[str], key: str) -> list[AgentError]:
    return [_problem(f"{key}: {_no_tool(name, tools)}") for name in names if name not in tools]


def _matches(names: Collection[str], patterns: Iterable[str]) -> bool:
    return any(name == each or fnmatch.fnmatchcase(name, each) for each in patterns for name in names)


def _no_tool(name: str, known: Iterable[str]) -> str:
    return f'there is no tool "{safe_name(name)}"{did_you_mean(name, known)}'


def _problem(message: str, **fields: Any) -> AgentError:
    return AgentError("invalid_config", message, operation="build", phase="tool_listing", **fields)
