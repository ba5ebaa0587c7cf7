"""The compactor keeps a run's requests within its model's window: it says when to compact, and carries that out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import Message
from agentkit.contracts.models import ModelRequest, request_size
from agentkit.contracts.tools import Tool
from agentkit.conversations.compaction import Compaction, Position, both_ends
from agentkit.conversations.window import estimate_tokens, weigh
from agentkit.run.history import History
from agentkit.run.instructions import read_reminders
from agentkit.run.options import AgentParts
from agentkit.run.record import Record

if TYPE_CHECKING:
    from agentkit.conversations.summaries import Ask

Window = Callable[[], int | None]

_log = logging.getLogger("agentkit")
_SHARE = 0.8
_LONGEST_REMINDER = 8000


class Compactor:
    """One run's compactions. `lead` is the instructions, with which each request begins."""

    def __init__(self, agent: AgentParts, record: Record, lead: Sequence[Message]) -> None:
        self._agent, self._record, self._lead, self._settings = agent, record, lead, agent.history
        self._history = History(record, agent.history)
        self._before_overflow: Compaction | None = None
        self._fitted = self._summary_failed = False

    def messages(self) -> tuple[Message, ...]:
        return (*self._lead, *self._history.messages())

    async def fit(self, ask: Ask) -> None:
        """Apply the agent's `runs`, `tokens` and `summarize`, once, before the model is first asked."""
        if self._fitted:
            return
        history, old = self._history, self._history.compaction
        is_new = len(self._record.messages) < 2  # A resume is shown what it was before.
        if dropped := history.outside_window():
            from agentkit.conversations.summaries import summarise

            text = await summarise(ask, old.summary, [message for _, message in dropped])
            start = (dropped[-1][0][0] + 1, 0)
            await self._change_to(replace(old, summary=text, start=start), summarized=True)
        elif history.has_moved_on and is_new and (reminder := await self._reminder()) != old.reminder:
            await history.change_to(replace(old, reminder=reminder, made=history.end))
        history.settle()
        self._fitted = True

    async def make_room(self, ask: Ask, window_of: Window, tools: Sequence[Tool]) -> None:
        """Begin a turn. If its request would fill more than the agent's share of the window, compact first."""
        self._before_overflow = None
        share = self._settings.compact
        if isinstance(share, bool) or not (window := window_of()):
            return
        # Middleware may send fewer tools than the run has, so then only the provider's count can tell.
        unseen = 0 if self._agent.middleware else request_size(ModelRequest((), tools)) // 4
        if (size := self._size(unseen)) > share * window:
            await self._compact(ask, window, share * window / size, forced=False)

    async def recover(self, error: AgentError, ask: Ask, window_of: Window) -> bool:
        """Compact after a failed request. False if it failed for another reason, or nothing more can go."""
        from agentkit.conversations.summaries import is_too_long

        if not (self._settings.compact and is_too_long(error)):
            return False
        if error.detail == "request_bytes" and len(self._history.since((0, 0))) < 2:
            return False  # Nothing has added up: it is the caller's own input that the limit refuses.
        before = self._before_overflow or self._history.compaction
        window = window_of() if error.detail == "context_overflow" else None
        share = _SHARE if self._settings.compact is True else self._settings.compact
        if await self._compact(ask, window, share * window / self._size(0) if window else 1, forced=True):
            self._before_overflow = before
            return True
        if self._before_overflow:  # The history was not at fault, so the next prompt is shown it again.
            await self._history.change_to(replace(before, made=self._history.end))
            error.message += " (the history was compacted, and nothing more can go)"
            error.args = (error.message,)
            error.hint = "Shorten the prompt or the instructions, offer fewer tools, or use a larger model."
        return False

    async def _compact(self, ask: Ask, window: int | None, fits: float, *, forced: bool) -> bool:
        """Leave half of what could be kept, given that the share `fits` of the request does."""
        from agentkit.conversations.summaries import summarise
        from agentkit.run.cutting import next_cut

        history, old, settings = self._history, self._history.compaction, self._settings
        shown = history.shown()
        movable = [each for each in shown if not history.is_prompt(each[0])]
        total, weight = estimate_tokens(self.messages()), weigh(movable)
        could_stay = min(weight, fits * total - (total - weight))
        if could_stay <= 0 and not forced:
            return False
        room = (could_stay if could_stay > 0 else weight) / 2
        # An agent with a window and no `summarize` has said that its earlier runs may simply go.
        forgets = settings.shrinks and not settings.summarize
        new = next_cut(old, movable, history.end, room, whole_runs=forgets, forced=forced)
        summarized = new.start != old.start and not (forgets and new.start[1] == 0)
        if summarized and (forced or not self._summary_failed):
            dropped = [message for at, message in shown if at < new.start]
            words = max(100, min(1000, int(room / 4)))
            try:
                new = replace(
                    new, summary=await summarise(ask, old.summary, dropped, words=words, window=window)
                )
                self._summary_failed = False
            except AgentError as error:
                if forced or not (error.kind == "integration" or error.detail == "output_truncated"):
                    raise
                _log.warning("The run goes on without a summary for as long as it fits. %s", error.message)
                self._summary_failed = True
        if summarized and self._summary_failed:
            new, summarized = replace(new, start=old.start), False
        if new == old or not (forced or summarized or self._frees(new) > total / 10):
            return False
        await self._change_to(new, summarized=summarized)
        return True

    def _frees(self, new: Compaction) -> int:
        shown = [each for each in self._history.shown() if each[0] >= new.start]
        return weigh(shown) - weigh(new.shown(shown, {}))

    async def _change_to(self, new: Compaction, *, summarized: bool) -> None:
        history, record = self._history, self._record
        new = replace(new, reminder=await self._reminder(), made=history.end)
        before = estimate_tokens(self._lead) + history.tokens()
        await history.change_to(new)
        after = estimate_tokens(self._lead) + history.tokens()
        record.feed.add(
            "compacted", {"tokens_before": before, "tokens_after": after, "summarized": summarized}
        )

    async def _reminder(self) -> str | None:
        text = await read_reminders(self._agent, self._record.run)
        return text and both_ends(text, _LONGEST_REMINDER)

    def _size(self, unseen: int) -> float:
        """The tokens of the next request: the provider's last count, and an estimate of what has come since."""
        messages, counts = self.messages(), []
        # A window moves with each run, so there only this run's counts are of what is shown now.
        own: Position = (self._history.end[0] if self._settings.shrinks else 0, 0)
        recent = self._history.since(max(own, self._history.compaction.made))
        estimate = total = estimate_tokens(messages)
        for message in reversed(recent):
            estimate -= estimate_tokens((message,))
            if message.usage and message.usage.input_tokens and not message.usage.estimated:
                counts.append((message.usage.input_tokens, estimate))
        if not counts:
            return max(1, total + unseen)
        (last, last_estimate), (first, first_estimate) = counts[0], counts[-1]
        # How densely this model counts shows in how its counts have grown.
        rate = (
            (last - first) / (last_estimate - first_estimate) if last_estimate > first_estimate + 100 else 1
        )
        return last + (total - last_estimate) * min(4, max(0.5, rate))
