"""From `"provider:model"` to a model: opening providers as they are needed, and choosing among candidates."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from agentkit.build.planner import Planner
from agentkit.contracts.errors import AgentError, classify, combine
from agentkit.contracts.models import Embedder, Model
from agentkit.contracts.redaction import safe_name
from agentkit.hosting.components import Component, lacking
from agentkit.hosting.config import ComponentConfig, Given, object_name
from agentkit.run.metering import ChosenModel

_log = logging.getLogger("agentkit")
_KEPT_MODELS = 256

NAME_HINT = 'Write it as "provider:model", such as "openai:gpt-5". `agentkit plugins` lists the providers.'


def split_name(name: str) -> tuple[str, str] | None:
    provider, _, model = (part.strip() for part in name.partition(":"))
    return (provider, model) if provider and model else None


class Models:
    """An agent's providers. Each is opened at its first use, and at most once."""

    planner: Planner

    def __init__(self) -> None:
        self.providers: dict[str, Component | AgentError] = {}
        self._found: dict[str, ChosenModel] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    def component_of(self, candidate: Any) -> Component | AgentError:
        """The planned provider of a candidate, or the component of one that is an object."""
        if isinstance(candidate, str):
            return self.providers[candidate.partition(":")[0].strip()]
        return self.planner.objects[id(candidate)]

    async def select(self, candidates: Sequence[Any], needed: set[str]) -> ChosenModel:
        """Return the first usable candidate. Later ones are not opened."""
        errors: list[AgentError] = []
        for index, candidate in enumerate(candidates, 1):
            component = self.component_of(candidate)
            reports = getattr(component, "reports", 0)
            try:
                return await self._try(candidate, needed, probe=index < len(candidates))
            except AgentError as exc:
                # A download that broke off or stalled is to be tried again. Going on would start another.
                stalled = exc.kind == "timeout" and getattr(component, "reports", 0) > reports
                if stalled or exc.detail == "download_interrupted":
                    raise combine([exc, *errors]) from None
                # A missing extra was found earlier, but only now does it rule a candidate out.
                early = exc.phase not in ("open", "model_selection")
                errors.append(classify(exc, operation="build", phase="model_selection") if early else exc)
                if len(candidates) > 1:
                    name = safe_name(candidate if isinstance(candidate, str) else object_name(candidate))
                    fix = f" {exc.hint}" if exc.hint else ""
                    _log.warning(
                        "Skipping the model %s. %s [%s]%s", name, exc.message, exc.detail or exc.kind, fix
                    )
        raise combine(errors)

    async def for_run(self, candidate: str | Model) -> ChosenModel:
        """The model that one run names. An object is lent: it is neither opened nor closed."""
        if not isinstance(candidate, str):
            return ChosenModel(candidate.name, candidate)
        try:
            return self._found.get(candidate) or await self._find(candidate)
        except AgentError as exc:
            error = classify(exc, operation="run", phase="model_selection")
            error.kind = type(error.kind)("invalid_input") if error.kind == "invalid_config" else error.kind
            raise error from None

    async def embedder(self, name: str) -> Embedder:
        component, provider, model = await self._provider(name)
        if not hasattr(provider, "embedder"):
            raise AgentError(
                "unsupported", f"{component.label} offers no embedders", detail="capability_not_supported"
            )
        embedder: Embedder = await component.call("open", provider.embedder, model)
        return embedder

    async def _try(self, candidate: Any, needed: set[str], *, probe: bool) -> ChosenModel:
        if isinstance(candidate, str):
            chosen = await self._find(candidate)
        else:
            component = self.planner.objects[id(candidate)]
            model = await component.open()
            chosen = ChosenModel(model.name, model, component)
        try:
            chosen.require(needed)
        except Exception as exc:
            raise classify(exc, operation="build", phase="model_selection") from None
        if probe and chosen.component and (check := getattr(chosen.model, "probe", None)):
            await chosen.component.call("model_selection", check)
        return chosen

    async def _find(self, name: str) -> ChosenModel:
        component, provider, model_name = await self._provider(name)
        # Under a lock, so that runs which name one model together do not each load it.
        async with self._locks.setdefault(component.label, asyncio.Lock()):
            if name not in self._found:
                model = await component.call("model_selection", provider.model, model_name)
                if text := lacking("model", model):
                    error = AgentError("integration", text, detail="plugin_broken")
                    raise classify(
                        error, operation="build", phase="model_selection", component=component.label
                    )
                if len(self._found) >= _KEPT_MODELS:
                    del self._found[next(iter(self._found))]
                self._found[name] = ChosenModel(name, model, component)
            return self._found[name]

    async def _provider(self, name: str) -> tuple[Component, Any, str]:
        if (parts := split_name(name)) is None:
            raise AgentError("invalid_config", "the model's name has no provider", hint=NAME_HINT)
        provider, model = parts
        if provider not in self.providers:
            problems: list[AgentError] = []
            planned = await self.planner.plan(implied_provider(provider), problems)
            if planned is None:
                raise combine(problems)
            self.providers.setdefault(provider, planned.component)
        component = self.providers[provider]
        if isinstance(component, AgentError):
            raise component
        await component.open()
        return component, component.get(), model


def implied_provider(name: str, at: Given | None = None) -> ComponentConfig:
    """A provider that a model's name is the only mention of."""
    words = Given({}, at.path, at.source) if at else Given({}, ("providers", name))
    return ComponentConfig("provider", name, name, words)
