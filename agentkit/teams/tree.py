"""All that one message to a team sets off, and the caps on it."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentkit.contracts.errors import AgentError
from agentkit.run.queues import Queues
from agentkit.teams.bus import Bus
from agentkit.teams.config import TeamLimits
from agentkit.teams.members import Registry

if TYPE_CHECKING:
    from agentkit.teams.delivery import Call

CAPS = ("depth", "fan_out", "handoffs", "concurrent_runs")
"""The limits that a cycle meets. Each ends every run above it, so that no model tries again."""


@dataclass(slots=True, repr=False)
class Office:
    """What all of a team's calls share."""

    registry: Registry
    limits: TeamLimits
    bus: Bus | None
    live: set[Call] = field(default_factory=set)
    conversations: Queues = field(default_factory=Queues)
    """An agent queues its own runs on a conversation. Where several members may hold it, the team does."""
    closed: bool = False

    def check_open(self, operation: str) -> None:
        if self.closed:
            raise AgentError("closed", "the team is closed", operation=operation, hint="Build another.")


@dataclass(slots=True, repr=False)
class Tree:
    """`depths` says of each run in it how many calls it lies within."""

    limits: TeamLimits
    depths: dict[str, int] = field(default_factory=dict)
    used: collections.Counter[str] = field(default_factory=collections.Counter)

    def branch(self, caller: Call) -> None:
        """Count a call that is made within another."""
        self.check("depth", caller.depth + 1)
        self.take("fan_out")

    def take(self, cap: str) -> None:
        self.check(cap, self.used[cap] + 1)
        self.used[cap] += 1

    def check(self, cap: str, count: int) -> None:
        if count > (limit := getattr(self.limits, cap)):
            message = f"the team has reached its limit {cap}={limit}"
            hint = (
                f"If members call in a circle, forbid that in the policy. Or raise the team's limits.{cap}."
            )
            raise AgentError("limit", message, detail=cap, operation="run", phase="request", hint=hint)
