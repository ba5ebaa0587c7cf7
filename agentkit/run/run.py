"""A `Run` is the caller's handle on one prompt. It queues, times and ends a run alike for every runtime."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Self

from typing_extensions import TypeVar

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.commands import Command
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.contracts.messages import Message
from agentkit.contracts.usage import Usage
from agentkit.hosting.tasks import Outcome, ending, must_pass, outcome, see_through, spawn
from agentkit.run.admission import Admission, Ticket
from agentkit.run.control import Control
from agentkit.run.events import Reader
from agentkit.run.middleware import around
from agentkit.run.options import AgentParts, RunRequest
from agentkit.run.parent import NO_PARENT, Parent
from agentkit.run.receipts import receipts
from agentkit.run.record import stop_reason
from agentkit.run.spec import Spec

if TYPE_CHECKING:
    from agentkit.contracts.events import AnyEvent

T = TypeVar("T", default=str, covariant=True)

_log = logging.getLogger("agentkit")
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

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data, without its `messages`."""
        return {
            "output": load_json(dump_json(self.output)),
            "usage": self.usage.to_dict(),
            "run_id": self.run_id,
            "agent": self.agent,
            "audit": self.audit and self.audit.to_dict(),
        }


class Run(Generic[T]):
    """One prompt on its way to one result. `async with` begins it, and leaving the block ends it."""

    def __init__(
        self,
        agent: AgentParts,
        request: RunRequest,
        admission: Admission,
        parent: Parent = NO_PARENT,
        *,
        watched: bool,
    ) -> None:
        self._spec = spec = Spec(agent, request, parent, watched=watched)
        self._record, self._scope = spec.facts, spec.scope
        self._admission, self._parent = admission, parent
        self._ticket = Ticket(admission, spec.scope.cancel)
        self._control = Control(agent.runtime, spec.facts, spec.scope, request.limits.close_timeout)
        self._carried_out = self._has_output = False
        self._usage: Usage | None = None
        self._task: asyncio.Task[Outcome] | None = None

    @property
    def run_id(self) -> str:
        return self._spec.run.run_id

    @property
    def capabilities(self) -> frozenset[str]:
        """The commands that this run takes."""
        return self._control.capabilities

    def is_delegated(self, event: AnyEvent) -> bool:
        """False, since every event here is of this run. A team's stream has those of delegates too."""
        return False

    async def __aenter__(self) -> Self:
        self._begin()
        if self._record.feed.watched:
            try:
                await self._control.await_session()
            except BaseException:
                await self.aclose()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[AnyEvent]:
        """Every event from the first, however late the reader comes. The last is `stopped`."""
        self._begin()
        return Reader(self._record.feed)

    async def result(self) -> RunResult[T]:
        """Wait for the answer, or raise the run's error. Cancelling this wait does not end the run."""
        task = self._begin()
        await ending(task)
        result: RunResult[T] = outcome(task).unwrap()
        return result

    async def aclose(self) -> None:
        """End the run if it is unfinished, and wait until none of its work is active."""
        self._scope.cancel("it was closed before it finished")
        if self._task and not self._task.done():
            await see_through(self._task, patient=self._ticket not in self._admission.enclosing())

    async def intervene(self, command: Command) -> None:
        """Steer the run. Returns once the command is accepted."""
        self._begin()
        await self._control.take(command)

    def _begin(self) -> asyncio.Task[Outcome]:
        if self._task is None:
            self._admission.check_open("run")
            self._record.begin(self._spec.agent.auditor, self._spec.request.prompt, self._parent.labels)
            self._record.limited_by(self._spec.limits)
            self._task = self._admission.live[self._ticket] = spawn("run", self._supervise)
            if not self._scope.ended:
                self._scope.spawn("the runtime or its model", self._work)
        return self._task

    async def _work(self) -> None:
        spec, scope = self._spec, self._scope
        try:
            if self._parent.before_queueing:
                scope.clock.start()
                if spec.request.prompt:
                    await self._record.save_journal()
                await self._parent.before_queueing()
                scope.clock.count(-1)
            await self._ticket.wait(self._record.saving.key)
            scope.clock.start()
            carry_out = around(spec.agent.middleware, "around_run", self._carry_out, spec.run)
            spec.serve_plugins()
            try:
                output = await carry_out(spec.request.asked)
            except AgentError as error:
                refused = error.detail == "invalid_output" and bool(spec.agent.checks)
                self._record.saving.withdrawn = refused or self._has_output
                raise
            await spec.close_with(output)
            if self._parent.before_completing:
                await self._parent.before_completing(output)
            scope.end(output)
        except BaseException as exc:
            if isinstance(exc, asyncio.CancelledError) and must_pass(exc):
                scope.cancel("its task was cancelled")
            else:
                scope.end(error=self._classified(exc))

    async def _carry_out(self, prompt: Message | None) -> Any:
        spec = self._spec
        if self._carried_out:
            raise AgentError(
                "integration", "around_run called proceed twice", detail="plugin_broken", operation="run"
            )
        self._carried_out = True
        try:
            await spec.prepare(prompt)
            async with spec.agent.runtime.get().start(spec) as session:
                await self._control.attach(session)
                try:
                    output = await session.result()
                finally:
                    self._control.answered = True
        except BaseException as exc:
            raise (exc if must_pass(exc) else self._classified(exc)) from None
        output = await spec.typed(output)
        self._has_output = True
        return output

    def _classified(self, exc: BaseException) -> BaseException:
        if isinstance(exc, KeyboardInterrupt) or (isinstance(exc, AgentError) and exc.operation == "run"):
            return exc
        return classify(exc, operation="run", phase="response", component=self._spec.agent.runtime.label)

    async def _supervise(self) -> RunResult[T]:
        try:
            await self._scope.decided
        except asyncio.CancelledError:  # The event loop is shutting down.
            self._scope.cancel("its task was cancelled")
        try:
            await self._control.settle()
            return await self._conclude()
        finally:
            self._record.feed.close()
            spec = self._spec
            spec.run._link.cut(self._usage)
            try:
                if spec.observers:
                    await spec.observers.finish(spec.limits.close_timeout)
            finally:
                self._ticket.leave()

    async def _conclude(self) -> RunResult[T]:
        """Follow the run's verdict: wait for its work, write its last records, and give a result or an error."""
        spec, record = self._spec, self._record
        output, exc = self._scope.verdict
        error = (
            exc
            if isinstance(exc, AgentError | None)
            else AgentError("cancelled", "the run was interrupted", operation="run")
        )
        deadline = time.monotonic() + spec.limits.close_timeout
        given_up = await self._scope.drain()
        spec.wind_up(error)
        for each in given_up:
            _log.warning("%s", each.message)
        # Work that would not end must not use up the time for saying so.
        deadline = max(deadline, time.monotonic() + min(_LEAST_FOR_RECORDS, spec.limits.close_timeout / 2))
        usage, resumable = spec.budget.usage, bool(spec.approvals.pending) and spec.agent.resumable
        self._usage = usage
        to_store = receipts(spec.budget) if record.saving.key or resumable else ()
        error = await record.end(error, usage, deadline, resumable=resumable, receipts=to_store)
        if error is None:
            record.feed.add("stopped", {"reason": "completed", "usage": usage})
            return RunResult(
                output=output,
                messages=tuple(record.messages),
                usage=usage,
                run_id=spec.run.run_id,
                agent=spec.run.agent,
                audit=record.audit,
            )
        error.supplementary, error.audit = (*error.supplementary, *given_up), record.audit
        error.usage, error.conversation, error.partial = usage, record.saving.conversation, spec.partial()
        record.feed.add("stopped", {"reason": stop_reason(error), "usage": usage, "error": error})
        raise exc if isinstance(exc, KeyboardInterrupt) else error
