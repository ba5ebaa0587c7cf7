"""A run's history is all that its model is shown: earlier runs, given and recalled messages, and its own."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from agentkit.contracts.messages import Message
from agentkit.conversations.compaction import NONE, Compaction, Placed, Position
from agentkit.conversations.window import HistorySettings, estimate_tokens, newest_that_fit, within
from agentkit.run.record import Record


@dataclass(slots=True, eq=False, repr=False)
class _Earlier:
    """The earlier runs, with each message's position. `ids` and `prompts` are by a run's place."""

    runs: list[Sequence[Placed]]
    ids: dict[int, str]
    prompts: dict[int, Position]


class History:
    """One run's messages, as the `compaction` leaves them. Between compactions it only grows at its end."""

    def __init__(self, record: Record, settings: HistorySettings) -> None:
        self._record, self._settings, self._given = record, settings, record.history
        self._transcript = transcript = record.saving.recorder.transcript if record.saving.recorder else None
        self.compaction = transcript.compaction if transcript else NONE
        self._place = place = transcript.runs[-1].place if transcript else 0
        self._head: Sequence[Message] = ()
        self._head_ends = self._own_shown = 0
        self.has_moved_on = False
        """Whether `runs` or `tokens` leaves out something that no summary stands for."""
        first = self.compaction.start[0]
        stored = transcript.runs[:-1] if transcript else ()
        self._stored = [run for run in stored if run.place >= first and not run.out_of_window]
        # A run that goes on from tool results has its prompt among the messages that it was given.
        last = [*self._given, *record.messages[:1]]
        self._prompt = (place, next((n for n in reversed(range(len(last))) if last[n].role == "user"), 0))

    @functools.cached_property
    def _earlier(self) -> _Earlier:
        """Only a window or a compaction needs this, and most runs have neither."""
        earlier = _Earlier([], {}, {self._place: self._prompt})
        for run in self._stored:
            if messages := run.replay(self._settings.replay):
                place, given = run.place, len(run.history)
                earlier.runs.append([((place, n), each) for n, each in enumerate(messages, given)])
                earlier.ids[place], earlier.prompts[place] = run.id, (place, given)
        return earlier

    @property
    def end(self) -> Position:
        return self._place, len(self._given) + len(self._record.messages)

    def messages(self) -> tuple[Message, ...]:
        return (*self._head, *self._record.messages[self._head_ends :])

    def tokens(self) -> int:
        return estimate_tokens(self.messages())

    def since(self, first: Position) -> list[Message]:
        """The messages that runs have added from there on. Those given as `history=` may have come from anywhere."""
        place, given = self._place, len(self._given)
        earlier = [message for run in self._earlier.runs for at, message in run if at >= first]
        return earlier + self._record.messages[max(0, first[1] - given) if first[0] == place else 0 :]

    def is_prompt(self, at: Position) -> bool:
        """Whether this is the run's own prompt, which no compaction takes away."""
        return at == self._prompt

    def shown(self) -> list[Placed]:
        """The messages that are left, without the summary and those recalled."""
        compaction, given, own = self.compaction, self._given, self._record.messages
        first = max(1, compaction.start[1] - len(given)) if compaction.start[0] == self._place else 1
        numbered = chain(enumerate((*given, *own[:1])), enumerate(own[first:], len(given) + first))
        mine = (((self._place, n), each) for n, each in numbered)
        return compaction.shown(chain(*self._earlier.runs, mine), self._earlier.prompts)

    def outside_window(self) -> Sequence[Placed]:
        """Apply `runs` and `tokens`. With `summarize`, return what has to be summarised, and is shown until then."""
        runs, tokens, summarize = self._settings.runs, self._settings.tokens, self._settings.summarize
        if runs is None and tokens is None:
            return ()
        earlier = self._earlier
        shown = [left for run in earlier.runs if (left := self.compaction.shown(run, earlier.prompts))]
        earlier.runs = kept = [within(run, tokens) for run in shown]
        count = newest_that_fit(kept, runs, tokens)
        self.has_moved_on = kept != shown or (not summarize and count < self._place)
        if not summarize:
            del kept[: len(kept) - count]
        if count == len(kept):
            return ()
        self._lay_out()
        # Making room for several runs at once saves a summary at every one.
        half = newest_that_fit(kept, runs and runs // 2, tokens and tokens // 2)
        return [*chain(*kept[: len(kept) - max(half, min(count, 1))])]

    def settle(self) -> None:
        """Give the run its history, and let go of the runs that it will never be shown."""
        self._lay_out()
        record = self._record
        record.history = self._head[: len(self._head) - self._own_shown]
        if self._transcript and (self._settings.shrinks or self.compaction.start[0]):
            places = (run[0][0][0] for run in self._earlier.runs)
            ids = {self._earlier.ids[place] for place in places if place >= self.compaction.start[0]}
            self._stored.clear()  # `_earlier` has all that is still shown.
            self._transcript.narrow(self._settings, ids)

    async def change_to(self, compaction: Compaction) -> None:
        """Show what this compaction leaves, and store it. It is one entry, so that a crash keeps all or nothing."""
        before, saving = self.messages(), self._record.saving
        last = self._earlier.ids.get(compaction.start[0] - 1)
        if self._transcript and last and compaction.is_summary_of_runs:
            saving.note("summary", first=self._transcript.first_run, last=last, text=compaction.summary)
        else:
            saving.note("compaction", **compaction.entry_fields())
        self.compaction = compaction
        self._lay_out()
        still_shown = set(map(id, self._head))
        for message in before:  # What a provider has encoded would else be held for as long as the message.
            if id(message) not in still_shown:
                message._derived.clear()
        await saving.save()

    def _lay_out(self) -> None:
        record, own = self._record, (self._place, len(self._given))
        if self.compaction is NONE and not self._settings.shrinks:
            earlier = chain.from_iterable([run.replay(self._settings.replay) for run in self._stored])
            self._head = (*earlier, *self._given, *record.recalled, *record.messages)
            self._head_ends = self._own_shown = len(record.messages)
            return
        shown, start = self.shown(), self.compaction.start
        places, head = [at for at, _ in shown], [message for _, message in shown]
        self._own_shown = len(head) - (first_own := bisect.bisect_left(places, own))
        head[first_own:first_own] = record.recalled
        if note := self.compaction.note():
            head.insert(bisect.bisect_left(places, start) + len(record.recalled) * (start > own), note)
            self._own_shown += start > own
        self._head, self._head_ends = tuple(head), len(record.messages)
