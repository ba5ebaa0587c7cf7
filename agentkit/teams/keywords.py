"""The keywords of a team's methods, for type checkers and editors. `config.py` has their schemas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from agentkit.contracts.keywords import Duration


class TeamLimitKeywords(TypedDict, total=False):
    depth: int
    fan_out: int
    handoffs: int
    tokens: int | None
    open_timeout: Duration | None
    close_timeout: Duration | None


class BusKeywords(TypedDict, total=False):
    capacity: int
    message_bytes: int
    expiry: Duration


class RoleKeywords(TypedDict, total=False):
    description: str
    delegate: bool | Sequence[str]
    handoff: bool | Sequence[str]
