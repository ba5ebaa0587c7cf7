"""The start of a run: with a new prompt, or where an earlier run was suspended or cut off."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message
from agentkit.conversations.entries import detached_message
from agentkit.conversations.recorder import Recorder
from agentkit.conversations.transcript import StoredRun, Transcript, add_message
from agentkit.run.approvals import not_awaited, stored_form
from agentkit.run.metering import counted
from agentkit.run.options import BUDGETS, changed
from agentkit.run.tool_calls import detached

if TYPE_CHECKING:
    from agentkit.run.state import RunState


async def open_run(state: RunState, prompt: Message | None) -> None:
    """Read the conversation and the memory, and only then write anything."""
    if prompt:
        prompt = state.add(prompt)
    transcript = await state.keeper.read()
    recalled: list[Message] = []
    if state.agent.recall:
        asked = [prompt] if prompt else _unfinished(transcript).messages
        recalled = await state.agent.recall.messages(state.run, asked[0].text if asked else "")
    if prompt:
        await state.keeper.join(lambda recorder: _begin(state, recorder, prompt))
    else:
        await state.keeper.join(lambda recorder: _continue(state, recorder))
        _restore(state)
        _inherit_bounds(state)
    if recalled:
        state.history = (*state.history, *recalled)


def _begin(state: RunState, recorder: Recorder, prompt: Message) -> None:
    runs = recorder.transcript.runs
    if runs and runs[-1].status == "suspended":
        hint = "Resume it with decisions, or delete the conversation."
        error = AgentError(
            "conflict",
            "the conversation has a suspended run",
            detail="suspended",
            operation="run",
            phase="history",
            hint=hint,
        )
        error.pending = tuple(map(detached, runs[-1].pending()))
        raise error
    recorder.note("begin", **state.request.stored_form())
    recorder.note("message", message=prompt)


def _continue(state: RunState, recorder: Recorder) -> None:
    """The decisions are written with the takeover, so that of two processes only one can make them."""
    stored, decisions = _unfinished(recorder.transcript), state.request.decisions
    if not {decision.call_id for decision in decisions} <= {call.id for call in stored.pending()}:
        raise not_awaited("run")
    state.continues = stored.latest
    recorder.note("begin", resumes=stored.latest)
    for decision in decisions:
        recorder.note("decided", **stored_form(decision))


def _restore(state: RunState) -> None:
    assert state.keeper.recorder
    stored = state.keeper.recorder.transcript.runs[-1]
    state.origin, state.history = stored.id, stored.history
    for message in stored.messages:
        add_message(state.messages, detached_message(message))
    state.started |= stored.started
    state.steering.unread += map(detached_message, stored.unread)
    state.approvals.asked.update(stored.asked)
    state.approvals.decided |= stored.decided
    state.approvals.open |= {call.id for call in stored.pending()}
    for decision in state.request.decisions:
        state.note_command(decision)


def _inherit_bounds(state: RunState) -> None:
    """The run's `tools` and budgets hold unless they are given again, and what it used still counts."""
    assert state.keeper.recorder
    stored, budget = state.keeper.recorder.transcript.runs[-1], state.budget
    if stored.tools is not None and state.request.options.get("tools") is None:
        state.offer({tool.name: tool for tool in state.tools if tool.name in stored.tools})
    given = state.request.given_limits
    kept = {name: stored.limits[name] for name in BUDGETS if name in stored.limits and name not in given}
    models = state.agent.models
    try:
        budget.limits = changed(budget.limits, kept or None, "limits")
        spent = [counted(message.usage) for message in stored.messages if message.usage]
    except (AgentError, TypeError, ValueError, OverflowError) as exc:
        raise state.agent.logs.store.corrupt(
            "run", "the stored run's limits or usage are malformed", exc
        ) from None
    budget.update({name: total for name, total in stored.totals.items() if name not in given})
    results = sum(message.role == "tool" for message in stored.messages)
    budget.carry_over(spent, results, models[0].pricer(state.request.settings) if models else None)


def _unfinished(transcript: Transcript | None) -> StoredRun:
    if not (transcript and transcript.runs) or transcript.runs[-1].status == "completed":
        message, hint = "the conversation has no unfinished run", "Check conversation, user and tenant."
        raise AgentError(
            "conflict", message, detail="nothing_to_resume", operation="run", phase="history", hint=hint
        )
    return transcript.runs[-1]
