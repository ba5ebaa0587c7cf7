"""Putting an agent's middleware around a run, a model call or a tool call."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentkit.contracts.errors import AgentError, ToolError, classify
from agentkit.contracts.models import Delta, Model, ModelRequest, ModelResponse
from agentkit.hosting.components import Component
from agentkit.hosting.tasks import must_pass
from agentkit.run.metering import checked_response

Step = Callable[[Any], Awaitable[Any]]

_PHASES = {"around_run": "request", "around_model": "request", "around_tool": "tool"}


def around(middleware: Sequence[Component], method: str, innermost: Step, *context: Any) -> Step:
    """Return `innermost`, wrapped by each middleware that has `method`."""
    step = innermost
    for component in reversed(middleware):
        if hasattr(component.value, method):
            step = functools.partial(_pass_through, component, method, step, context)
    return step


async def _pass_through(
    component: Component, method: str, inner: Step, context: tuple[Any, ...], value: Any
) -> Any:
    from_inside: list[BaseException] = []

    async def proceed(changed: Any) -> Any:
        if not isinstance(changed, type(value)):
            raise AgentError(
                "integration", f"{method} should pass on a {type(value).__name__}", detail="plugin_broken"
            )
        try:
            return await inner(changed)
        except BaseException as exc:
            from_inside.append(exc)
            raise

    try:
        result = await getattr(component.get(), method)(value, *context, proceed)
        return checked_response(result) if method == "around_model" else result
    except BaseException as exc:
        if must_pass(exc) or exc in from_inside or (method == "around_tool" and isinstance(exc, ToolError)):
            raise
        raise classify(exc, operation="run", phase=_PHASES[method], component=component.label) from None


@dataclass(frozen=True, slots=True)
class WithMiddleware:
    """A model whose every attempt goes through `around_model`."""

    name: str
    inner: Model
    middleware: Sequence[Component]

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        step = around(self.middleware, "around_model", lambda changed: self.inner.complete(changed, emit))
        response: ModelResponse = await step(replace(request, model=self.name))
        return response
