"""The workshop owns this process's jobs: their tasks, their number, and their streams for a while afterwards."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator

from agentkit import AgentError, Cancel, Conversations, File, Message, Text, ToolResult
from agentkit_serve.approvals import Approvals
from agentkit_serve.callers import Caller
from agentkit_serve.errors import busy
from agentkit_serve.fleet import Fleet
from agentkit_serve.gate import Allowance
from agentkit_serve.jobs import Job
from agentkit_serve.settings import ServeLimits
from agentkit_serve.stored_streams import POLL
from agentkit_serve.streams import LiveStream, Outcome

_log = logging.getLogger("agentkit.serve")


class Workshop:
    """One server's live jobs, and the stream of each conversation's last one, as far as `replay_bytes` allows."""

    def __init__(
        self, conversations: Conversations, fleet: Fleet, approvals: Approvals, limits: ServeLimits
    ) -> None:
        self._conversations, self._fleet, self._approvals, self._limits = (
            conversations,
            fleet,
            approvals,
            limits,
        )
        self._places = Allowance("runs under way", "runs", limits.runs_per_caller, limits.runs)
        self.largest = max(limits.bytes_per_caller, limits.body_bytes)
        self._bytes = Allowance(
            "bytes in live runs", "bytes", self.largest, max(limits.bytes, limits.body_bytes)
        )
        self._unrecorded: dict[Job, Outcome] = {}
        self._jobs: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._at_desk: dict[str, Job] = {}
        self._ended: dict[str, LiveStream] = {}
        self._ended_at: dict[str, str] = {}
        self._weight = 0
        self.is_draining = False
        self._watch = asyncio.create_task(self._keep_watch(), name="agentkit serve")

    def check_open(self) -> None:
        if self.is_draining:
            raise busy("is stopping")

    def job_at(self, desk: str) -> Job | None:
        return self._at_desk.get(desk)

    def stream(self, run_id: str) -> LiveStream | None:
        return self._jobs[run_id][0].stream if run_id in self._jobs else self._ended.get(run_id)

    @contextlib.contextmanager
    def place_for(self, owner: Caller, content: object) -> Iterator[Callable[[Job], None]]:
        """Hold a place within the limits for a run of this `content`, and yield the function that begins its job."""
        self.check_open()
        who, size = (owner.tenant, owner.user), min(_size(content), self.largest)

        def begin(job: Job) -> None:
            held = place.pop_all()
            job.hold = functools.partial(self._bytes.take_for, held, who)
            task = asyncio.create_task(self._work(job, held), name="agentkit served run")
            self._jobs[job.stream.run_id] = (job, task)
            if job.desk:
                self._at_desk[job.desk.key] = job

        with contextlib.ExitStack() as place:
            self._places.take_for(place, who, 1)
            self._bytes.take_for(place, who, size)
            yield begin

    async def cancel(self, run_id: str, reason: str | None = None) -> None:
        if run_id in self._jobs:
            run = self._jobs[run_id][0].run
            try:
                await run.intervene(Cancel(reason))
            except AgentError:  # It has ended, or its runtime takes no commands.
                await run.aclose()

    def forget(self, desk: str) -> None:
        if run_id := self._ended_at.pop(desk, None):
            self._weight -= self._ended.pop(run_id).weight

    async def drain(self) -> None:
        """Take no more runs, give those under way time to end, and cancel the rest, which can be resumed."""
        self.is_draining = True
        if self._jobs:
            await asyncio.wait([task for _, task in self._jobs.values()], timeout=self._limits.drain)
        while self._jobs:
            tasks = [task for _, task in self._jobs.values()]
            await asyncio.gather(*(self.cancel(id, "the server stopped") for id in list(self._jobs)))
            await asyncio.wait(tasks)

    async def aclose(self) -> None:
        try:
            await self.drain()
        finally:
            self._watch.cancel()
            await asyncio.wait([self._watch])
            self._fleet.leave()
        with contextlib.suppress(AgentError):
            await self._approvals.flush()

    async def _work(self, job: Job, place: contextlib.ExitStack) -> None:
        outcome = None
        try:
            outcome = await job.work(self._conversations, self._approvals.inbox(job.owner["tenant"]))
        finally:
            outcome = outcome or Outcome(
                status="error", error=AgentError("internal", "the server lost track of the run")
            )
            stream, refused = job.stream, job.was_refused
            del self._jobs[stream.run_id]
            place.close()
            if not job.is_recorded:
                self._unrecorded[job] = outcome
            if job.last_event:
                stream.add(job.last_event, delegated=False)
            stream.end(outcome)
            if not job.accepted.done():
                job.accepted.set_result(outcome.error if refused else None)
            if job.desk:
                del self._at_desk[job.desk.key]
                if not refused:
                    self._keep(job.desk.key, stream)

    def _keep(self, desk: str, stream: LiveStream) -> None:
        self.forget(desk)
        self._ended_at[desk], self._ended[stream.run_id] = stream.run_id, stream
        self._weight += stream.weight
        while self._weight > self._limits.replay_bytes:
            self.forget(next(iter(self._ended_at)))

    async def _keep_watch(self) -> None:
        """Show the fleet that this server lives, take its commands, and write what has been put off."""
        woken, failing = set[str](), False
        while True:
            await asyncio.sleep(POLL)
            try:
                woken |= await self._fleet.listen() if self._jobs else set()
                for run_id in list(woken):
                    if run_id in self._jobs:
                        await self._jobs[run_id][0].take_commands()
                    woken.discard(run_id)
                await self._approvals.flush()
                for job in list(self._unrecorded):
                    # It goes to the back, so that one which fails again does not hold up the others.
                    outcome = self._unrecorded[job] = self._unrecorded.pop(job)
                    await job.write_end(outcome, self._approvals.inbox(job.owner["tenant"]))
                    del self._unrecorded[job]
                failing = False
            except AgentError as error:
                if not failing:
                    _log.warning("The server cannot reach its store. %s", error.message)
                failing = True


def _size(content: object) -> int:
    """About how many bytes a prompt or a history holds."""
    match content:
        case str() | bytes():
            return len(content)
        case Text(text=inner) | File(data=inner) | ToolResult(content=inner) | Message(parts=inner):
            return _size(inner)
        case list() | tuple():
            return sum(map(_size, content))
    return 0
