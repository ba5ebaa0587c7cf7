"""The end of a run: its work is waited for, its last records are written, and it gives a result or an error."""

from __future__ import annotations

import contextlib
import logging
import time
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.errors import AgentError, combine
from agentkit.contracts.events import Stopped, StopReason
from agentkit.contracts.messages import Message
from agentkit.contracts.usage import Usage
from agentkit.run.state import RunState

T = TypeVar("T", default=str, covariant=True)

_log = logging.getLogger("agentkit")
_REASONS: dict[str, StopReason] = {
    "cancelled": "cancelled",
    "timeout": "timeout",
    "approval_required": "suspended",
}
_LEAST_FOR_RECORDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class RunResult(Generic[T]):
    """A complete answer. `messages` are this run's new ones, the prompt first."""

    output: T
    messages: tuple[Message, ...] = field(repr=False)
    usage: Usage
    run_id: str
    agent: str
    audit: AuditRef | None = None


async def conclude(state: RunState) -> RunResult[Any]:
    """Follow the run's verdict. A record that cannot be written turns a success into an error."""
    output, exc = state.scope.verdict.result()
    error = (
        exc
        if isinstance(exc, AgentError | None)
        else AgentError("cancelled", "the run was interrupted", operation="run")
    )
    deadline = time.monotonic() + state.limits.close_timeout
    given_up = await state.scope.drain()
    state.concluded = True
    for each in given_up:
        _log.warning("%s", each.message)
    # Work that would not end must not use up the time for saying so.
    deadline = max(deadline, time.monotonic() + min(_LEAST_FOR_RECORDS, state.limits.close_timeout / 2))
    error = await _write_last_records(state, error, deadline)
    usage, audit = state.budget.usage, state.trail.reference if state.trail else None
    if error is None:
        state.feed.add(Stopped, {"reason": "completed", "usage": usage})
        run = state.run
        return RunResult(
            output=output,
            messages=tuple(state.messages),
            usage=usage,
            run_id=run.run_id,
            agent=run.agent,
            audit=audit,
        )
    error.supplementary, error.audit = (*error.supplementary, *given_up), audit
    error.usage, error.conversation, error.partial = usage, state.keeper.conversation, state.partial()
    state.feed.add(Stopped, {"reason": _reason(error), "usage": usage, "error": error})
    raise exc if isinstance(exc, KeyboardInterrupt) else error


async def _write_last_records(
    state: RunState, error: AgentError | None, deadline: float
) -> AgentError | None:
    try:
        await state.keeper.end(_reason(error), deadline - time.monotonic())
    except AgentError as failure:
        error = _with(failure, error)
    if state.trail:
        try:
            # Some time is kept for the correction, should the journal hang.
            await state.trail.terminate(
                _reason(error), error, state.budget.usage, (deadline - time.monotonic()) * 0.8
            )
        except AgentError as failure:
            if _reason(error) in ("completed", "suspended"):
                with contextlib.suppress(AgentError):
                    await state.keeper.end("error", deadline - time.monotonic())
            error = combine([failure, error]) if error else failure
    state.keeper.release()
    return error


def _with(failure: AgentError, error: AgentError | None) -> AgentError:
    """A suspension that was not saved cannot be resumed, so it is none."""
    return failure if error is None or error.kind == "approval_required" else combine([error, failure])


def _reason(error: AgentError | None) -> StopReason:
    return "completed" if error is None else _REASONS.get(error.kind, "error")
