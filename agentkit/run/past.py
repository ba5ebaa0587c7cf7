"""What a model is shown before a run's own messages: a summary, earlier runs, and recalled items."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from agentkit.contracts.messages import Message
from agentkit.conversations.recorder import Recorder
from agentkit.conversations.summaries import summarise
from agentkit.conversations.window import estimate_tokens, newest_that_fit

if TYPE_CHECKING:
    from agentkit.run.state import RunState


class Past:
    """A snapshot, read once as the run starts. It changes only to become smaller."""

    def __init__(self, state: RunState, recorder: Recorder, rest: Sequence[Message]) -> None:
        self._state, self._recorder, self._rest = state, recorder, rest
        self._settings = state.agent.history
        self.fitted = self._shrunk = False
        transcript, acted = recorder.transcript, self._settings.replay == "acted"
        earlier, covered = transcript.runs[:-1], transcript.covered
        del earlier[covered.start : covered.stop]
        self._ids: list[str] = []
        self._runs: list[Sequence[Message]] = []
        for run in earlier:
            if messages := run.replay(acted=acted):
                self._ids.append(run.id)
                self._runs.append(messages)

    async def fit(self) -> None:
        """Keep within the agent's window, and give the run its history."""
        runs, tokens = self._settings.runs, self._settings.tokens
        count = newest_that_fit(self._runs, runs, tokens)
        if count < len(self._runs) and self._settings.summarize:
            # Making room for several runs at once saves a summary at every one.
            half = newest_that_fit(self._runs, runs and runs // 2, tokens and tokens // 2)
            count = max(half, min(count, 1))
        await self._keep(count)
        self.fitted = True

    async def shrink(self) -> bool:
        """Halve what is shown, after a context overflow. False if that is not allowed, or would not help."""
        if self._shrunk or not (self._settings.shrinks and self._runs):
            return False
        self._shrunk = True
        await self._keep(newest_that_fit(self._runs, None, sum(map(estimate_tokens, self._runs)) // 2))
        return True

    async def _keep(self, count: int) -> None:
        transcript, cut = self._recorder.transcript, len(self._runs) - count
        if cut and self._settings.summarize:
            dropped = [message for run in self._runs[:cut] for message in run]
            text = await summarise(self._state.ask_aside, transcript.summary, dropped)
            self._recorder.note("summary", first=transcript.runs[0].id, last=self._ids[cut - 1], text=text)
            await self._state.keeper.save()
        del self._runs[:cut], self._ids[:cut]
        summary = [Message.user(f"[Session summary]\n{transcript.summary}")] if transcript.summary else []
        self._state.history = (*summary, *chain.from_iterable(self._runs), *self._rest)
