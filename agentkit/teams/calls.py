"""One message to a member, through any handoffs, to its answer."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Generator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from agentkit.contracts.commands import Command
from agentkit.contracts.errors import AgentError
from agentkit.contracts.events import AnyEvent
from agentkit.contracts.messages import Prompt
from agentkit.hosting.tasks import Outcome, outcome, see_through, spawn, wait_for_all
from agentkit.run.approvals import Upstream
from agentkit.run.budget import UNLIMITED, Budget
from agentkit.run.ending import RunResult
from agentkit.run.feed import Reader
from agentkit.run.run import Run
from agentkit.teams.handoffs import Thread
from agentkit.teams.members import Member
from agentkit.teams.policy import Identity, Kind, Party
from agentkit.teams.post import Post
from agentkit.teams.tree import Office, Tree

current_call: ContextVar[TeamRun | None] = ContextVar("agentkit_team_call", default=None)


@dataclass(frozen=True, slots=True, repr=False)
class Envelope:
    """A message that the policy has allowed."""

    kind: Kind
    sender: Party
    member: Member
    prompt: Prompt | None
    options: dict[str, Any]

    def labels(self) -> dict[str, Any]:
        """What the journal's first record says of it."""
        to, by = self.member.identity, self.sender
        labels = {
            "kind": self.kind,
            "recipient": to.name,
            "recipient_id": str(to),
            "definition_hash": to.definition,
        }
        return labels | (
            {"sender": by.name, "sender_id": str(by)} if isinstance(by, Identity) else {"sender": by}
        )


class TeamRun:
    """Like a `Run`, but its one stream has every member's events, each with its own run's id and `seq`.

    Commands go to the member that holds the conversation. Awaiting it is the same as `result()`.
    """

    _run: Run[Any]

    def __init__(
        self,
        office: Office,
        tree: Tree,
        envelope: Envelope,
        parent: TeamRun | None = None,
        *,
        thread: Thread | None = None,
        upstream: Upstream | None = None,
    ) -> None:
        self._office, self._tree, self._envelope, self._upstream = office, tree, envelope, upstream
        self._above: tuple[TeamRun, ...] = (*parent._above, parent) if parent else ()
        self._parent_id = parent.run_id if parent else None
        self._budget = Budget(UNLIMITED, parent._run._state.budget if parent else tree.budget)
        self._thread = thread or Thread.of(envelope.member, envelope.options)
        self._task: asyncio.Task[Outcome] | None = None
        self._accepted = asyncio.get_running_loop().create_future()
        self._commands: list[tuple[Command, asyncio.Future[Outcome]]] = []
        self._handed_to: Member | None = None
        self._finished: list[Thread] = []
        self._held: list[Member] = []
        self._running = self._closed = False
        self._member, self._run = envelope.member, self._new_run(envelope)

    @property
    def run_id(self) -> str:
        """The run of the member that holds the conversation."""
        return self._run.run_id

    @property
    def capabilities(self) -> frozenset[str]:
        return self._run.capabilities

    def is_delegated(self, event: AnyEvent) -> bool:
        """Whether an event is of a run that answers another member, and not the caller."""
        return event.run_id in self._tree.delegated

    async def __aenter__(self) -> Self:
        self._begin()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[AnyEvent]:
        self._begin()
        return Reader(self._tree.feed)

    def __await__(self) -> Generator[Any, None, RunResult[Any]]:
        return self.result().__await__()

    async def result(self) -> RunResult[Any]:
        """Wait for the answer, or raise the error. Cancelling this wait does not end the call."""
        task = self._begin()
        await wait_for_all([task])
        value, error = outcome(task)
        if isinstance(error, asyncio.CancelledError):
            raise AgentError("cancelled", "the call was cancelled before its run began", operation="run")
        result: RunResult[Any] = Outcome(value, error).unwrap()
        return result

    async def intervene(self, command: Command) -> None:
        """Steer the run. Returns once the command is accepted."""
        task = self._begin()
        if self._running:
            return await self._run.intervene(command)
        self._commands.append((command, done := asyncio.get_running_loop().create_future()))
        await asyncio.wait([task, done], return_when=asyncio.FIRST_COMPLETED)
        if not done.done():
            raise AgentError("closed", "the run has finished", operation="intervene")
        done.result().unwrap()

    async def aclose(self) -> None:
        """End the call if it is unfinished, and wait until no work of any member in it is active."""
        self._stop()
        if self._task:
            inside = (caller := current_call.get()) is not None and self in (*caller._above, caller)
            await see_through(self._task, patient=not inside)

    def _stop(self) -> None:
        if not self._closed:
            self._closed = True
            self._run._state.scope.cancel("it was closed before it finished")
            if self._task and not self._running:
                self._task.cancel()

    def _begin(self) -> asyncio.Task[Outcome]:
        if self._task is None:
            self._office.check_open("run")
            self._office.live.add(self)
            self._hold(self._envelope.member)
            self._task = spawn("team call", self._drive)
            self._task.add_done_callback(self._leave)
        return self._task

    def _hold(self, member: Member) -> None:
        """Keep a member open for this call, even if it is replaced."""
        self._held.append(member)
        self._office.registry.count_calls(member, 1)

    def _leave(self, _: object) -> None:
        self._office.live.discard(self)
        for member in self._held:
            self._office.registry.count_calls(member, -1)
        if not self._above:
            self._tree.feed.close()

    async def _drive(self) -> RunResult[Any]:
        current_call.set(self)
        envelope = self._envelope
        async with self._thread.turn(self._office, [each._thread for each in self._above]):
            if holder := await self._thread.holder(self._office.registry):
                self._hand_over(replace(envelope, kind="handoff", sender=holder[0], member=holder[1]))
            async with Post(self._office.bus, envelope, self._run._state) as post:
                self._run._state.admit = lambda: self._admit(post)
                result = await self._converse()
                post.answer(result)
        for thread in self._finished:  # The results of these delegations are saved with this run now.
            with contextlib.suppress(AgentError):
                await thread.erase()
        return result

    async def _admit(self, post: Post) -> None:
        """The message is on record before it is queued, and queued before it has any effect."""
        state = self._run._state
        if state.trail and state.request.prompt:
            await state.trail.save()
        await post.request()
        self._accepted.set_result(None)

    async def _converse(self) -> RunResult[Any]:
        options = self._envelope.options
        while True:
            try:
                result = await self._run_to_end()
            except AgentError as error:
                error.usage = self._budget.usage
                raise
            member, self._handed_to = self._handed_to, None
            if member is None:
                return replace(result, usage=self._budget.usage)
            # What belongs to the member that was asked does not go on to the next.
            options = {
                k: v
                for k, v in options.items()
                if k not in ("decisions", "instructions", "model", "model_settings", "tools")
            }
            if not self._thread.is_stored:
                options["history"] = [*(options.get("history") or ()), *result.messages]
            prompt: Any = result.messages[0]
            self._hand_over(
                Envelope("handoff", self._member.identity, member, prompt, options), after=result.run_id
            )

    async def _run_to_end(self) -> RunResult[Any]:
        self._running = True
        try:
            async with self._run as run:
                while self._commands:
                    command, done = self._commands.pop(0)
                    try:
                        await run.intervene(command)
                        done.set_result(Outcome())
                    except AgentError as error:
                        done.set_result(Outcome(error=error))
                return await run.result()
        finally:
            self._running = False

    def _hand_over(self, envelope: Envelope, after: str | None = None) -> None:
        self._hold(envelope.member)
        self._member, self._run = envelope.member, self._new_run(envelope, after)
        if self._closed:
            self._run._state.scope.cancel("it was closed before it finished")

    def _new_run(self, envelope: Envelope, after: str | None = None) -> Run[Any]:
        tree = self._tree
        run = envelope.member.agent._new_run(envelope.prompt, envelope.options, watched=tree.feed.watched)
        state, parent = run._state, after or self._parent_id
        state.labels = envelope.labels() | ({"parent": parent} if parent else {})
        state.budget.parent, state.approvals.upstream = self._budget, self._upstream
        state.feed.listener = tree.feed.relay
        self._thread.join(state)
        if self._above:
            tree.delegated.add(run.run_id)
        return run
