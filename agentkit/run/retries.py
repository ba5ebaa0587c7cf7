"""The wrappers that give a failed model call another chance: with the same model, and with the next."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.models import Delta, Model, ModelRequest, ModelResponse
from agentkit.contracts.redaction import safe_name
from agentkit.run.clock import Clock

_log = logging.getLogger("agentkit")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
PATIENCE_BEFORE_FALLBACK = 10.0


class Attempt(Protocol):
    """What the run has made of the attempt that failed."""

    @property
    def shown(self) -> bool:
        """Whether a reader may have seen some of it, which another attempt would repeat."""

    async def start_over(self) -> None:
        """Forget it, and return when another may be made."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Retrying:
    """Tries again after an error that can pass, unless the wait would outlast `patience` or the run."""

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
                _log.info("Trying again in %.1f s. %s", wait, error.message)
            failures += 1
            await asyncio.sleep(wait)
            await self.attempt.start_over()


def _wait(error: AgentError, failures: int) -> float:
    import random

    if isinstance(error.retry_after, int | float) and error.retry_after >= 0:
        return error.retry_after
    # Spread out, so that runs which failed together do not come back together.
    return min(_LONGEST_WAIT, _FIRST_WAIT * 2.0 ** min(failures, 10)) * random.uniform(0.75, 1)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Fallback:
    """Asks each model in turn. If all fail, the error is the first one's."""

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
