"""The server owns runs. This is the one place that starts, finds, steers and resumes them, for every protocol."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentkit import (
    AgentError,
    AgentLike,
    Cancel,
    Command,
    InjectMessage,
    Message,
    Pause,
    RespondToApproval,
    Resume,
    SavedRun,
    StateStore,
    Tool,
    Waiting,
)
from agentkit_serve.approvals import Approvals, Item
from agentkit_serve.callers import Caller
from agentkit_serve.claims import Claims
from agentkit_serve.desk import Desk
from agentkit_serve.erasing import Eraser
from agentkit_serve.errors import conflict, for_outsider, invalid, not_found
from agentkit_serve.fleet import Fleet
from agentkit_serve.inbox import digest
from agentkit_serve.jobs import Job
from agentkit_serve.logs import Record
from agentkit_serve.repeats import Repeats
from agentkit_serve.resumptions import start_of
from agentkit_serve.settings import ServeSettings
from agentkit_serve.stored_streams import was_submitted_as
from agentkit_serve.streams import Stream
from agentkit_serve.workers import Workers, submitted_id
from agentkit_serve.workshop import Workshop

ContextFor = Callable[[str, str | None], Any]
Decisions = Mapping[str, bool | RespondToApproval]

_LONGEST_ID = 200


class Runs:
    """The runs of one served agent. Each method takes the caller, and reaches only what is that caller's.

    A mistake in a request is raised as an `AgentError` before anything starts. What goes wrong later is in the
    stream's outcome.
    """

    def __init__(
        self,
        agent: AgentLike[Any],
        store: StateStore,
        settings: ServeSettings,
        context_for: ContextFor | None,
        workers: Workers | None,
    ) -> None:
        self.agent, self.store, self._context_for = agent, store, context_for
        self._conversations = conversations = agent.conversations
        fleet = Fleet(conversations, store, workers)
        self._workers = workers
        role = None if settings.approvals == "user" else settings.approvals
        self.approvals = Approvals(conversations, store, fleet, role)
        self.workshop = Workshop(conversations, fleet, self.approvals, settings.limits)
        self._claims = Claims(agent, fleet, self.workshop)
        self._eraser = Eraser(conversations, self._claims, self.workshop, self.approvals, workers)
        self.repeats = Repeats(settings.limits.replay_bytes)
        self.uploading = asyncio.Lock()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @property
    def is_stopping(self) -> bool:
        """Whether the server takes no more runs. A response that follows no run should end then."""
        return self.workshop.is_draining

    async def start(
        self,
        caller: Caller,
        conversation: str | None,
        prompt: Any,
        *,
        before: str | None = None,
        history: Sequence[Message] = (),
        tools: Sequence[Tool] = (),
        key: str | None = None,
    ) -> Stream:
        """Start a run from a prompt, or from what an async function in its place returns.

        A run that waits is abandoned, and the run `before` is hidden with all after it. With no `conversation`,
        the run is shown only `history`, and is stored only if it must wait. `tools` are the client's own. If an
        earlier request had this idempotency `key`, its stream is returned and nothing starts.
        """
        options = {"history": history, "extra_tools": tools}
        if conversation is None:
            return (await self._launch(caller, None, prompt, options, {})).stream

        async def begin(desk: Desk) -> Stream:
            await self._claims.check_idle(desk)
            if (said := await prompt() if callable(prompt) else prompt) is None:
                raise invalid("there is no prompt")
            make_room = functools.partial(self._make_room, desk, desk.claim, before)
            facts = {"agent": self.agent.name, "key": key and digest(key)}
            if self._workers and not (history or tools):  # A worker cannot be given those.
                self.workshop.check_open()
                inbox = self.approvals.inbox(caller.tenant)
                await self.approvals.sweep(caller.tenant)
                return self._claims.stream_of(
                    await self._workers.submit(caller, desk, inbox, said, facts, make_room), desk
                )
            return (await self._launch(caller, desk, said, options, facts, make_room)).stream

        return await self._once(caller, conversation, key, begin)

    async def resume(
        self,
        caller: Caller,
        conversation: str,
        decisions: Decisions,
        *,
        tools: Sequence[Tool] = (),
        key: str | None = None,
    ) -> Stream:
        """Go on with the caller's own run. With no `decisions`, that is one which failed or was cut off."""
        return await self._resume(caller, caller, conversation, decisions, tools, key)

    async def decide(self, caller: Caller, id: str, decision: RespondToApproval) -> Stream | None:
        """Decide on an item of the inbox, and resume its run. Only that run's owner gets its stream."""
        item = await self.approvals.find(caller, id)
        owner, call_id = await self._owner_of(item, caller), item.waiting.call.id
        decisions = {call_id: replace(decision, call_id=call_id)}
        try:
            stream = await self._resume(owner, caller, item.pointer.conversation, decisions, (), None, item)
        except AgentError as error:
            raise (error if owner is caller else for_outsider(error)) from None
        return stream if owner is caller else None

    def may_decide(self, caller: Caller, waiting: Waiting) -> bool:
        """Whether the caller may decide on a call of their own run. If not, it waits in the approvers' inbox."""
        return self.approvals.may_decide(caller, caller.user, waiting)

    async def find(self, caller: Caller, conversation: str, *, key: str | None = None) -> Stream | None:
        """Return the conversation's current or last run, whichever server has it.

        With an idempotency `key`, return None if another run has begun since the request that had it.
        """
        desk = self.desk(caller, conversation)
        if key:
            if await desk.has_moved_on(digest(key)):
                return None
        elif job := self.workshop.job_at(desk.key):
            return job.stream
        else:
            await desk.load()
        return (
            self._claims.stream_of(desk.claim, desk)
            if desk.claim and not desk.find("hidden", desk.claim["stream"])
            else None
        )

    async def since(self, caller: Caller, conversation: str, after: str | None) -> list[Stream]:
        """Return what `find` does. If the run was resumed since the event `after`, its earlier streams come first."""
        if not (stream := await self.find(caller, conversation)):
            return []
        if (left := (after or "").partition(".")[0]) in ("", stream.run_id):
            return [stream]
        desk = self.desk(caller, conversation)
        return [self._claims.stream_of(each, desk) for each in await desk.resumed_since(left)] or [stream]

    async def repeated(self, caller: Caller, conversation: str, key: str | None) -> Stream | None:
        """Return the stream of the earlier request that had this idempotency `key`, if there was one."""
        if not key:
            return None
        await (desk := self.desk(caller, conversation)).load(with_keys=True)
        return self._repeated(desk, key)

    async def saved_id(self, caller: Caller, conversation: str, run_id: str) -> str:
        """A worker stores a run under another id than its caller was given. Return that one, for either."""
        runs = await self._conversations.runs(conversation, **caller.owner) if self._workers else ()
        return next((run.id for run in runs if was_submitted_as(run, run_id)), run_id)

    async def is_live(self, caller: Caller, conversation: str) -> bool:
        """Whether any server is at work on the conversation."""
        await (desk := self.desk(caller, conversation)).load()
        return await self._claims.is_live(desk)

    async def command(self, caller: Caller, conversation: str, command: Command) -> None:
        """Steer the conversation's run. `Cancel` also ends one that waits for a decision."""
        if type(command) not in (Cancel, Pause, Resume, InjectMessage):
            raise invalid("a command is Cancel, Pause, Resume or InjectMessage")
        command, desk = replace(command, issued_by=caller.user), self.desk(caller, conversation)
        if job := self.workshop.job_at(desk.key):
            return await job.steer(command)
        await desk.load()
        if desk.claim and await self._claims.is_live(desk):
            return await self._claims.send(command, desk, desk.claim)
        if not (known := await self._conversations.get(conversation, **caller.owner)):
            raise not_found("conversation")
        if not (isinstance(command, Cancel) and known.status == "suspended"):
            raise conflict("the conversation has no run under way")
        await self._make_room(desk, desk.claim, None)

    async def cancel(self, stream: Stream) -> None:
        """End a run that this process has started, as for a client that has gone and cannot come back."""
        await self.workshop.cancel(stream.run_id)

    async def rewind(self, caller: Caller, conversation: str, before: str) -> None:
        """Hide the run `before`, and all after it."""
        async with self._holding(caller, conversation) as desk:
            await self._claims.check_idle(desk)
            await self._make_room(desk, desk.claim, before)
            if desk.claim:
                await desk.note("hidden", desk.claim["stream"])

    async def delete(self, caller: Caller, conversation: str) -> None:
        """End the conversation's run, and erase it with all that the server has of it."""
        async with self._holding(caller, conversation, read=False) as desk:
            await self._eraser.erase(caller, desk)

    def desk(self, caller: Caller, conversation: str) -> Desk:
        if not (conversation.strip() and conversation.isprintable() and len(conversation) <= _LONGEST_ID):
            raise invalid(f"a conversation's id is 1 to {_LONGEST_ID} printable characters")
        return Desk(self._conversations, self.store, conversation, caller.owner)

    @contextlib.asynccontextmanager
    async def _holding(
        self, caller: Caller, conversation: str, key: str | None = None, *, read: bool = True
    ) -> AsyncIterator[Desk]:
        """Requests for one conversation take turns in this process. Between processes, the claim decides."""
        desk = self.desk(caller, conversation)
        async with self._locks.setdefault(desk.key, asyncio.Lock()):
            if read:
                await desk.load(with_keys=key is not None)
            yield desk

    async def _once(
        self, caller: Caller, conversation: str, key: str | None, begin: Callable[[Desk], Awaitable[Stream]]
    ) -> Stream:
        """Return what `begin` does, unless a request with this `key` came first, to this server or another."""
        async with self._holding(caller, conversation, key) as desk:
            try:
                return self._repeated(desk, key) or await begin(desk)
            except AgentError as error:  # A claim that has lost has read the one that won.
                if error.kind == "conflict" and (repeated := self._repeated(desk, key)):
                    return repeated
                raise

    async def _resume(
        self,
        owner: Caller,
        caller: Caller,
        conversation: str,
        given: Decisions,
        tools: Sequence[Tool],
        key: str | None,
        shown: Item | None = None,
    ) -> Stream:
        decisions = {
            id: replace(
                RespondToApproval(id, each) if isinstance(each, bool) else each, issued_by=caller.user
            )
            for id, each in given.items()
        }

        async def begin(desk: Desk) -> Stream:
            run = await self._run_to_resume(caller, desk, decisions, shown)
            if decisions and desk.claim and await self._claims.is_live(desk):
                await self._claims.await_end(desk.claim, desk)  # A call is shown before its run has stopped.
                run = await self._run_to_resume(caller, desk, decisions, shown)
            await self._claims.check_idle(desk)
            if run.status == "completed":
                raise conflict("the conversation has no unfinished run")
            facts = start_of(run) | {"key": key and digest(key), "decides": bool(decisions)}
            if decisions and self._workers and (id := submitted_id(desk.claim)):
                inbox, facts = self.approvals.inbox(owner.tenant), facts | {"agent": self.agent.name}
                return self._claims.stream_of(
                    await self._workers.decide(id, desk, inbox, decisions, facts), desk
                )
            job = await self._launch(owner, desk, None, {"decisions": decisions, "extra_tools": tools}, facts)
            if decisions and (error := await asyncio.shield(job.accepted)):
                raise error
            return job.stream

        return await self._once(owner, conversation, key, begin)

    async def _run_to_resume(
        self, caller: Caller, desk: Desk, decisions: Decisions, shown: Item | None
    ) -> SavedRun:
        """Return the last run, if its calls await these decisions and the caller may make them."""
        if not (runs := await self._conversations.runs(desk.conversation, **desk.owner)):
            raise not_found("conversation")
        waits = {
            each.call.id: each for each in await self._conversations.waiting(desk.conversation, **desk.owner)
        }
        if not decisions.keys() <= waits.keys() or (shown and shown.waiting not in waits.values()):
            raise conflict("no call of that id awaits a decision: it is unknown, or has been decided")
        if not all(self.approvals.may_decide(caller, desk.owner["user"], waits[id]) for id in decisions):
            raise self.approvals.refusal()
        return runs[-1]

    async def _launch(
        self,
        owner: Caller,
        desk: Desk | None,
        prompt: Any,
        options: dict[str, Any],
        facts: Record,
        make_room: Callable[[], Awaitable[None]] | None = None,
    ) -> Job:
        own = (
            {tool.name for agent in (self.agent, *self.agent.teammates.values()) for tool in agent.tools}
            if options["extra_tools"]
            else set()
        )
        if own & {tool.name for tool in options["extra_tools"]}:
            raise invalid("a client's tool has the name of one of the agent's", "Give it another name.")
        with self.workshop.place_for(owner, [prompt, options.get("history")]) as begin:
            conversation = desk.conversation if desk else None
            options |= {"conversation": conversation, "context": owner.context, "on_approval": "suspend"}
            run = self.agent.start(prompt, **options, **owner.owner)
            job, claimed = Job(run, self._claims.new(run.run_id) | facts, desk, owner.owner), False
            try:
                if desk and not (claimed := await desk.take(job.claim)):
                    raise conflict("another request for this conversation came first", "Read it again.")
                await self.approvals.inbox(owner.tenant).put(run.run_id, job.pointer)
                if make_room:
                    await make_room()
            except BaseException:
                self.approvals.inbox(owner.tenant).drop([run.run_id])
                await run.aclose()
                if desk and claimed:
                    await desk.note("void", run.run_id)
                raise
            begin(job)
        return job

    async def _make_room(self, desk: Desk, last: Record | None, before: str | None) -> None:
        """End the run that waits, and hide those from `before` on. No server is at work on the conversation."""
        conversations, name, owner = self._conversations, desk.conversation, desk.owner
        status = known.status if (known := await conversations.get(name, **owner)) else None
        runs = await conversations.runs(name, **owner) if before or (status == "suspended" and last) else []
        if before and not any(run.id == before for run in runs):
            raise invalid("before: the conversation has no such run")
        if status == "suspended" and last:  # The results of its refused calls are no part of its stream.
            for run in runs[-1:]:
                await desk.note("abandoned", last["stream"], **start_of(run))
        if status == "suspended" and self._workers and (id := submitted_id(last)):
            await self._workers.end(id)
        if status == "suspended" or (before and status == "running"):
            await conversations.abandon(name, **owner)
            self.approvals.inbox(owner["tenant"]).drop([last["stream"]] if last else [])
        if before:
            await conversations.rewind(name, before=before, **owner)

    async def _owner_of(self, item: Item, caller: Caller) -> Caller:
        """A run keeps its owner when an approver resumes it, and never gets the approver's context."""
        if (user := item.pointer.user) == caller.user:
            return caller
        context = self._context_for(user, caller.tenant) if self._context_for else None
        return Caller(
            user, tenant=caller.tenant, context=await context if inspect.isawaitable(context) else context
        )

    def _repeated(self, desk: Desk, key: str | None) -> Stream | None:
        return self._claims.stream_of(claim, desk) if key and (claim := desk.claim_for(digest(key))) else None
