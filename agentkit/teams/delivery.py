"""One message to a member, through any handoffs, to its answer."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agentkit.contracts.commands import Cancel, Command, check_command
from agentkit.contracts.errors import AgentError
from agentkit.conversations.entries import detached_message
from agentkit.conversations.transcript import StoredRun
from agentkit.hosting.tasks import Outcome, outcome, see_through, spawn, wait_for_all
from agentkit.run.approvals import Upstream
from agentkit.run.budget import UNLIMITED, Budget
from agentkit.run.ending import RunResult
from agentkit.run.feed import Feed
from agentkit.run.run import Run
from agentkit.run.state import RunState
from agentkit.teams.envelopes import Envelope
from agentkit.teams.handoffs import Thread, awaits_taker, farewell, holder, promised
from agentkit.teams.members import Member
from agentkit.teams.post import Post
from agentkit.teams.tree import CAPS, Office, Tree

_within: ContextVar[tuple[Call, ...]] = ContextVar("agentkit_team_calls", default=())


def enclosing_calls() -> Sequence[Call]:
    """The calls, of any team, that the current task works for, outermost first."""
    return _within.get()


class Call:
    """`member` holds the conversation now, and `run` is its run. A handoff changes both.

    A call that is given a `feed` closes it at its end. Any other reports to its parent's.
    """

    def __init__(
        self,
        office: Office,
        tree: Tree,
        envelope: Envelope,
        parent: Call | None = None,
        *,
        budget: Budget,
        feed: Feed | None = None,
        thread: Thread | None = None,
        upstream: Upstream | None = None,
    ) -> None:
        self.office, self.tree = office, tree
        self.depth: int = parent.depth + 1 if parent else 0
        self.feed: Feed | None = feed or (parent.feed if parent else None)
        self.accepted = asyncio.get_running_loop().create_future()
        self.task: asyncio.Task[Outcome] | None = None
        self.successor: Member | None = None
        """Whom the run has handed off to. It takes over when the run has ended."""
        self.threads: list[Thread] = []
        """Those of all its delegations."""
        self.spent_threads: list[Thread] = []
        """Those of finished delegations, to erase once their results are saved with this run."""
        self._envelope, self._upstream, self.own_feed = envelope, upstream, feed
        self._budget = Budget(UNLIMITED, budget)
        self._thread = thread or Thread.of(envelope.member, envelope.options)
        self._parent_id: str | None = parent.run.run_id if parent else None
        self._commands: list[tuple[Command, asyncio.Future[Outcome]]] = []
        self._held: list[Member] = []
        self._queued = self._running = self._stopped = False
        self.member: Member = envelope.member
        self.run: Run[Any] = self._new_run(envelope, self._parent_id)

    @property
    def state(self) -> RunState:
        return self.run._state

    def begin(self) -> asyncio.Task[Outcome]:
        if self.task is None:
            self.office.check_open("run")
            self.office.live.add(self)
            self.hold(self.member)
            self._queued = self._thread.changes_hands
            self.task = spawn("team call", self._deliver)
            self.task.add_done_callback(self._leave)
        return self.task

    async def result(self) -> RunResult[Any]:
        await wait_for_all([task := self.begin()])
        ended = outcome(task)
        if isinstance(ended.error, asyncio.CancelledError):
            raise AgentError("cancelled", "the call was closed before it finished", operation="run")
        result: RunResult[Any] = ended.unwrap()
        return result

    async def answer(self) -> RunResult[Any]:
        """Like `result`, but the call ends with whoever waits for it."""
        try:
            return await self.result()
        finally:
            await self.aclose()

    async def intervene(self, command: Command) -> None:
        """A command that finds no run to take it, as during a handoff, waits for the next."""
        task = self.begin()
        check_command(command)
        live = self._running and not (self.successor and self.run._control.answered)
        if live or (self._queued and self._ends_at_once(command)):
            return await self.run.intervene(command)
        self._commands.append((command, taken := asyncio.get_running_loop().create_future()))
        await asyncio.wait([task, taken], return_when=asyncio.FIRST_COMPLETED)
        if not taken.done():
            raise AgentError("closed", "the run has finished", operation="intervene")
        taken.result().unwrap()

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._cancel_run()
            if self.task is None:
                self._release()
            elif not (self._queued or self._running):
                self.task.cancel()

    async def aclose(self) -> None:
        self.stop()
        if self.task:
            await see_through(self.task, patient=self not in enclosing_calls())

    def hold(self, member: Member) -> None:
        """Keep a member open for this call, even if it is replaced."""
        self._held.append(member)
        self.office.registry.count_calls(member, 1)

    def hand_off(self, member: Member) -> None:
        """Make the run end at its next turn, and `member` take over."""
        self.tree.take("handoffs")
        self.hold(member)
        self.successor, self.state.farewell = member, farewell(member.identity.name)

    async def _deliver(self) -> RunResult[Any]:
        _within.set((*enclosing_calls(), self))
        with contextlib.ExitStack() as turn:
            if self._queued:
                self._honour_earlier_handoffs(await self._await_turn(turn))
            async with Post(self.office.bus, self._envelope, self.state) as post:
                self.state.admit = lambda: self._admit(post)
                result = await self._converse()
                post.answer(result)
        await self._erase(self.spent_threads)
        return result

    async def _await_turn(self, turn: contextlib.ExitStack) -> Sequence[StoredRun]:
        """Queue, then read the conversation. What stops this ends the run, which so gets its records and events."""
        scope, queue = self.state.scope, self.office.conversations.of(self._thread.key or "")

        async def wait_and_read() -> Sequence[StoredRun]:
            await queue.acquire()
            turn.callback(queue.release)
            scope.clock.start()
            runs = await self._thread.runs()
            scope.clock.count(-1)
            return runs

        if not scope.ended:
            task = scope.spawn("the store", wait_and_read)
            await asyncio.wait([task, scope.verdict], return_when=asyncio.FIRST_COMPLETED)
        self._queued = False
        if not scope.ended and (error := outcome(task).error):
            scope.end(error=error)
        if scope.ended:
            return ()
        queue.enter()
        return list(outcome(task).value)

    def _honour_earlier_handoffs(self, runs: Sequence[StoredRun]) -> None:
        registry, resuming = self.office.registry, self._envelope.prompt is None
        if held := holder(runs, registry):
            envelope = self._envelope.passed_on(*held)
            if resuming and awaits_taker(runs[-1]) and not envelope.options.get("decisions"):
                envelope = envelope.following([detached_message(runs[-1].messages[0])], stored=True)
            self._take_over(envelope, self._parent_id)
        if resuming and runs and (member := promised(runs[-1], self.member, registry)):
            self.hand_off(member)

    async def _admit(self, post: Post) -> None:
        """The message is on record before it is queued, and queued before it has any effect."""
        if self.state.trail and self.state.request.prompt:
            await self.state.trail.save()
        await post.request()
        self.accepted.set_result(None)

    async def _converse(self) -> RunResult[Any]:
        envelope = self._envelope
        while True:
            try:
                result = await self._run_to_end()
            except AgentError as error:
                error.usage = self._budget.usage
                if error.kind == "conflict" and await self._was_deleted():
                    await self._erase(self.threads)
                elif error.kind == "approval_required":
                    await self._erase(self.spent_threads)
                raise
            successor, self.successor = self.successor, None
            if successor is None:
                return replace(result, usage=self._budget.usage)
            envelope = envelope.passed_on(self.member.identity, successor)
            envelope = envelope.following(result.messages, stored=self._thread.is_stored)
            envelope = envelope.with_tokens_left(self.state)
            self._take_over(envelope, result.run_id)

    async def _run_to_end(self) -> RunResult[Any]:
        self._running = True
        try:
            async with self.run as run:
                while self._commands:
                    command, taken = self._commands.pop(0)
                    try:
                        await run.intervene(command)
                        taken.set_result(Outcome())
                    except AgentError as error:
                        taken.set_result(Outcome(error=error))
                return await run.result()
        finally:
            self._running = False

    def _ends_at_once(self, command: Command) -> bool:
        return isinstance(command, Cancel) and command.capability in self.run.capabilities

    def _take_over(self, envelope: Envelope, parent_id: str | None) -> None:
        self.hold(envelope.member)
        self.member, self.run = envelope.member, self._new_run(envelope, parent_id)
        if self._stopped:
            self._cancel_run()

    def _new_run(self, envelope: Envelope, parent_id: str | None) -> Run[Any]:
        run = envelope.member.agent._new_run(envelope.prompt, envelope.options, watched=bool(self.feed))
        state = run._state
        state.labels = envelope.labels() | ({"parent": parent_id} if parent_id else {})
        state.budget.parent, state.approvals.upstream, state.fatal_limits = self._budget, self._upstream, CAPS
        state.feed.listener = self.feed.relay if self.feed else None
        self._thread.join(state)
        self.tree.depths[run.run_id] = self.depth
        return run

    def _cancel_run(self) -> None:
        self.state.scope.cancel("it was closed before it finished")

    async def _was_deleted(self) -> bool:
        """Then nothing leads to what its delegates have stored since."""
        with contextlib.suppress(AgentError):
            return bool(self.threads) and all(
                run.id != self.state.origin for run in await self._thread.runs()
            )
        return False

    async def _erase(self, threads: list[Thread]) -> None:
        while threads:
            with contextlib.suppress(AgentError):
                await threads.pop().erase(self.office.registry)

    def _release(self) -> None:
        while self._held:
            self.office.registry.count_calls(self._held.pop(), -1)

    def _leave(self, _: object) -> None:
        self.office.live.discard(self)
        self._release()
        if self.own_feed:
            self.own_feed.close()
