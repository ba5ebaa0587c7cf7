"""A turn is one call to the model. It goes through the model's wrappers, and is shown as it comes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agentkit.contracts.errors import AgentError, did_you_mean
from agentkit.contracts.messages import Message, Text, ToolCall, ToolResult
from agentkit.contracts.models import Model, ModelRequest, ModelResponse
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Limits, ModelSettings
from agentkit.contracts.tools import Tool
from agentkit.hosting.components import Component
from agentkit.run.budget import Budget
from agentkit.run.call_ids import CallIds
from agentkit.run.compactor import Compactor
from agentkit.run.middleware import WithMiddleware, without_asker
from agentkit.run.model_wrappers import (
    ASKS_AGAIN,
    PATIENCE_BEFORE_FALLBACK,
    Attempt,
    ChosenModel,
    Fallback,
    Metered,
    Reserving,
    Retrying,
)
from agentkit.run.offers import Offering, Offers
from agentkit.run.options import AgentParts, RunRequest, invalid_input
from agentkit.run.output import Output
from agentkit.run.prices import Pricer
from agentkit.run.record import Record
from agentkit.run.scope import Scope
from agentkit.run.showing import Showing, Unseen
from agentkit.run.steering import Steering
from agentkit.run.unsendable import LeavingOutFiles
from agentkit.tools.schemas import as_meant

_ONLY_FOR_TURNS: dict[str, Any] = {"max_tokens": None, "stop": (), "tool_choice": None, "hosted_tools": None}
_FOR_ITS_MODEL: dict[str, Any] = {"extra": {}, "context_tokens": None}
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


class ModelCalls:
    """One run's calls to its model: its turns, and its asides."""

    def __init__(
        self,
        agent: AgentParts,
        request: RunRequest,
        record: Record,
        scope: Scope,
        budget: Budget,
        steering: Steering,
    ) -> None:
        self._agent, self._request, self._record = agent, request, record
        self._scope, self._budget, self._steering = scope, budget, steering
        self._ids = CallIds(record)
        self._showing = Showing(record.feed, steering, self._ids, request.output)
        self._offers = Offers()
        self._model: Model | None = None
        self._window: Callable[[], int | None] | None = None
        self.price: Pricer | None = None
        """That of the chosen model, in a resumed run."""
        self._compactor: Compactor | None = None
        self.may_ask_again = False
        """Whether the last reply is as a model gave it whose non-answers are asked for again."""

    @property
    def unfinished(self) -> str:
        """The text, so far, of a reply that has not ended well."""
        return "".join(self._showing.texts)

    @property
    def limits(self) -> Limits:
        return self._budget.limits

    async def choose(self, request: RunRequest) -> None:
        """Take the model that the request names, or else the agent's own with its fallbacks."""
        self._request = request
        if models := await self._find(None):
            agent, own = self._agent, self._record.messages
            model = self._chain(models, self._showing, agent.middleware, request.output, self._offers)
            # Outside the fallbacks, since one of them may take the file.
            self._model, self._window = LeavingOutFiles(model, self._showing, own), models[0].window
            self.price = models[0].pricer(request.settings) if request.resumes else None

    async def ask_aside(
        self, messages: Sequence[Message], named: Any = None, output: Output | None = None
    ) -> Message:
        """Return a model's reply to something that is no turn of the run, and is not shown."""
        response = await self._aside(messages, named, output, None)
        check_whole(response)
        return response.message

    async def _aside(
        self, messages: Sequence[Message], named: Any, output: Output | None, most_tokens: int | None
    ) -> ModelResponse:
        if not (models := await self._find(named)):
            raise _no_model()
        attempt = Unseen(self._steering)
        model = self._chain(models, attempt, without_asker(self._agent.middleware), output)
        await attempt.start_over()
        request = ModelRequest(
            tuple(messages),
            (),
            output.schema if output else None,
            # What shapes the run's answers would spoil this one. The run's budgets still hold.
            self._request.settings.model_copy(
                update=_ONLY_FOR_TURNS | ({} if named is None else _FOR_ITS_MODEL)
            ),
            self._budget.limits.model_copy(update={"output_tokens": most_tokens}),
            self._record.run,
            model=model.name,
            aside=True,
            _window=models[0].window,
        )
        try:
            return await model.complete(request, lambda _: None)
        finally:
            self._budget.spent_aside()

    async def _find(self, named: Any) -> Sequence[ChosenModel]:
        named = self._request.options.get("model") if named is None else named
        models = self._agent.models if named is None else [await self._agent.find_model(named)]
        if self._budget.limits.cost is not None:
            for each in models:
                await each.require_price(self._request.settings, "run")
        return models

    def begin(self, instructions: str | None) -> None:
        """Take what each request starts with, once the run has joined its conversation."""
        lead = (Message("system", instructions),) if instructions else ()
        self._compactor = Compactor(self._agent, self._record, lead)

    async def fit_history(self) -> None:
        if self._compactor:
            await self._compactor.fit(self._summarise)

    async def take_turn(self, tools: Sequence[Tool]) -> ModelResponse:
        """Return a whole reply, whose calls have ids that are new to the conversation."""
        self._need_model()
        self._showing.forget()
        self._budget.take_turn()
        compactor = self._compactor
        assert compactor
        await compactor.make_room(self._summarise, self._context_tokens, tools)
        while True:
            try:
                return await self._ask(compactor.messages(), tools)
            except AgentError as exc:
                if self._showing.shown or not await compactor.recover(
                    exc, self._summarise, self._context_tokens
                ):
                    raise
            await self._showing.start_over()

    def _context_tokens(self) -> int | None:
        return self._request.settings.context_tokens or (self._window() if self._window else None)

    async def _ask(self, messages: Sequence[Message], tools: Sequence[Tool]) -> ModelResponse:
        model, record, given = self._need_model(), self._record, self._request
        schema = given.output.schema if given.output else None
        request = ModelRequest(
            messages,
            tools,
            schema,
            self._settings(tools),
            self._budget.limits,
            record.run,
            model=model.name,
            streams_calls=record.feed.has_deltas,
            _window=self._window,
        )
        response = await model.complete(request, self._showing.show)
        self._scope.check_live()
        self._showing.show_rest(response.message)
        check_whole(response)
        record.offer = self._offers.settle(response.message, tools)
        self.may_ask_again = ASKS_AGAIN in response.message._derived
        message = self._with_sound_calls(response.message, tools)
        self._showing.forget()
        return response if message is response.message else replace(response, message=message)

    async def _summarise(self, messages: Sequence[Message], most_tokens: int | None) -> str:
        """A summary that is cut off still serves if its text has used up what it was allowed."""
        response = await self._aside(messages, None, None, most_tokens)
        text = response.message.text
        if not (response.finish == "length" and most_tokens and len(text) >= 2 * most_tokens):
            check_whole(response)
        return text

    def _settings(self, tools: Sequence[Tool]) -> ModelSettings:
        """A forced choice holds for the first turn only, since the run could otherwise never answer."""
        settings, record = self._request.settings, self._record
        if (choice := settings.tool_choice) in (None, "auto", "none"):
            return settings
        if any(each.role == "assistant" for each in record.messages) or not (
            record.messages or self._request.prompt
        ):
            return settings.model_copy(update={"tool_choice": None})
        if choice != "required" and choice not in (names := [tool.name for tool in tools]):
            what = f'there is no tool "{safe_name(str(choice))}"{did_you_mean(choice, names)}'
            raise invalid_input(f"model_settings.tool_choice: {what}")
        return settings

    def _need_model(self) -> Model:
        if self._model is None:
            raise _no_model()
        return self._model

    def _chain(
        self,
        models: Sequence[ChosenModel],
        attempt: Attempt,
        middleware: Sequence[Component],
        output: Output | None,
        offers: Offers | None = None,
    ) -> Model:
        """From the inside out: what is metered is what is really sent, and each retry passes the middleware."""
        budget, clock, wrapped = self._budget, self._scope.clock, []
        for chosen in models:
            model: Model = Metered(chosen, budget, self._record.journal_model(chosen.name, chosen.model))
            if budget.parent or isinstance(attempt, Unseen):  # Many asides may be asked at once.
                model = Reserving(chosen, budget, model, attempt, clock)
            if offers and (middleware or output):  # Nothing else changes the tools in a request.
                model = Offering(model, offers)
            if middleware:
                model = WithMiddleware(chosen, model, middleware)
            if output:
                from agentkit.run.output_tool import OutputTool

                model = OutputTool(model, chosen, output)
            patience = math.inf if chosen is models[-1] else PATIENCE_BEFORE_FALLBACK
            wrapped.append(Retrying(chosen.name, model, attempt, clock, patience))
        return wrapped[0] if len(wrapped) == 1 else Fallback(wrapped[0].name, wrapped, attempt)

    def _with_sound_calls(self, message: Message, tools: Sequence[Tool]) -> Message:
        """Give each call a unique id, which is the one that its deltas had, and arguments as they were meant.

        A result in a reply becomes text, since no provider would take the conversation with it.
        """
        if not message._uses_tools:
            return message
        parts, places, changed = list(message.parts), itertools.count(), False
        for index, part in enumerate(message.parts):
            if isinstance(part, ToolCall):
                shown, name = self._showing.calls.get(next(places), ("", None))
                id, call = shown if name == part.name else self._ids.take(part.id), as_meant(part, tools)
                parts[index] = call if id == call.id else replace(call, id=id)
            elif isinstance(part, ToolResult):
                parts[index] = Text(part.content)
            changed |= parts[index] is not part
        return replace(message, parts=tuple(parts)) if changed else message


def _no_model() -> AgentError:
    return AgentError("invalid_config", "the runtime needs a model", hint="Give one with with_model().")


def check_whole(response: ModelResponse) -> None:
    if response.finish != "stop":
        kind, detail, what, hint = _INCOMPLETE[response.finish]
        raise AgentError(kind, what, detail=detail, operation="run", phase="response", hint=hint)
