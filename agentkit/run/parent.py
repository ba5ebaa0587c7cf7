"""A `Parent` is what a run is given by whoever starts it inside something larger, such as a team."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.waits import Waiting
from agentkit.conversations.logs import Logs
from agentkit.run.budget import Budget

if TYPE_CHECKING:
    from agentkit.contracts.events import AnyEvent

Approver = Callable[[Sequence[Waiting]], Awaitable[list[RespondToApproval]]]


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Parent:
    """All that a run takes from outside its agent and its options. Nothing is set on a run once it is made."""

    budget: Budget | None = None
    """A budget that the run's tokens and cost also count against."""
    approver: Approver | None = None
    """Whom the run asks for decisions, in place of its own caller."""
    listener: Callable[[AnyEvent], None] | None = None
    """A function that is told each event."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """Words for the journal's first record."""
    logs: Logs | None = None
    """Where the run is saved, if not in its agent's own store."""
    space: str | None = None
    """The name under which it is saved, if not its agent's own."""
    spare_id: str | None = None
    """The conversation's id, should a run that has none be suspended."""
    fatal_limits: Sequence[str] = ()
    """Limits that end the run also when it is a tool that raises them."""
    before_queueing: Callable[[], Awaitable[None]] | None = None
    """A step that is taken once the prompt is in the journal, and before the run waits for its turn."""
    before_completing: Callable[[Any], Awaitable[None]] | None = None
    """A step that is given the output. It is the run's last, so the run fails if it does."""
    counts: Counter[str] | None = None
    """What a team has counted against its caps. The run stores it, with the tokens of the outermost budget."""
    follows: str | None = None
    """The stored run that handed off to this one in an earlier call, and has the team's totals."""


NO_PARENT = Parent()
