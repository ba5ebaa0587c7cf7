"""An A2A task is one prompt with all that followed it, and its context is the conversation.

Tasks have no store of their own. A task's id names its conversation, and its prompt's metadata holds that id.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

from agentkit import AgentError, SavedRun
from agentkit_protocols.replies import asking, failure_of, inbox_notice, sorted_waits
from agentkit_protocols.threads import client_id_of, digest
from agentkit_serve import Caller, Outcome, Runs, Stream

Json = dict[str, Any]
State = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_REJECTED",
    "TASK_STATE_AUTH_REQUIRED",
]
_STATES = {
    "working": "WORKING",
    "completed": "COMPLETED",
    "suspended": "INPUT_REQUIRED",
    "cancelled": "CANCELED",
}
_TRIES = 100
_LOOK_EVERY = 0.5
WORKING = Outcome(status="working")


@dataclass(frozen=True, slots=True)
class Task:
    """A task, as far as it has come. `at` is when it last changed."""

    id: str
    outcome: Outcome = WORKING
    prompt: str | None = None
    at: datetime | None = None

    @property
    def context(self) -> str:
        return self.id.partition(".")[2]

    @property
    def state(self) -> str:
        return f"TASK_STATE_{_STATES.get(self.outcome.status, 'FAILED')}"

    @property
    def cursor(self) -> str:
        """Text that sorts tasks by their time, so that a new task does not move the pages of a list."""
        return f"{round(self.at.timestamp() * 1e6) if self.at else 0:018}-{digest(self.id)}"

    @property
    def is_over(self) -> bool:
        return self.outcome.status not in ("working", "suspended")


def task_id(seed: str, context: str) -> str:
    return f"{digest(seed)}.{context}"


class Tasks:
    """One caller's tasks."""

    def __init__(self, runs: Runs, caller: Caller) -> None:
        self._runs, self._caller, self._conversations = runs, caller, runs.agent.conversations

    async def find(self, id: str) -> Task | None:
        context = Task(id).context
        try:
            self._runs.desk(self._caller, context)
        except AgentError:
            return None
        for _ in range(_TRIES):  # A run is accepted a moment before it is stored.
            was_live = await self._runs.is_live(self._caller, context)
            if found := [task for task in await self.within(context) if task.id == id]:
                return found[0]
            if not was_live:
                break
            await asyncio.sleep(0.02)
        return None

    async def within(self, context: str) -> list[Task]:
        """The tasks of a conversation, the newest first."""
        is_live = await self._runs.is_live(self._caller, context)
        stored = await self._conversations.runs(context, **self._caller.owner)
        last_runs = {id: run for run in stored if (id := client_id_of(run)) and Task(id).context == context}
        tasks = []
        for id, run in reversed(last_runs.items()):
            outcome = await self._outcome(Task(id), run, is_last=run is stored[-1], is_live=is_live)
            tasks.append(Task(id, outcome, run.messages[0].text, run.updated_at))
        return tasks

    async def stream(self, task: Task) -> Stream | None:
        """The task's current or last stream. It has none once a later task is accepted, stored or not."""
        return await self._runs.find(self._caller, task.context, key=task.id)

    async def ended(self, task: Task, stream: Stream) -> Task:
        """Wait until the task stops. Its time is the store's, so that all who follow it are told the same."""
        outcome, at = await stream.outcome(), None
        with contextlib.suppress(AgentError):  # A store that is away must not hide how the task has ended.
            at = await self._changed(task.context)
        return replace(task, outcome=outcome, at=at)

    async def answered(self, task: Task) -> Task:
        """Wait until a task waits no longer, or for other calls. Any server may take the answer, so ask the store.

        If this server stops first, the task is returned as it is.
        """
        now = task
        while now.outcome == task.outcome and not self._runs.is_stopping:
            await asyncio.sleep(_LOOK_EVERY)
            try:
                if await self._changed(task.context) != now.at:
                    now = await self.find(task.id) or Task(task.id, Outcome(status="cancelled"))
            except AgentError as error:
                if not error.retryable:
                    raise
        return now

    async def _changed(self, context: str) -> datetime | None:
        saved = await self._conversations.get(context, **self._caller.owner)
        return saved.updated_at if saved else None

    async def _outcome(self, task: Task, run: SavedRun, *, is_last: bool, is_live: bool) -> Outcome:
        context = task.context
        if is_last and run.status == "running":
            is_live = is_live or await self._runs.is_live(self._caller, context)
        if is_last and is_live and await self.stream(task):
            return WORKING
        if run.status == "completed":
            return Outcome(status="completed", output=self._conversations.output_of(run.messages[-1]))
        if is_last and run.status == "suspended":
            waits = await self._conversations.waiting(context, **self._caller.owner)
            return Outcome(status="suspended", waiting=tuple(waits))
        if is_last and run.status != "cancelled" and (stream := await self.stream(task)):
            return await stream.outcome()
        return Outcome(status="cancelled" if run.status == "suspended" else run.status)

    def shown(self, task: Task, history_length: int | None = None) -> Json:
        shown: Json = {"id": task.id, "contextId": task.context, "status": self.status(task)}
        if task.outcome.status == "completed":
            shown["artifacts"] = [artifact([answer_part(task.outcome.output)])]
        if task.prompt and history_length != 0:
            shown["history"] = [_message(task, "ROLE_USER", [{"text": task.prompt}])]
        return shown

    def status(self, task: Task) -> Json:
        outcome, at = task.outcome, task.at or datetime.now(UTC)
        status: Json = {"state": task.state, "timestamp": at.isoformat().replace("+00:00", "Z")}
        if outcome.waiting:
            own, others = sorted_waits(self._runs, self._caller, outcome.waiting)
            lines = [*map(asking, own), inbox_notice(self._runs, self._caller, others)]
            pending = Outcome(status="suspended", waiting=tuple(own)).to_dict()["pending"]
            parts: list[Json] = [{"text": "\n\n".join(filter(None, lines))}, {"data": {"pending": pending}}]
            status["message"] = _message(task, "ROLE_AGENT", parts)
        elif task.is_over and (error := failure_of(outcome)):
            status["message"] = _message(task, "ROLE_AGENT", [{"text": str(error)}])
        return status


def answer_part(output: Any) -> Json:
    return {"text": output} if isinstance(output, str) else {"data": output}


def artifact(parts: Sequence[Json]) -> Json:
    return {"artifactId": "answer", "name": "answer", "parts": parts}


def _message(task: Task, role: str, parts: Sequence[Json]) -> Json:
    names = {"messageId": digest(f"{task.id}{role}{parts}"), "taskId": task.id, "contextId": task.context}
    return {**names, "role": role, "parts": parts}
