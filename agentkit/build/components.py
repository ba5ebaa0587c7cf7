"""This module turns the entries of a config into components that are ready to open."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentkit.authoring.variables import open_with
from agentkit.config.agent import TOOLSET_OPTIONS, AgentConfig, ComponentConfig, Given
from agentkit.config.validation import validate
from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.models import Embedder
from agentkit.conversations.access import Access
from agentkit.hosting.components import Component, is_context_manager, lacking
from agentkit.hosting.host import ComponentHost
from agentkit.hosting.ownership import Owner, take
from agentkit.hosting.plugins import Plugin, check_plugin, import_in_time, load_plugin_in_time


class Planned(NamedTuple):
    """A component that is checked and not yet open.

    `target` is the given object or the plugin, for what can be read off it before it opens.
    """

    component: Component
    target: Any


@dataclass(slots=True, eq=False, repr=False)
class Planner:
    """The maker of components: it finds each entry's plugin, and validates its settings.

    It opens nothing. Each method adds its mistakes to `problems`, and then returns None.
    """

    owner: Owner
    objects: Mapping[int, Component]
    plugins: Mapping[str, Given]
    open_timeout: float
    find_embedder: Callable[[str], Awaitable[Embedder]]
    env_file: Given

    async def plan(self, config: ComponentConfig, problems: list[AgentError]) -> Planned | None:
        known = len(problems)
        settings = self._settings(config, problems)
        planned = (
            self._for_object(config, settings, problems)
            if config.is_object
            else await self._for_plugin(config, settings, problems)
        )
        if planned is None or len(problems) > known:
            return None
        planned.component.open_timeout = self.open_timeout
        return planned

    async def imported(self, given: Given, problems: list[AgentError]) -> Any:
        """The object that text such as `shop.orders:order_status` names. Other values are themselves."""
        if not isinstance(given.value, str):
            return given.value
        from agentkit.config.imports import import_object

        try:
            return await import_in_time(self.open_timeout, import_object, given.value, given.source.folder)
        except AgentError as exc:
            problems.append(given.locate(exc, "config"))
            return None

    def _settings(self, config: ComponentConfig, problems: list[AgentError]) -> dict[str, Any]:
        at, words = config.words, dict(config.words.value)
        verbatim = words.pop("settings", None)
        for name in TOOLSET_OPTIONS if config.kind == "toolset" else ():
            words.pop(name, None)
        if words.pop("options", None):
            text = "is reserved; a plugin's own setting of this name goes under `settings`"
            problems.append(at.source.problem((*at.path, "options"), text))
        if not isinstance(config.owned, bool):
            problems.append(at.source.problem((*at.path, "owned"), "should be True or False"))
        if not config.name.strip() or (config.kind == "provider" and ":" in config.name):
            problems.append(at.problem("a name cannot be blank, and a provider's cannot hold a colon"))
        if hasattr(verbatim, "model_fields_set"):
            verbatim = {name: getattr(verbatim, name) for name in verbatim.model_fields_set}
        if not isinstance(verbatim, Mapping | None):
            problems.append(at.source.problem((*at.path, "settings"), "should be a mapping"))
            return words
        for name in words.keys() & (verbatim or {}).keys():
            problems.append(at.source.problem((*at.path, name), "is given twice: here and under `settings`"))
        return words | dict(verbatim or {})

    def _for_object(
        self, config: ComponentConfig, settings: dict[str, Any], problems: list[AgentError]
    ) -> Planned:
        at = config.words
        for name in settings:
            problems.append(at.source.problem((*at.path, name), "unknown setting; a ready object takes none"))
        # What a context manager yields is checked once it has been entered.
        if not (config.owned and is_context_manager(config.use)) and (
            text := lacking(config.kind, config.use)
        ):
            problems.append(at.problem(text))
        return Planned(self.objects[id(config.use)], config.use)

    async def _for_plugin(
        self, config: ComponentConfig, settings: dict[str, Any], problems: list[AgentError]
    ) -> Planned | None:
        at = config.words
        try:
            plugin = await self._plugin(config, problems)
        except AgentError as exc:
            problems.append(at.locate(exc))
            problems[-1].component = config.label
            return None
        valid = validate(plugin.schema, settings, at.source, at.path, problems) if plugin else None
        if plugin is None or valid is None:
            return None
        component = self.owner.add(Component(config.kind, config.label, config.order))
        host = ComponentHost(
            config.name, at.source.folder, plugin.name, component, self.owner, self.find_embedder
        )
        added, file = self.env_file.value or {}, self.env_file.source.file

        def opener() -> AbstractAsyncContextManager[Any]:
            open_with(added, file)
            return plugin.open(valid, host)

        component.settings, component.opener = valid, opener
        return Planned(component, plugin.target)

    async def _plugin(self, config: ComponentConfig, problems: list[AgentError]) -> Plugin | None:
        if not isinstance(config.use, str):
            return check_plugin(config.kind, config.name, config.use)
        if config.use not in self.plugins:
            return await load_plugin_in_time(config.kind, config.use, self.open_timeout)
        known = len(problems)
        target = await self.imported(self.plugins[config.use], problems)
        return None if len(problems) > known else check_plugin(config.kind, config.use, target)


def claim_objects(config: AgentConfig, owner: Owner, problems: list[AgentError]) -> dict[int, Component]:
    """Return each object's component by the object's id. One given in several roles is still one."""
    roles: dict[int, list[ComponentConfig]] = {}
    for entry in config.handed:
        roles.setdefault(id(entry.use), []).append(entry)
    components = {}
    for key, entries in roles.items():
        last = entries[-1]
        # Within a role the last word holds. Lending it to a second role does not take it back from the first.
        latest = {entry.kind: entry.owned is not False for entry in entries if entry.owned is not None}
        owned = (any(latest.values()) or not latest) and not isinstance(last.use, type)
        if owned and not take(last.use):
            owned = False
            hint = "Give a new object, or lend this one with owned=False."
            problems.append(last.words.problem("this object belongs to an earlier build", hint=hint))
        # In the role that closes last, so that it outlives all that may use it.
        candidates = (Component(each.kind, each.label, each.order, each.use, owned=owned) for each in entries)
        components[key] = owner.add(min(candidates, key=lambda each: (each.rank[0], -each.rank[1])))
    return components


def access_to(
    kind: str, planned: dict[str, list[Component]], planner: Planner, default: ComponentConfig | None = None
) -> Access:
    """`planned` is filled in later, and holds the component of each kind that the config names."""
    config = default or ComponentConfig(kind, "memory", "memory", Given({}, (kind,)))
    planning = asyncio.Lock()

    async def find() -> Component:
        async with planning:
            if not planned.get(kind):
                problems: list[AgentError] = []
                if (made := await planner.plan(config, problems)) is None:
                    raise combine(problems)
                planned[kind] = [made.component]
        await planned[kind][0].open()
        return planned[kind][0]

    return Access(find)
