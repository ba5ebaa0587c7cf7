"""A `Ledger` stores what a run has spent beyond its own replies, so that a resumed run counts that too."""

from __future__ import annotations

from collections import Counter

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, ValidationError

from agentkit.conversations.access import Access
from agentkit.run.budget import Budget
from agentkit.run.parent import Parent
from agentkit.run.record import Record

_NAME = "spent"


class _Totals(BaseModel, defer_build=True):
    """The totals of the stored run `run`, as they stood when it had so many `replies`."""

    run: str
    replies: NonNegativeInt
    tokens: NonNegativeInt
    cost: NonNegativeFloat
    team_tokens: NonNegativeInt
    team_counts: dict[str, NonNegativeInt]


class Ledger:
    """One run's totals. A run that answers a message to a team keeps the team's totals too."""

    def __init__(self, budget: Budget, record: Record, parent: Parent, store: Access) -> None:
        self._budget, self._record, self._store = budget, record, store
        self._counts, self._follows = parent.counts, parent.follows
        self._is_open = False
        self._noted = ""

    def open(self) -> None:
        """Count what was spent before this run began, once it has joined its conversation."""
        budget, totals = self._budget, self._inherited()
        own = totals if totals and totals.run == self._record.origin else None
        if own:
            budget.carry_totals(own.tokens, own.cost, own.replies)
        if self._counts is not None:
            others = totals.team_tokens - (own.tokens if own else 0) if totals else 0
            budget.root.count_at_least(budget.tokens + others)
            self._counts |= Counter(totals.team_counts if totals else {})
        self._is_open, budget.on_unstored = True, self.note
        self.note()

    def note(self) -> None:
        """Store the totals, unless the run's messages tell them."""
        budget, record, counts = self._budget, self._record, self._counts
        if not self._is_open or not (counts or budget.root.tokens):
            return
        replies = [message.usage for message in record.messages if message.usage]
        team_tokens = budget.tokens if counts is None else budget.root.tokens
        told = sum(int(each.input_tokens or 0) + int(each.output_tokens or 0) for each in replies)
        if not counts and team_tokens <= told:
            return
        text = _Totals(
            run=record.origin,
            replies=len(replies),
            tokens=budget.tokens,
            cost=budget.cost,
            team_tokens=team_tokens,
            team_counts=dict(counts or {}),
        ).model_dump_json()
        if text != self._noted:
            self._noted = text
            record.saving.note("kept", name=_NAME, value=text)
            record.saving.save_soon()

    def close(self, *, completed: bool) -> None:
        if not completed:
            self.note()
        self._is_open, self._budget.on_unstored = False, None

    def _inherited(self) -> _Totals | None:
        """The last stored totals, if they are this run's own or those of the run that handed it the call."""
        record = self._record
        if record.origin == record.run.run_id:  # It is a new run, and no resumed one.
            totals = self._stored() if self._follows else None
            return totals if totals and totals.run == self._follows else None
        totals = self._stored()
        # A crash may come before a run that was handed a call has stored totals. Then the last are its giver's.
        was_handed = record.messages and "handoff" in record.messages[0].metadata
        return totals if totals and (was_handed or totals.run == record.origin) else None

    def _stored(self) -> _Totals | None:
        recorder = self._record.saving.recorder
        if not (recorder and (text := recorder.transcript.kept.get(_NAME))):
            return None
        try:
            return _Totals.model_validate_json(text)
        except ValidationError as exc:
            raise self._store.corrupt("run", "the stored run's totals are malformed", exc) from None
