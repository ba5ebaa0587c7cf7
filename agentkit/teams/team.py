"""A `Team` is a built set of agents that ask, delegate and hand off to each other under a policy."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, cast, overload

from agentkit.audit.auditor import Audits
from agentkit.build.assembly import build_or_close
from agentkit.build.builder import AgentBuilder
from agentkit.build.protocols import AgentLike
from agentkit.build.storage import Storage
from agentkit.config.agent import Given
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, combine, did_you_mean
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Prompt
from agentkit.conversations.archive import Conversations
from agentkit.conversations.erasing import forget_user
from agentkit.conversations.keys import check_ids
from agentkit.hosting.ownership import Owner, add_notes, closing_error
from agentkit.hosting.tasks import Outcome, outcome, see_through, spawn, wait_for_all
from agentkit.run.budget import UNLIMITED, Budget
from agentkit.run.events import Feed
from agentkit.run.options import CommonOptions, RunOptions, invalid_input
from agentkit.run.run import RunResult
from agentkit.teams import patterns
from agentkit.teams.admitting import Recruit
from agentkit.teams.bus import Bus
from agentkit.teams.calls import Delivery, Office, enclosing_calls
from agentkit.teams.caps import Tree
from agentkit.teams.config import RoleKeywords, TeamLimits
from agentkit.teams.handoffs import Envelope
from agentkit.teams.mailboxes import Letter
from agentkit.teams.members import Member, Registry, member_config
from agentkit.teams.policy import Identity, Kind, Party, Policy
from agentkit.teams.runs import TeamRun
from agentkit.teams.view import MemberView

U = TypeVar("U")

_LONGEST_SENDER = 1000


class Team:
    """A built set of agents, to which you send messages by name. The policy must allow each before it runs.

    Each method that sends one takes a run's options, and the `sender`, which by default is the user.
    """

    def __init__(
        self, shared: Storage, registry: Registry, limits: TeamLimits, bus: Bus | None, entry: str
    ) -> None:
        self._shared, self._registry, self._entry = shared, registry, entry
        self._office = Office(registry, limits, bus)
        self._recruits: set[Owner] = set()
        self._closer: asyncio.Task[Outcome] | None = None
        self._close_error: AgentError | None = None

    @property
    def name(self) -> str:
        return self._shared.name

    @property
    def entry(self) -> str:
        """The member that the command line asks: the file's `entry`, or else the first."""
        return self._entry

    @property
    def members(self) -> Mapping[str, Identity]:
        """Who holds each name now."""
        return {name: member.identity for name, member in self._registry.current.items()}

    @property
    def audits(self) -> Audits:
        """The references to the last journals of the members that use the team's audit."""
        return self._shared.auditor.audits if self._shared.auditor else Audits()

    def agent(self, name: str | None = None) -> AgentLike[Any]:
        """Return a member, by default the entry, with an agent's methods. Its prompts go through the team."""
        wanted = self._member(self._entry if name is None else name, "run").identity.name
        return MemberView(self, wanted, lambda: self._registry.current[wanted].agent)

    def conversations(self, name: str) -> Conversations:
        """Return the conversations that were begun by asking this member, whoever they were handed to."""
        return self._member(name, "conversations").agent.conversations

    async def forget(self, *, user: str, tenant: str | None = None) -> None:
        """Erase a user's conversations, letters and memory, in the team's store and in its members' own."""
        self._office.check_open("forget")
        stores = dict.fromkeys([self._shared.logs, *self._registry.stores()])
        memories = [member.agent._parts.memories for member in self._registry.current.values()]
        await forget_user(stores, memories, tenant, user)

    def set_policy(self, policy: Policy) -> None:
        """Use this policy for all messages from now on."""
        if problems := policy_problems(policy, Given(policy, ("policy",))):
            raise combine(problems)
        self._registry.policy = policy

    async def add(self, builder: AgentBuilder[Any], **role: Unpack[RoleKeywords]) -> Identity:
        """Build another member. `role` is what `with_agents` takes."""
        return await self._recruit(builder, role, None)

    async def replace(
        self,
        name: str | AgentBuilder[Any],
        builder: AgentBuilder[Any] | None = None,
        **role: Unpack[RoleKeywords],
    ) -> Identity:
        """Give a name, by default the builder's, to a new member. Calls under way finish with the old one."""
        given = name if builder is None else builder
        held = given.name if builder is None and isinstance(given, AgentBuilder) else str(name)
        old = self._registry.current.get(held)
        return await self._recruit(given, dict(old.role if old else ()) | dict(role), held)

    @overload
    async def ask(
        self,
        recipient: Party,
        prompt: Prompt | None,
        *,
        sender: Party | None = None,
        output: type[U],
        **options: Unpack[CommonOptions],
    ) -> RunResult[U]: ...
    @overload
    async def ask(
        self,
        recipient: Party,
        prompt: Prompt | None,
        *,
        sender: Party | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[Any]: ...
    async def ask(
        self, recipient: Party, prompt: Prompt | None, *, sender: Party | None = None, **options: Any
    ) -> RunResult[Any]:
        """Return a member's answer. With no prompt, resume its conversation."""
        return await self._call("ask", recipient, prompt, sender, cast(RunOptions, options)).answer()

    def start(
        self,
        recipient: Party,
        prompt: Prompt | None,
        *,
        sender: Party | None = None,
        **options: Unpack[RunOptions],
    ) -> TeamRun:
        """Ask a member, and return a run to watch and steer, for use in `async with`."""
        call = self._call("ask", recipient, prompt, sender, options, watched=True)
        call.hold(call.member)  # It may be replaced before the block is entered.
        return TeamRun(call)

    async def send(
        self, recipient: Party, prompt: Prompt, *, sender: Party | None = None, **options: Unpack[RunOptions]
    ) -> TeamRun:
        """Return once the message is accepted: in the journal and on the bus, if there are those.

        The team owns the run. Await what is returned for its outcome, or else `receive` that from the bus.
        """
        if prompt is None:
            raise invalid_input("send needs a prompt", hint="To resume a conversation, use ask or start.")
        call = self._call("send", recipient, prompt, sender, options)
        try:
            await asyncio.wait([call.begin(), call.accepted], return_when=asyncio.FIRST_COMPLETED)
            refused = not call.accepted.done() or await call.run.cannot_be_journalled()
        except asyncio.CancelledError:
            await call.aclose()
            raise
        run = TeamRun(call)
        if refused:
            await run
        return run

    async def parallel(
        self,
        messages: Iterable[tuple[Party, Prompt]],
        *,
        sender: Party | None = None,
        **options: Unpack[RunOptions],
    ) -> list[RunResult[Any]]:
        """Ask all at once, and return the answers in order. The first failure ends the rest.

        A call that needs approval ends no other. The error has all such calls' errors as its `supplementary`.
        """
        return await patterns.parallel(self._calls(messages, sender, options))

    async def race(
        self,
        messages: Iterable[tuple[Party, Prompt]],
        *,
        sender: Party | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[Any]:
        """Return the first success, and end the rest. With none, raise the first failure."""
        return await patterns.race(self._calls(messages, sender, options))

    async def chain(
        self,
        recipients: Sequence[Party],
        prompt: Prompt,
        *,
        sender: Party | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult[Any]:
        """Give each member the answer of the one before. The result is the last's, with the usage of all."""
        self._office.check_open("run")
        names = patterns.listed(recipients)
        for recipient in names:
            self._registry.authorise(self._sender(sender), recipient, "ask")
        budget = self._budget()
        for name in names:
            try:
                result = await self._call("ask", name, prompt, sender, options, budget=budget).answer()
            except AgentError as error:
                error.usage = budget.usage
                raise
            prompt = result.output if isinstance(result.output, str) else dump_json(result.output).decode()
        return dataclasses.replace(result, usage=budget.usage)

    async def receive(
        self, name: str = "user", *, user: str | None = None, tenant: str | None = None
    ) -> Letter | None:
        """Take the oldest letter from a mailbox, or return None if none waits."""
        self._office.check_open("receive")
        check_ids("receive", required=("name",), name=name, user=user, tenant=tenant)
        if (bus := self._office.bus) is None:
            raise AgentError(
                "unsupported", "the team has no bus", operation="receive", hint="Add one with with_bus()."
            )
        return await bus.receive(bus.key(name, tenant, user))

    async def aclose(self) -> None:
        """End every call, then close every member. Any task may call it, any number of times."""
        if failures := await self._close():
            self._close_error = self._close_error or closing_error(failures)
            raise self._close_error

    async def __aenter__(self) -> Self:
        self._office.check_open("run")
        return self

    async def __aexit__(self, kind: object, exc: BaseException | None, traceback: object) -> None:
        if exc is None:
            await self.aclose()
        else:
            add_notes(exc, await self._close())

    def _member(self, name: object, operation: str) -> Member:
        members = self._registry.current
        if not (isinstance(name, str) and name in members):
            message = f"there is no such member{did_you_mean(name, members)}"
            raise AgentError("invalid_input", message, operation=operation)
        return members[name]

    def _caller(self) -> Delivery | None:
        """The call that this one is made within, as from a member's tool."""
        return next((call for call in reversed(enclosing_calls()) if call in self._office.live), None)

    def _sender(self, given: Party | None) -> Party:
        if not isinstance(given, Identity):
            check_ids("run", sender=given)
            if given and len(given) > _LONGEST_SENDER:  # It goes in a journal, whose lines are bounded.
                raise invalid_input(f"sender: should have at most {_LONGEST_SENDER} characters")
        caller = self._caller()  # It comes first, since it keeps its identity though it has been replaced.
        for member in (*([caller.member] if caller else ()), *self._registry.current.values()):
            if given in (member.identity, member.identity.name):
                return member.identity
        if isinstance(given, Identity):
            message, hint = "the sender is no longer a member", "team.members has who holds each name now."
            raise AgentError("denied", message, detail="policy", operation="run", phase="request", hint=hint)
        return given or "user"

    def _budget(self) -> Budget:
        """Return a new budget, within that of the enclosing call or else within the team's limit."""
        if caller := self._caller():
            return Budget(UNLIMITED, caller.run.budget)
        return Budget(UNLIMITED.model_copy(update={"tokens": self._office.limits.tokens}))

    def _calls(self, messages: Iterable[Any], sender: Party | None, options: RunOptions) -> list[Delivery]:
        """Return a call for each message, none of them begun, so that one refusal stops them all."""
        self._office.check_open("run")
        budget = self._budget()
        return [
            self._call("ask", to, prompt, sender, options, budget=budget)
            for to, prompt in patterns.pairs(messages)
        ]

    def _call(
        self,
        kind: Kind,
        recipient: Party,
        prompt: Prompt | None,
        sender: Party | None,
        options: RunOptions,
        *,
        watched: bool = False,
        budget: Budget | None = None,
    ) -> Delivery:
        office, caller = self._office, self._caller()
        office.check_open("run")
        member = self._registry.authorise(party := self._sender(sender), recipient, kind)
        words: dict[str, Any] = {"on_approval": "wait" if watched else "suspend"}
        listener = caller.relay if caller and caller.feed else None
        feed = (
            Feed(RunContext(run_id="", agent=self.name), watched=True, listener=listener) if watched else None
        )
        if caller:
            caller.branch()
            run = caller.run.context
            words |= {"tenant": run.tenant, "user": run.user, "context": run.context}
            words["deltas"] = watched or caller.run.has_deltas
        words |= {name: value for name, value in options.items() if value is not None}
        tree = caller.tree if caller else Tree(office.limits)
        envelope = Envelope(kind, party, member, prompt, words)
        return Delivery(office, tree, envelope, caller, budget=budget or self._budget(), feed=feed)

    async def _recruit(self, builder: object, role: Mapping[str, Any], replaced: str | None) -> Identity:
        registry, problems = self._registry, list[AgentError]()
        config = member_config(builder, role, len(registry.current))
        if replaced is not None:
            config.agent.set("name", replaced)
        recruit = Recruit(config, registry, problems)

        def check_name() -> None:
            self._office.check_open("build")
            if (recruit.name in registry.current) != (replaced is not None):
                text = (
                    "there is no member of this name to replace"
                    if replaced
                    else "a member has this name; use replace()"
                )
                problems.append(config.role.problem(text))
            if problems:
                raise combine(problems)

        async def build() -> Identity:
            await recruit.check(problems)
            check_name()
            try:
                await recruit.open()
            finally:
                self._office.check_open("build")
            check_name()  # The team may have changed meanwhile.
            return registry.admit(
                recruit.plan, recruit.parts, recruit.owner, recruit.role, self._shared
            ).identity

        self._recruits.add(recruit.owner)
        try:
            return await build_or_close(build, [recruit.owner])
        finally:
            self._recruits.discard(recruit.owner)

    async def _close(self) -> list[AgentError]:
        if self._closer is None:
            self._office.closed = True
            for call in self._office.live:
                call.stop()
            self._closer = spawn("close", self._close_all)
        await see_through(self._closer, patient=self._caller() is None)
        return list(outcome(self._closer).value or ())

    async def _close_all(self) -> list[AgentError]:
        office, owner = self._office, self._shared.owner
        members = [task for member in [*self._registry.open] if (task := self._registry.close(member))]
        await wait_for_all([*members, *(spawn("member", recruit.close) for recruit in self._recruits)])
        calls = [call.task for call in office.live if call.task]
        await wait_for_all([*calls, *(office.bus.changes if office.bus else ())], owner.close_timeout / 2)
        failures = [failure for task in members for failure in outcome(task).value or ()]
        if not (office.bus and office.bus.receipts):
            return [*failures, *await owner.close()]
        return [*failures, *await office.bus.close_after_receipts(owner)]


def policy_problems(policy: object, given: Given) -> list[AgentError]:
    if not isinstance(policy, Policy):
        return [given.problem("should be a Policy")]
    return [given.source.problem((*given.path, place), text) for place, text in policy._mistakes()]
