"""A `TeamBuilder` describes a team, in code or from a file, and `assemble_team` builds it."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from agentkit.build.assembly import Building, build_or_close
from agentkit.build.builder import AgentBuilder, builder_of
from agentkit.build.plan import section
from agentkit.build.storage import Storage, store_journals, store_only
from agentkit.config.agent import AgentConfig, Given
from agentkit.config.source import Source
from agentkit.contracts.errors import AgentError, combine, did_you_mean
from agentkit.contracts.keywords import AuditKeywords
from agentkit.contracts.redaction import safe_name
from agentkit.hosting.ownership import together
from agentkit.teams.admitting import Recruit
from agentkit.teams.blocking import SyncTeam
from agentkit.teams.bus import Bus
from agentkit.teams.config import BusKeywords, BusSettings, TeamConfig, TeamLimitKeywords, TeamLimits
from agentkit.teams.members import Registry, member_config
from agentkit.teams.policy import Policy
from agentkit.teams.team import Team, policy_problems


class TeamBuilder:
    """The description of a team, which `build()` makes a `Team` of.

    As on `AgentBuilder`, the `with_*` methods do no I/O and raise nothing: `build()` reports every mistake.
    """

    def __init__(self, name: str = "team") -> None:
        self._config = TeamConfig()
        self._config.shared.set("name", name)

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> TeamBuilder:
        """Read a YAML, TOML or JSON file with `agents` and `policy`, which is as trusted as code."""
        from agentkit.config.documents import read_document

        return _from_data(*read_document(path))

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> TeamBuilder:
        """Read a mapping with the keys of a team's file."""
        from agentkit.config.documents import check_mapping

        return _from_data(check_mapping(config), Source(loose=True))

    @property
    def name(self) -> str:
        return self._config.shared.name

    def copy(self) -> Self:
        """Return a builder that goes its own way from here."""
        fork = copy.copy(self)
        fork._config = self._config.copy()
        return fork

    def with_agents(
        self,
        *builders: AgentBuilder[Any],
        description: str = "",
        delegate: bool | Sequence[str] = False,
        handoff: bool | Sequence[str] = False,
    ) -> Self:
        """Members, as they are described now. `delegate` and `handoff` give them tools to reach others."""
        role = {"description": description, "delegate": delegate, "handoff": handoff}
        for builder in builders:
            self._config.members.append(member_config(builder, role, len(self._config.members)))
        return self

    def with_policy(self, policy: Policy) -> Self:
        """Without one, every message is refused."""
        return self._set("policy", policy)

    def with_limits(self, **limits: Unpack[TeamLimitKeywords]) -> Self:
        """Caps on all that one message sets off: `depth`, `fan_out`, `handoffs` and `tokens`."""
        return self._set("limits", limits)

    def with_bus(self, **settings: Unpack[BusKeywords]) -> Self:
        """Pass messages through mailboxes in the team's store: `capacity`, `message_bytes` and `expiry`."""
        return self._set("bus", settings)

    def with_store(
        self,
        name: object,
        /,
        *,
        use: object = None,
        owned: bool = True,
        settings: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Self:
        """The store of the bus, and of members that have none. It takes what an agent's does."""
        self._config.shared.add("store", name, {"use": use, "owned": owned, "settings": settings, **more})
        return self

    def with_audit(self, *, owned: bool | None = None, **settings: Unpack[AuditKeywords]) -> Self:
        """The audit of members that have none. It takes what an agent's does."""
        self._config.shared.set("audit", settings)
        self._config.shared.hand_over_journal_store(owned=owned)
        return self

    def with_stored_journals(self) -> Self:
        """Send the journals of each audit that, as it is now, names no directory and no store, to the store."""
        config = self._config
        for member in config.members:
            store_journals(member.agent, config.shared)
        keepers = (member.agent for member in config.members if member.agent.of_kind("store"))
        store_journals(config.shared, next(keepers, config.shared))
        return self

    def store_only(self, member: str | None = None) -> AgentBuilder[Any]:
        """Like `AgentBuilder.store_only`, for a member: by default, the entry. Raises if there is no such member."""
        return builder_of(store_only(_find_member(self._config, member), self._config.shared))

    def build(self) -> Building[Team]:
        """Await it, or use it in `async with`. It gives a whole team, or one `AgentError` with all closed."""
        return Building(functools.partial(assemble_team, self._config.copy()))

    def build_sync(self) -> SyncTeam:
        """The same, blocking."""
        return SyncTeam(self.build())

    def _set(self, key: str, value: object) -> Self:
        self._config.shared.drop_variables((key,))
        self._config.values[key] = Given(value, (key,))
        return self


def builder_from_file(path: str | os.PathLike[str]) -> AgentBuilder[Any] | TeamBuilder:
    """Read a file that may be an agent's or a team's. A team's is one that has `agents`."""
    from agentkit.config.documents import read_document
    from agentkit.config.extending import with_other_files
    from agentkit.config.files import config_from_data

    data, source = with_other_files(*read_document(path))
    return _from_data(data, source) if "agents" in data else builder_of(config_from_data(data, source))


def _find_member(config: TeamConfig, name: str | None) -> AgentConfig:
    agents = config.agents
    given = config.get("entry" if agents else "agents") if name is None else Given(name, ("member",))
    name = config.entry if name is None else str(name)
    if name not in agents:
        text = f"there is no such member{did_you_mean(name, agents)}"
        raise next(iter(config.shared.problems), given.problem(text))
    return agents[name]


def _from_data(data: dict[str, Any], source: Source) -> TeamBuilder:
    from agentkit.teams.files import team_from_data

    builder = TeamBuilder()
    builder._config = team_from_data(data, source)
    return builder


async def assemble_team(config: TeamConfig, interruption: BaseException | None = None) -> Team:
    """Return a whole team, or raise one error with all closed. With `interruption`, only close."""
    problems: list[AgentError] = []
    registry = Registry(config.get("policy").value or Policy())
    recruits = [Recruit(member, registry, problems) for member in config.members]
    registry.declared = [recruit.name for recruit in recruits]
    limits = section(TeamLimits, config.get("limits"), problems) or TeamLimits()
    timeouts = limits.model_dump(include={"open_timeout", "close_timeout"}, exclude_none=True)
    config.shared.set("limits", timeouts)
    shared = Storage(config.shared)

    async def build() -> Team:
        if interruption:
            raise interruption
        has_bus = config.get("bus").value not in (None, False)
        bus = section(BusSettings, config.get("bus"), problems) if has_bus else None
        problems.extend(policy_problems(registry.policy, config.get("policy")))
        problems.extend(_name_problems(config, registry.declared))
        await _check_and_open(shared, recruits, problems)
        for each in recruits:
            registry.admit(each.plan, each.parts, each.owner, each.role, shared)
        mail = Bus(shared.logs, shared.name, bus) if bus else None
        return Team(shared, registry, limits, mail, config.entry)

    return await build_or_close(build, [*(recruit.owner for recruit in recruits), shared.owner], interruption)


async def _check_and_open(shared: Storage, recruits: Sequence[Recruit], problems: list[AgentError]) -> None:
    """Every member meets a mistake in what the team's file gives to all, so each error is told only once."""
    try:
        for recruit in recruits:
            await recruit.check(problems)
        try:
            await shared.check()
        except AgentError as exc:
            problems.insert(0, exc)
        if problems:
            raise combine(problems)
        await together([shared.open, *(recruit.open for recruit in recruits)])
    except AgentError as exc:
        others = {each.message: each for each in exc.supplementary if each.message != exc.message}
        exc.supplementary = tuple(others.values())
        raise


def _name_problems(config: TeamConfig, names: list[str]) -> list[AgentError]:
    problems = [] if names else [config.get("agents").problem("a team needs at least one member")]
    for place, (member, name) in enumerate(zip(config.members, names, strict=True)):
        if name in names[:place]:
            problems.append(
                member.role.problem(f'two members are named "{safe_name(name)}"', hint="Rename one.")
            )
    if (entry := config.get("entry")).value is not None and entry.value not in names:
        problems.append(entry.problem(f"there is no such member{did_you_mean(entry.value, names)}"))
    return problems
