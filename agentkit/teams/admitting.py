"""A `Recruit` is a member that is being checked and opened, before its team admits it."""

from __future__ import annotations

from agentkit.build.assembly import open_plan
from agentkit.build.plan import Checker, Plan
from agentkit.config.source import is_under
from agentkit.config.validation import validate
from agentkit.contracts.errors import AgentError, classify, did_you_mean
from agentkit.contracts.redaction import safe_name
from agentkit.hosting.ownership import Owner
from agentkit.run.options import AgentParts
from agentkit.teams.config import MemberConfig, Role
from agentkit.teams.members import Registry
from agentkit.teams.tools import TeamTools


class Recruit:
    """A member on its way. Creating it takes ownership of the objects that its builder was given."""

    plan: Plan
    parts: AgentParts

    def __init__(self, config: MemberConfig, registry: Registry, problems: list[AgentError]) -> None:
        at = config.role
        self.name = config.agent.name
        self.role = validate(Role, at.value, at.source, at.path, problems) or Role()
        self.owner = Owner()
        self._at, self._registry, self._readable, self._lent = at, registry, config.readable, config.lent
        if self.role.delegate or self.role.handoff:
            config.agent.add(
                "toolset", "team", {"use": TeamTools(self.name, self.role, registry), "owned": False}
            )
        self._checker = Checker(config.agent, self.owner)

    async def check(self, problems: list[AgentError]) -> None:
        if self.name == "user" or set(self.name) & set("@*"):
            problems.append(self._at.problem('a member cannot be named "user", or have @ or * in its name'))
        known = {*self._registry.declared, *self._registry.current}
        for key, names in (("delegate", self.role.delegate), ("handoff", self.role.handoff)):
            for name in set(() if isinstance(names, bool) else names) - known:
                text = f'there is no member "{safe_name(name)}"{did_you_mean(name, known)}'
                problems.append(self._at.source.problem((*self._at.path, key), text))
        try:
            self.plan = await self._checker.check(needs_model=self._readable)
        except AgentError as exc:
            others, exc.supplementary = exc.supplementary, ()
            problems += map(self._named, (exc, *others))

    async def open(self) -> None:
        try:
            self.parts = await open_plan(self.plan)
        except AgentError as exc:
            raise self._named(exc) from None

    def _named(self, error: AgentError) -> AgentError:
        """Put the member's name before an error, unless that has it, or the mistake is the team's."""
        if is_under(error, ("agents",)) or any(
            is_under(error, each.words.path)
            or (error.kind, error.component) == ("invalid_config", each.label)
            for each in self._lent
        ):
            return error
        named = classify(
            error, operation="build", phase=error.phase or "open", component=f"agents.{safe_name(self.name)}"
        )
        named.supplementary = error.supplementary
        return named
