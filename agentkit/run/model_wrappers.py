"""A model wrapper is a `Model` that adds one thing to another: limits and counting, retries, or a fallback."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from agentkit.authoring.bodies import is_text
from agentkit.authoring.threads import run_blocking
from agentkit.contracts.errors import AgentError, classify, combine
from agentkit.contracts.jsonio import utf8_size
from agentkit.contracts.messages import File, Message, ToolResult, derive, encode_once, message_size
from agentkit.contracts.models import FEATURES, Delta, Model, ModelRequest, ModelResponse, request_size
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Limits, ModelSettings
from agentkit.contracts.usage import Usage
from agentkit.hosting.components import Component
from agentkit.hosting.tasks import must_pass
from agentkit.run.budget import Budget, over_limit
from agentkit.run.prices import Pricer, pricer, table_is_loaded, window_in_table
from agentkit.run.scope import Clock

# Where a model does not say how large an allowance it takes. Servers refuse one above their cap.
_SAFE_ALLOWANCE = 4096
_FAILED = Usage(requests=1)
_NEEDED_BY_SOME = frozenset({"tools", "images", "documents"})
_log = logging.getLogger("agentkit")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
PATIENCE_BEFORE_FALLBACK = 10.0
ASKS_AGAIN = "asks_again"
"""The member of a model whose non-answers are asked for again, and the mark on each of its replies."""


@dataclass(slots=True, eq=False, repr=False)
class ChosenModel:
    """A model under its `"provider:model"` name, and the component that it lives by."""

    name: str
    model: Model
    component: Component | None = None

    @property
    def features(self) -> frozenset[str]:
        features = getattr(self.model, "features", None)
        return FEATURES if features is None else frozenset(features)

    @property
    def schema_with_tools(self) -> bool:
        return bool(getattr(self.model, "schema_with_tools", True))

    @property
    def allowance(self) -> int:
        """The largest that it is known to take."""
        return getattr(self.model, "max_output_tokens", None) or _SAFE_ALLOWANCE

    def window(self) -> int | None:
        known: int | None = getattr(self.model, "context_tokens", None)
        return known or window_in_table(self.name, getattr(self.model, "vendor", None))

    def pricer(self, settings: ModelSettings) -> Pricer:
        return pricer(self.name, getattr(self.model, "vendor", None), settings.prices)

    async def require_price(self, settings: ModelSettings, operation: str) -> None:
        """A cost limit cannot hold a model whose price is unknown."""
        if getattr(self.model, "reports_cost", False):
            return
        price, sample = self.pricer(settings), Usage(1, 1)
        if (price(sample) if table_is_loaded() else await run_blocking(price, sample)) is None:
            raise AgentError(
                "invalid_config" if operation == "build" else "invalid_input",
                f"limits.cost: the price of {safe_name(self.name)} is unknown",
                detail="unknown_price",
                operation=operation,
                phase="model_selection",
                hint="Give it under model_settings.prices, or limit tokens instead.",
            )

    def require(self, needed: set[str]) -> None:
        if missing := needed - self.features:
            message = f"{safe_name(self.name)} does not support {', '.join(sorted(missing))}"
            hint = "Choose a model that does."
            raise AgentError("unsupported", message, detail="capability_not_supported", hint=hint)


class Metered:
    """The wrapper that holds one attempt to the run's limits, counts its usage and classifies its failure."""

    def __init__(self, chosen: ChosenModel, budget: Budget, inner: Model) -> None:
        self.name, self._chosen, self._budget = chosen.name, chosen, budget
        self._inner, self._asks_again = inner, getattr(chosen.model, ASKS_AGAIN, False)

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        self._budget.check_cost()
        request = self._clamp(request)
        limits = request.limits
        if request_size(request) > limits.request_bytes:
            raise over_limit("request_bytes", limits.request_bytes, "request", "the request is over")
        room, live, ended, usage = limits.response_bytes, True, False, None

        def watch(delta: Delta) -> None:
            nonlocal room
            text = delta.text
            room -= len(text) if text.isascii() else utf8_size(text)
            if room < 0:
                raise _too_large(limits)
            if live:
                emit(delta)

        try:
            self._check_usable(request)
            usage = _FAILED
            response = await self._inner.complete(request, watch)
            usage, ended = counted(checked_response(response).usage), True
            if self._asks_again:
                response.message._derived[ASKS_AGAIN] = True
            if room < 0 or derive(response.message, message_size) > limits.response_bytes:
                raise _too_large(limits)
        except BaseException as exc:
            if must_pass(exc):
                raise
            phase = "response" if room < limits.response_bytes or usage not in (None, _FAILED) else "request"
            component = safe_name(self.name)
            error = classify(
                _too_large(limits) if room < 0 else exc,
                operation="run",
                phase=phase,
                component=component,
                remote=True,
            )
            if usage is _FAILED and isinstance(error.usage, Usage):
                usage = counted(error.usage)
            elif usage is _FAILED and error.kind == "unsupported" and error.detail != "model_not_found":
                usage = _FAILED if error.http_status else None  # The provider refused it before sending.
            raise error from None
        finally:
            live = False
            if usage and not ended and usage.output_tokens <= 1 and room < limits.response_bytes:
                usage = _estimate(usage, request, limits.response_bytes - room)
            if usage:
                self._budget.add(self.name, usage, self._chosen.pricer(request.settings))
        return response

    def _clamp(self, request: ModelRequest) -> ModelRequest:
        asked, left = _asked(request), self._budget.tokens_left()
        if left and (asked or left < self._chosen.allowance):
            asked.append(left)
        limits = request.limits
        if asked and min(asked) != limits.output_tokens:
            limits = limits.model_copy(update={"output_tokens": min(asked)})
        return (
            request
            if limits is request.limits and request.model == self.name
            else replace(request, limits=limits, model=self.name, _window=self._chosen.window)
        )

    def _check_usable(self, request: ModelRequest) -> None:
        if self._chosen.component:
            self._chosen.component.get()
        if not self._chosen.features >= _NEEDED_BY_SOME:
            needed = set().union(*encode_once(request.messages, _needs))
            self._chosen.require(needed | {"tools"} if request.tools else needed)


class Reserving:
    """The wrapper for a shared budget. Calls side by side would otherwise each be allowed all that is left."""

    def __init__(
        self, chosen: ChosenModel, budget: Budget, inner: Model, attempt: Attempt, clock: Clock
    ) -> None:
        self.name, self._chosen, self._budget = chosen.name, chosen, budget
        self._inner, self._attempt, self._clock = inner, attempt, clock

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        most = min(_asked(request), default=self._chosen.allowance)
        cost = 0.0
        if self._budget.limits_cost:
            read = sum(utf8_size(message.text) for message in request.messages) // 4
            cost = self._chosen.pricer(request.settings)(Usage(read, most)) or 0.0
        while released := self._budget.crowding(most):
            with contextlib.nullcontext() if self._budget.is_spending else self._clock.idle():
                await released.wait()
            await self._attempt.start_over()
        reserved = self._budget.reserve(most, cost)
        try:
            return await self._inner.complete(request, emit)
        finally:
            self._budget.release(reserved, cost)


def _asked(request: ModelRequest) -> list[int]:
    return [*filter(None, (request.limits.output_tokens, request.settings.max_tokens))]


def _too_large(limits: Limits) -> AgentError:
    return over_limit("response_bytes", limits.response_bytes, "response", "the reply is over")


def checked_response(response: Any) -> ModelResponse:
    if (
        isinstance(response, ModelResponse)
        and isinstance(response.message, Message)
        and response.message.role == "assistant"
        and response.finish in ("stop", "length", "filtered")
        and isinstance(response.usage, Usage)
    ):
        return response
    hint = 'Return ModelResponse(an assistant Message, finish="stop", "length" or "filtered", usage=Usage()).'
    raise AgentError("integration", "returned no valid ModelResponse", detail="malformed_response", hint=hint)


def counted(usage: Usage) -> Usage:
    """A count below zero would give budget back."""
    cost = usage.cost
    return Usage(
        _count(usage.input_tokens),
        _count(usage.output_tokens),
        _count(usage.cached_tokens),
        _count(usage.reasoning_tokens),
        requests=1,
        cost=None if cost is None or not math.isfinite(cost) else max(0.0, float(cost)),
        cache_write_tokens=_count(usage.cache_write_tokens),
        units={name: _count(count) for name, count in usage.units.items()},
        tier=usage.tier,
        estimated=usage.estimated,
    )


def _estimate(known: Usage, request: ModelRequest, written: int) -> Usage:
    """A reply that breaks off is billed too, though its counts come at its end. A token is about four bytes."""
    read = known.input_tokens or sum(utf8_size(message.text) for message in request.messages) // 4 + 1
    return replace(known, input_tokens=read, output_tokens=written // 4 + 1, estimated=True)


def _count(tokens: int) -> int:
    return max(0, int(tokens)) if tokens else 0


def _needs(message: Message) -> set[str]:
    parts = [
        each for part in message.parts for each in (part.files if isinstance(part, ToolResult) else (part,))
    ]
    files = [part for part in parts if isinstance(part, File) and not is_text(part)]
    return {"images" if file.media_type.startswith("image/") else "documents" for file in files}


class Attempt(Protocol):
    """What the run has made of the attempt that failed."""

    @property
    def shown(self) -> bool:
        """Whether a reader may have seen some of it, which another attempt would repeat."""

    async def start_over(self) -> None:
        """Forget it, and return when another may be made."""


@dataclass(slots=True, eq=False, repr=False)
class Retrying:
    """The wrapper that tries again after a passing error, unless the wait would outlast `patience` or the run."""

    name: str
    inner: Model
    attempt: Attempt
    clock: Clock
    patience: float = math.inf

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        failures = 0
        while True:
            try:
                return await self.inner.complete(request, emit)
            except AgentError as error:
                if not error.retryable or self.attempt.shown or failures >= request.limits.retries:
                    raise
                wait = _wait(error, failures)
                if wait > min(self.patience, self.clock.left):
                    raise
                _log.info("Trying again after at least %.1f s. %s", wait, error.message)
            failures += 1
            await asyncio.sleep(_spread(wait, self.clock.left))
            await self.attempt.start_over()


def _wait(error: AgentError, failures: int) -> float:
    """The least that must be waited."""
    if isinstance(error.retry_after, int | float) and error.retry_after >= 0:
        return error.retry_after
    return min(_LONGEST_WAIT, _FIRST_WAIT * 2.0 ** min(failures, 10)) * 0.75


def _spread(wait: float, time_left: float) -> float:
    """A little more, so that runs which failed together do not come back together."""
    import random

    return wait + random.uniform(0, min(wait / 3, _LONGEST_WAIT, (time_left - wait) / 2))


@dataclass(slots=True, eq=False, repr=False)
class Fallback:
    """The wrapper that asks each model in turn. If all fail, the error is the first one's."""

    name: str
    models: Sequence[Model]
    attempt: Attempt

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        errors: list[AgentError] = []
        for model in self.models:
            if errors:
                _log.warning("Falling back to %s. %s", safe_name(model.name), errors[-1].message)
                await self.attempt.start_over()
            try:
                return await model.complete(request, emit)
            except AgentError as error:
                if self.attempt.shown or not _another_may_serve(model, error):
                    raise combine([error, *errors]) from None
                errors.append(error)
        raise combine(errors)


def _another_may_serve(model: Model, error: AgentError) -> bool:
    """Not after a limit, a guardrail or a content filter: those are verdicts on the request."""
    own = error.component == safe_name(model.name)
    return own and error.kind in ("integration", "unsupported") and error.detail != "content_filtered"
