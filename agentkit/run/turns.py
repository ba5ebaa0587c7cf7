"""A run's turns: each asks the model through its wrappers, and shows the reply as it comes."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from agentkit.contracts.errors import AgentError
from agentkit.contracts.events import ReasoningDelta, TextDelta
from agentkit.contracts.messages import Message, Reasoning, ToolCall, with_tool_parts
from agentkit.contracts.models import Delta, Model, ModelRequest, ModelResponse
from agentkit.run.metering import ChosenModel, Metered, Reserving
from agentkit.run.middleware import WithMiddleware
from agentkit.run.retries import PATIENCE_BEFORE_FALLBACK, Attempt, Fallback, Retrying

if TYPE_CHECKING:
    from agentkit.run.state import RunState

_CUT_HINT = "Raise limits.output_tokens or limits.tokens, or ask for less."
_INCOMPLETE = {
    "length": ("limit", "output_truncated", "the reply was cut off by the token limit", _CUT_HINT),
    "filtered": (
        "integration",
        "content_filtered",
        "the reply was stopped by a content filter",
        "Reword the prompt.",
    ),
}


class Turns:
    """`unfinished` is the text of a reply that has not ended well, so far."""

    def __init__(self, state: RunState, models: Sequence[ChosenModel]) -> None:
        self.unfinished: list[str] = []
        self.name, self._state = models[0].name, state
        self._streamed = False
        self._call_ids: set[str] | None = None
        attempt = weakref.proxy(self)  # The wrappers are its own, and must not keep it alive.
        wrapped = [self._wrap(each, attempt, last=each is models[-1]) for each in models]
        self._model: Model = wrapped[0] if len(wrapped) == 1 else Fallback(wrapped[0].name, wrapped, attempt)

    @property
    def shown(self) -> bool:
        return self._streamed and self._state.feed.has_deltas

    def forget(self) -> None:
        self.unfinished, self._streamed = [], False

    async def start_over(self) -> None:
        await self._state.steering.hold()
        self.forget()

    async def take(self, request: ModelRequest) -> ModelResponse:
        """Return a whole reply, whose calls have ids that are new to the conversation."""
        self.forget()
        response = await self._model.complete(request, self._show)
        self._state.scope.check_live()
        if not self._streamed:
            for part in response.message.parts:
                if isinstance(part, Reasoning):
                    self._show(Delta(part.text, "reasoning"))
        if not self.unfinished and (text := response.message.text):
            self._show(Delta(text))
        check_whole(response)
        self.forget()
        message = self._with_unique_ids(response.message)
        return response if message is response.message else replace(response, message=message)

    async def aside(self, request: ModelRequest) -> str:
        self.forget()
        response = await self._model.complete(request, lambda _: None)
        check_whole(response)
        return response.message.text

    def _wrap(self, chosen: ChosenModel, attempt: Attempt, *, last: bool) -> Model:
        """From the inside out: what is metered is what is really sent, and each retry passes the middleware."""
        state, name = self._state, chosen.name
        model = chosen.model
        if state.trail:
            from agentkit.audit.trail import Audited

            model = Audited(name, model, state.trail)
        model = Metered(chosen, state.budget, model)
        if state.budget.parent:
            model = Reserving(chosen, state.budget, model, attempt, state.scope.clock)
        if state.agent.middleware:
            model = WithMiddleware(name, model, state.agent.middleware)
        if state.output:
            from agentkit.run.output_tool import OutputTool

            model = OutputTool(model, chosen)
        return Retrying(
            name, model, attempt, state.scope.clock, math.inf if last else PATIENCE_BEFORE_FALLBACK
        )

    def _show(self, delta: Delta) -> None:
        if text := delta.text:
            self._streamed = True
            if delta.kind == "text":
                self.unfinished.append(text)
                self._state.feed.add_delta(TextDelta, text)
            else:
                self._state.feed.add_delta(ReasoningDelta, text)

    def _with_unique_ids(self, message: Message) -> Message:
        """Servers leave call ids empty, and use them again."""
        if not message.tool_calls:
            return message
        if self._call_ids is None:
            earlier = with_tool_parts((*self._state.history, *self._state.messages))
            self._call_ids = {call.id for past in earlier for call in past.tool_calls}
            if recorder := self._state.keeper.recorder:  # With those of runs that are not replayed.
                self._call_ids |= recorder.transcript.call_ids
        parts = list(message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, ToolCall):
                if not part.id or part.id in self._call_ids:
                    part = parts[index] = replace(part, id=f"call_{os.urandom(12).hex()}")
                self._call_ids.add(part.id)
        return message if tuple(parts) == message.parts else replace(message, parts=tuple(parts))


def check_whole(response: ModelResponse) -> None:
    if response.finish != "stop":
        kind, detail, what, hint = _INCOMPLETE[response.finish]
        raise AgentError(kind, what, detail=detail, operation="run", phase="response", hint=hint)
