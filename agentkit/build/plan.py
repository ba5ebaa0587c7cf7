"""A `Plan` is a config of which all has been checked that can be before anything opens."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from agentkit.build.components import Planner, access_to, claim_objects
from agentkit.build.models import NAME_HINT, Models, implied_provider, split_name
from agentkit.config.agent import TOOLSET_OPTIONS, AgentConfig, ComponentConfig, Given
from agentkit.config.source import CODE
from agentkit.config.validation import as_text, validate
from agentkit.contracts.errors import AgentError, combine, did_you_mean
from agentkit.contracts.settings import Limits, ModelSettings, Settings
from agentkit.contracts.tools import Tool
from agentkit.conversations.access import Access
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.components import Component, is_context_manager, lacking
from agentkit.hosting.discovery import installed
from agentkit.hosting.ownership import Owner
from agentkit.run.output import Output, OutputCheck, output_of
from agentkit.tools.catalog import ToolSource, merge, missing, usable_tool
from agentkit.tools.functions import as_tool

if TYPE_CHECKING:
    from agentkit.audit.auditor import AuditSettings
    from agentkit.conversations.recall import Recall

S = TypeVar("S", bound=Settings)

_POLICIES = ("allow", "deny", "ask")
# A schema takes milliseconds to build, so what was not given is not validated.
_DEFAULT_LIMITS = Limits.model_construct()
_ALL_HISTORY = HistorySettings.model_construct()


@dataclass(slots=True, eq=False, repr=False)
class Plan:
    """A config with no known mistake. Nothing in it is open yet."""

    models: Models
    limits: Limits
    store: Access
    memories: Access
    components: dict[str, list[Component]]
    """The store, memory, runtime and middleware, by kind."""
    history: HistorySettings = _ALL_HISTORY
    recall: Recall | None = None
    audit: AuditSettings | None = None
    name: str = ""
    description: str = ""
    instructions: Any = None
    approval: Any = None
    settings: ModelSettings = field(default_factory=ModelSettings.model_construct)
    candidates: list[Any] = field(default_factory=list)
    fallbacks: list[Any] = field(default_factory=list)
    output: Output | None = None
    checks: list[OutputCheck] = field(default_factory=list)
    own_tools: list[tuple[str, Tool]] = field(default_factory=list)
    selection: tuple[str, ...] | None = None
    toolsets: list[ToolSource] = field(default_factory=list)

    @property
    def offers_tools(self) -> bool:
        return bool(self.own_tools or self.toolsets) and self.selection != ()

    def single(self, kind: str) -> Component | None:
        return next(iter(self.components.get(kind, ())), None)


class Checker:
    """The first half of a build: it makes a `Plan`, or raises every problem at once.

    Creating it takes ownership of the objects that the config holds.
    """

    def __init__(self, config: AgentConfig, owner: Owner) -> None:
        self._config = config
        # Copies, since a builder may be built again and these errors gain supplementary ones.
        self._problems = [Given(None, ()).locate(problem, "config") for problem in config.problems]
        objects = claim_objects(config, owner, self._problems)
        limits = self._limits()
        owner.close_timeout = limits.close_timeout
        models = Models()
        planned: dict[str, list[Component]] = {}
        self._planner = models.planner = Planner(
            owner, objects, config.plugins, limits.open_timeout, models.embedder, config.get("env_file")
        )
        store, memories = (
            access_to(kind, planned, self._planner, config.defaults.get(kind)) for kind in ("store", "memory")
        )
        self._plan = Plan(models, limits, store, memories, planned)
        for component in objects.values():
            component.open_timeout = limits.open_timeout

    async def check(self, *, needs_model: bool = True) -> Plan:
        """A config that will never run, such as that of a `Storage`, needs no model."""
        await self._check_values()
        self._check_remembering()
        await self._check_tools()
        for config in self._config.components.values():
            await self._check_component(config)
        await self._check_audit()
        await self._check_models(required=needs_model)
        if self._problems:
            # A value whose variable is unset is wrong in other ways too, which it would mislead to report.
            unset = tuple(f"{p.component}: " for p in self._config.problems if p.detail == "bad_variable")
            raise combine(
                p for p in self._problems if p.detail == "bad_variable" or not p.message.startswith(unset)
            )
        return self._plan

    def _section(self, schema: type[S], key: str) -> S | None:
        return section(schema, self._config.get(key), self._problems)

    def _limits(self) -> Limits:
        if self._config.get("limits").value is None:
            return _DEFAULT_LIMITS
        if limits := self._section(Limits, "limits"):
            return limits
        # The failed build still has objects to close, and plugins to load, within the times that were meant.
        given = self._config.get("limits").value
        times = (
            {k: v for k, v in given.items() if k in ("open_timeout", "close_timeout")}
            if isinstance(given, dict)
            else {}
        )
        return validate(Limits, times, CODE, (), []) or Limits()

    def _text(self, key: str) -> Any:
        given = self._config.get(key)
        return as_text(given.value, given.source, given.path)

    def _refuse(self, key: str, text: str, **fields: Any) -> None:
        self._problems.append(self._config.get(key).problem(text, **fields))

    async def _check_values(self) -> None:
        plan = self._plan
        plan.name, plan.instructions = self._text("name"), self._text("instructions")
        if not (isinstance(plan.name, str) and plan.name.strip()):
            self._refuse("name", "should be text that is not blank")
        elif plan.name != plan.name.strip():  # It keys conversations, so a stray space would hide them.
            self._refuse("name", "begins or ends with white space; remove it")
        if not (isinstance(plan.instructions, str | None) or callable(plan.instructions)):
            self._refuse("instructions", "should be text, or in code a function of the RunContext")
        described = self._text("description")
        plan.description = "" if described is None else described
        if not isinstance(plan.description, str):
            self._refuse("description", "should be text")
        await self._check_output(self._config.get("output"))
        for given in self._config.get("output_check").items():
            known = len(self._problems)
            plan.checks.append(await self._planner.imported(given, self._problems))
            if len(self._problems) == known and not callable(plan.checks[-1]):
                self._problems.append(given.problem("should be a function of the output and the RunContext"))
        if self._config.get("model_settings").value is not None:
            plan.settings = self._section(ModelSettings, "model_settings") or plan.settings
        plan.approval = await self._policy(self._config.get("approval"))

    def _check_remembering(self) -> None:
        plan = self._plan
        if self._config.get("history").value is not None:
            plan.history = self._section(HistorySettings, "history") or plan.history
        if plan.history.summarize and not self._config.get("model").value:
            self._refuse("history", "needs a model to write its summaries")
        if self._config.get("recall").value in (None, False):
            return
        from agentkit.conversations.recall import Recall, RecallSettings

        if recall := self._section(RecallSettings, "recall"):
            plan.recall = Recall(recall, plan.memories)
            plan.own_tools += [("recall.tools", as_tool(function)) for function in plan.recall.tools()]

    async def _check_audit(self) -> None:
        if self._config.get("audit").value in (None, False):
            return
        from agentkit.audit.auditor import AuditSettings

        audit = self._plan.audit = self._section(AuditSettings, "audit")
        if audit is None or audit.store is None or audit.store is False:
            return
        if audit.directory:
            self._refuse("audit", "takes a directory or a store, not both")
        if own := self._config.journal_store():
            if planned := await self._planner.plan(own, self._problems):
                self._plan.components["journals"] = [planned.component]
        elif not self._config.of_kind("store"):
            self._refuse("audit", "names the agent's own store, and it has none", hint="Add `store`.")

    async def _check_output(self, given: Given) -> None:
        try:
            if not isinstance(given.value, str):
                kind = given.value
            elif given.value.lower().endswith((".json", ".yaml", ".yml")):
                from agentkit.config.documents import read_document

                kind = read_document(given.source.folder / given.value)[0]
                if not kind:
                    raise AgentError("invalid_config", "the schema's file is empty")
            else:
                kind = None if given.value == "str" else await self._planner.imported(given, self._problems)
            self._plan.output = output_of(kind)
        except AgentError as exc:
            self._problems.append(given.locate(exc, "config"))

    async def _policy(self, given: Given) -> Any:
        policy = given.value
        if isinstance(policy, str) and ":" in policy:
            policy = await self._planner.imported(given, self._problems)
        if policy is None or callable(policy) or (isinstance(policy, str) and policy in _POLICIES):
            return policy
        self._problems.append(
            given.problem(f"should be a function or a policy{did_you_mean(policy, _POLICIES)}")
        )
        return None

    async def _check_tools(self) -> None:
        plan, known = self._plan, len(self._problems)
        for given in self._config.tools:
            before = len(self._problems)
            function = await self._planner.imported(given, self._problems)
            try:
                if len(self._problems) == before:
                    label = f"tools[{given.path[-1]}]" if isinstance(given.path[-1], int) else "tools"
                    plan.own_tools.append((label, usable_tool(function)))
            except AgentError as exc:
                self._problems.append(given.locate(exc, "config"))
        all_known = len(self._problems) == known and not self._config.of_kind("toolset")
        tools = merge(plan.own_tools, self._problems)
        given = self._config.get("tool_selection")
        if given.value is not None:
            from agentkit.tools.options import Selection

            words = {"tool_selection": given.value}
            if valid := validate(Selection, words, given.source, given.path[:-1], self._problems):
                plan.selection = valid.tool_selection
        if all_known:
            self._problems += missing(plan.selection or (), tools, "tool_selection")

    async def _check_component(self, config: ComponentConfig) -> None:
        if config.kind == "provider":
            await self._check_provider(config)
            return
        planned = await self._planner.plan(config, self._problems)
        if config.kind == "toolset":
            from agentkit.tools.options import ToolsetOptions

            at = config.words
            words = {name: at.value[name] for name in TOOLSET_OPTIONS if at.value.get(name) is not None}
            words["approval"] = await self._policy(
                Given(words.get("approval"), (*at.path, "approval"), at.source)
            )
            options = validate(ToolsetOptions, words, at.source, at.path, self._problems)
            if planned and options:
                source = ToolSource(planned.component, options, from_plugin=not config.is_object)
                self._plan.toolsets.append(source)
        elif planned:
            self._plan.components.setdefault(config.kind, []).append(planned.component)
            given_tools = self._config.tools or self._plan.own_tools or self._config.of_kind("toolset")
            if (
                config.kind == "runtime"
                and given_tools
                and not getattr(planned.target, "accepts_tools", True)
            ):
                text = "runs its own tools, and cannot take the agent's"
                fields = {"detail": "capability_not_supported", "hint": "Remove `tools` and `toolsets`."}
                self._problems.append(config.words.problem(text, kind="unsupported", **fields))

    async def _check_provider(self, config: ComponentConfig) -> None:
        found: list[AgentError] = []
        planned = await self._planner.plan(config, found)
        self._plan.models.providers[config.name] = planned.component if planned else found[0]
        # Among several candidates, one whose extra is not installed is skipped like any other that cannot serve.
        names = [given.value for given in self._config.get("model").items()]
        named = any(isinstance(name, str) and name.startswith(f"{config.name}:") for name in names)
        if not (named and len(names) > 1 and [error.detail for error in found] == ["missing_dependency"]):
            self._problems += found

    async def _check_models(self, *, required: bool) -> None:
        candidates = self._config.get("model").items()
        self._plan.candidates = [given.value for given in candidates]
        self._plan.fallbacks = [given.value for given in self._config.get("fallback").items()]
        if required and not candidates and not self._config.of_kind("runtime"):
            self._refuse("model", "is required", hint=NAME_HINT)
        for given in (*candidates, *self._config.get("fallback").items()):
            await self._check_model(given)

    async def _check_model(self, given: Given) -> None:
        providers = self._plan.models.providers
        if not isinstance(given.value, str):
            if not is_context_manager(given.value) and (text := lacking("model", given.value)):
                self._problems.append(given.problem(text, hint=NAME_HINT))
        elif (parts := split_name(given.value)) is None:
            self._problems.append(given.problem("needs a provider and a model", hint=NAME_HINT))
        elif parts[0] not in providers or self._is_skipped(parts[0]):
            near = did_you_mean(parts[0], providers) if parts[0] not in installed("provider") else ""
            if "did you mean" in near and parts[0] not in self._config.plugins:
                self._problems.append(
                    given.problem(
                        f"there is no such provider{near}", phase="discovery", detail="plugin_not_found"
                    )
                )
            else:
                await self._check_provider(implied_provider(parts[0], given))
                if isinstance(error := providers[parts[0]], AgentError):
                    self._plan.models.unusable[given.value] = error

    def _is_skipped(self, provider: str) -> bool:
        """Whether only models name this provider, and it lacks its extra. Each gets an error with its own place."""
        errors = self._plan.models.unusable.values()
        found = self._plan.models.providers[provider]
        return found in errors and found not in self._problems


def section(schema: type[S], given: Given, problems: list[AgentError]) -> S | None:
    """Return a section's settings, or None if it has mistakes. Nothing, or `true`, stands for the defaults."""
    value = {} if given.value is None or given.value is True else given.value
    return validate(schema, value, given.source, given.path, problems)
