"""From the keys of a team's file to a `TeamConfig`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agentkit.contracts.errors import AgentError, did_you_mean
from agentkit.contracts.settings import Settings
from agentkit.hosting.config import Given
from agentkit.hosting.config_files import config_from_data
from agentkit.hosting.documents import read_document
from agentkit.hosting.source import Source
from agentkit.hosting.validation import validate
from agentkit.hosting.variables import expand_value
from agentkit.teams.config import MemberConfig, Role, TeamConfig
from agentkit.teams.policy import Match, Policy, Rule

_SHARED = ("name", "store", "audit", "plugins")
_OWN = ("policy", "limits", "bus", "entry")
KEYS = (*_SHARED, *_OWN, "agents")


class Condition(Settings):
    """All that is given must hold."""

    sender: tuple[str, ...] | None = None
    recipient: tuple[str, ...] | None = None
    kind: tuple[str, ...] | None = None
    all: tuple[Condition, ...] = ()
    any: tuple[Condition, ...] | None = None
    not_: Condition | None = Field(default=None, alias="not")

    def as_match(self) -> Match:
        kind: Any = self.kind
        return Match(
            sender=self.sender,
            recipient=self.recipient,
            kind=kind,
            all=[each.as_match() for each in self.all],
            any=None if self.any is None else [each.as_match() for each in self.any],
            not_=self.not_.as_match() if self.not_ else None,
        )


class RuleSettings(Condition):
    """A rule of the policy."""

    effect: str
    priority: int = 0
    name: str | None = None


def team_from_data(data: Mapping[str, Any], source: Source) -> TeamConfig:
    """Mistakes are kept for `build()` to report."""
    shared = {key: data[key] for key in _SHARED if key in data}
    team = TeamConfig(config_from_data(shared, source))
    problems = team.shared.problems
    for key, value in data.items():
        if key in _OWN:
            value, unset = expand_value(value, source, (key,))
            team.values[key] = Given(value, (key,), source)
            problems += unset
        elif key not in KEYS and key != "$schema" and not str(key).startswith("x-"):
            problems.append(source.problem((key,), f"unknown key of a team{did_you_mean(key, KEYS)}"))
    policy = team.get("policy")
    team.values["policy"] = Given(_policy(policy, problems), policy.path, source)
    agents = team.values["agents"] = Given(data.get("agents"), ("agents",), source)
    if isinstance(agents.value, Mapping):
        entries = [
            (str(name), Given(value, ("agents", name), source)) for name, value in agents.value.items()
        ]
        team.members += filter(None, (_member(name, given, problems) for name, given in entries))
    else:
        team.members += filter(None, (_member(None, given, problems) for given in agents.items()))
    for member in team.members:
        member.agent.plugins = team.shared.plugins | member.agent.plugins
    return team


def _member(name: str | None, given: Given, problems: list[AgentError]) -> MemberConfig | None:
    """An agent's keys, or the path of its file, or `file:` with its role."""
    value = {"file": given.value} if isinstance(given.value, str) else given.value
    if not isinstance(value, Mapping):
        problems.append(given.problem("should be an agent's keys, or the path of its file"))
        return None
    keys = {key: item for key, item in value.items() if key not in Role.model_fields}
    role, unset = expand_value(
        {key: value[key] for key in value.keys() - keys.keys()}, given.source, given.path
    )
    problems += unset
    try:
        if "file" not in keys:
            agent = config_from_data(keys, given.source, given.path)
        elif len(keys) > 1 or not isinstance(keys["file"], str):
            raise AgentError(
                "invalid_config",
                "`file` is a path, and takes only description, delegate and handoff beside it",
            )
        else:
            agent = config_from_data(*read_document(given.source.folder / keys["file"]))
    except AgentError as exc:
        problems.append(given.locate(exc, "config"))
        return None
    if name is not None:
        agent.values["name"] = Given(name, given.path, given.source)
    elif not keys.keys() & {"name", "file"}:
        problems.append(given.problem("needs a name"))
    return MemberConfig(agent, Given(role, given.path, given.source))


def _policy(given: Given, problems: list[AgentError]) -> Policy | None:
    if given.value is None or isinstance(given.value, Policy):
        return given.value
    if given.value == "allow_all":
        return Policy.allow_all()
    if isinstance(given.value, Mapping) and given.value.keys() == {"rules"}:
        given = Given(given.value["rules"], (*given.path, "rules"), given.source)
    if not isinstance(given.value, list):
        problems.append(given.problem("should be allow_all, or a list of rules"))
        return None
    rules: list[Any] = [
        validate(RuleSettings, each.value, each.source, each.path, problems) for each in given.items()
    ]
    return Policy(
        Rule(rule.effect, when=rule.as_match(), priority=rule.priority, name=rule.name)
        for rule in rules
        if rule
    )
