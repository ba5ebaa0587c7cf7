"""Control is how commands reach a run's session, within its capabilities, and get their records."""

from __future__ import annotations

import asyncio

from agentkit.contracts.commands import Cancel, Command, RespondToApproval, check_command
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.runtimes import RuntimeSession
from agentkit.hosting.components import Component
from agentkit.hosting.tasks import must_pass, wait_for_all
from agentkit.run.loop import LoopSession
from agentkit.run.record import Record
from agentkit.run.scope import Scope

_MOMENT, _LONGEST_WAIT = 0.1, 1.0


class Control:
    """The door for one run's commands. It is the same for every runtime."""

    def __init__(self, runtime: Component, record: Record, scope: Scope, close_timeout: float) -> None:
        self._runtime, self._record, self._scope, self._close_timeout = runtime, record, scope, close_timeout
        self._session: RuntimeSession | None = None
        self._attached = asyncio.get_running_loop().create_future()
        self._early: list[Command] = []
        self._on_the_way: set[asyncio.Future[None]] = set()
        self.answered = False

    @property
    def capabilities(self) -> frozenset[str]:
        offered = frozenset(self._runtime.value.capabilities)
        return offered.intersection(self._session.capabilities) if self._session else offered

    async def attach(self, session: RuntimeSession) -> None:
        """Give a new session the commands that were accepted before it began."""
        while self._early:
            await session.intervene(self._early.pop(0))
        self._session = session
        self._attached.set_result(None)

    async def await_session(self) -> None:
        """Give a session that may narrow the capabilities a moment to begin. A queued run is not waited for."""
        if not getattr(self._runtime.value, "fixed_capabilities", False):
            waits = [self._attached, self._scope.decided]
            await asyncio.wait(waits, timeout=_MOMENT, return_when=asyncio.FIRST_COMPLETED)

    async def settle(self) -> None:
        """Let a command that is being accepted as the run ends have its record first."""
        if self._on_the_way:
            await wait_for_all(self._on_the_way, _LONGEST_WAIT)

    async def take(self, command: Command) -> None:
        check_command(command)
        scope = self._scope
        self._check(command)
        if isinstance(command, Cancel):
            await self._cancel(command)
            return
        fixed = getattr(self._runtime.value, "fixed_capabilities", False)
        if self._session is None and (not fixed or isinstance(command, RespondToApproval)):
            await asyncio.wait([self._attached, scope.decided], return_when=asyncio.FIRST_COMPLETED)
            self._check(command)
        if self._session:
            await self._pass_on(self._session, command)
        else:
            self._early.append(command)
            self._record.commanded(command)

    def _check(self, command: Command) -> None:
        if command.capability not in self.capabilities:
            message = f"this run cannot take {type(command).__name__}"
            hint = "run.capabilities has what it can take."
            raise AgentError(
                "unsupported", message, detail="capability_not_supported", operation="intervene", hint=hint
            )
        if self._scope.ended or (self.answered and not isinstance(command, Cancel)):
            raise AgentError("closed", "the run has finished", operation="intervene")

    async def _pass_on(self, session: RuntimeSession, command: Command) -> None:
        self._on_the_way.add(done := asyncio.get_running_loop().create_future())
        try:
            await session.intervene(command)
            if self._record.closed:  # Too late for a record, so it does not count as accepted.
                raise AgentError("closed", "the run has finished", operation="intervene")
            self._record.commanded(command)
            self._record.save_journal_soon()
        except BaseException as exc:
            if must_pass(exc) or (isinstance(exc, AgentError) and exc.operation == "intervene"):
                raise
            raise classify(
                exc, operation="intervene", phase="request", component=self._runtime.label
            ) from None
        finally:
            self._on_the_way.remove(done)
            done.set_result(None)

    async def _cancel(self, command: Cancel) -> None:
        """The session hears of it first, but whatever it then does or says, the run is cancelled."""
        scope = self._scope
        scope.foregone = scope.foregone or AgentError(
            "cancelled", "the run was cancelled: it was told to", operation="run", native=command.reason
        )
        self._record.commanded(command)
        try:
            if isinstance(self._session, LoopSession) and not self.answered:
                await self._session.intervene(command)
            elif self._session and not self.answered:
                # In a task of its own, so that a runtime which swallows its cancellation cannot hold the run.
                task = scope.spawn("the runtime's Cancel", self._session.intervene, command)
                await wait_for_all([task], min(_LONGEST_WAIT, self._close_timeout))
        except BaseException as exc:
            if must_pass(exc):
                raise
        finally:
            scope.end()
