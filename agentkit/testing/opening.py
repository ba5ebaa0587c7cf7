"""Opening one component by itself, the way that a build does."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from agentkit.build.builder import AgentBuilder
from agentkit.build.plan import Checker
from agentkit.hosting.ownership import Owner, add_notes, closing_error
from agentkit.testing.models import ScriptedModel


def with_component(builder: AgentBuilder[Any], kind: str, config: Mapping[str, Any]) -> AgentBuilder[Any]:
    """A copy of `builder` with the component, under the name of its plugin."""
    name = config["use"] if isinstance(config.get("use"), str) else "tested"
    fork = builder.copy()
    getattr(fork, f"with_{kind}")(name, **config)
    return fork


@contextlib.asynccontextmanager
async def open_component(
    kind: str, config: Mapping[str, Any], builder: AgentBuilder[Any] | None = None
) -> AsyncIterator[Any]:
    """Discover, validate, open and close a store, memory, runtime or middleware."""
    builder = with_component(builder or AgentBuilder(), kind, config).with_model(ScriptedModel())
    owner = Owner()
    try:
        plan = await Checker(builder._config, owner).check()
        yield await plan.components[kind][-1].open()
    except BaseException as exc:
        add_notes(exc, await owner.close())
        raise
    if failures := await owner.close():
        raise closing_error(failures)
