"""All that belongs to one run. It is the `RunSpec` that a runtime gets."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.events import MessageAdded, ReasoningDelta, TextDelta
from agentkit.contracts.messages import Message, Reasoning, ToolCall, ToolResult
from agentkit.contracts.models import Delta, Model, ModelRequest, ModelResponse
from agentkit.contracts.settings import Limits
from agentkit.contracts.tools import Tool
from agentkit.contracts.usage import Usage
from agentkit.hosting.tasks import Outcome, must_pass, spawn
from agentkit.run.budget import Budget
from agentkit.run.feed import Feed
from agentkit.run.metering import Metered
from agentkit.run.options import RunRequest, invalid_input
from agentkit.run.parts import AgentParts
from agentkit.run.tool_calls import result_message
from agentkit.run.tool_runner import ToolRunner

_INCOMPLETE = {
    "length": (
        "limit",
        "output_truncated",
        "the reply was cut off by the token limit",
        "Raise limits.output_tokens or limits.tokens, or ask for less.",
    ),
    "filtered": (
        "integration",
        "content_filtered",
        "the reply was stopped by a content filter",
        "Reword the prompt.",
    ),
}


class RunState:
    """Implements `agentkit.RunSpec`."""

    def __init__(self, agent: AgentParts, request: RunRequest, *, watched: bool) -> None:
        options = request.options
        self.agent, self.request = agent, request
        self.run = RunContext(
            run_id=os.urandom(16).hex(),
            agent=agent.name,
            context=options.get("context"),
            user=options.get("user"),
            tenant=options.get("tenant"),
            conversation=options.get("conversation"),
            attempt=1 if options.get("attempt") is None else options["attempt"],
        )
        self.feed = Feed(self.run, watched=watched)
        self.emit = self.feed.emit
        self.budget = Budget(request.limits)
        self.instructions: str | None = None
        self.history: Sequence[Message] = request.history
        self.messages: list[Message] = []
        self.tools: Sequence[Tool] = ()
        self.ended = False
        self.tasks: dict[asyncio.Task[Outcome], str] = {}
        self._starters: dict[asyncio.Task[Outcome], asyncio.Task[Any] | None] = {}
        self._lead: tuple[Message, ...] = ()
        self._model: Model | None = None
        self._tool_runner = ToolRunner(self, {})
        self._call_ids: set[str] | None = None
        self._unfinished: list[str] = []
        self._streamed = False

    @property
    def limits(self) -> Limits:
        return self.budget.limits

    def spawn(self, label: str, function: Callable[..., Awaitable[Any]], *args: Any) -> asyncio.Task[Outcome]:
        """Start a task that ends with the run."""
        self.check_live()
        task = spawn(label, function, *args)
        starter = asyncio.current_task()
        self.tasks[task], self._starters[task] = label, starter if starter in self.tasks else None
        task.add_done_callback(self._forget)
        return task

    def unwinding(self) -> list[asyncio.Task[Outcome]]:
        """Tasks that the run has cancelled and left behind, such as a tool that timed out."""
        return [task for task, by in self._starters.items() if task.cancelling() and by and by.done()]

    def check_live(self) -> None:
        """Stop work that goes on after the run's end, because a cancellation was swallowed."""
        if self.ended:
            raise asyncio.CancelledError

    async def prepare(self) -> None:
        """Gather what the runtime needs."""
        options = self.request.options
        if self.request.prompt is None:
            raise invalid_input("there is no prompt, and no run to resume")
        await self.record(self.request.prompt)
        named = options.get("model")
        if chosen := self.agent.model if named is None else await self.agent.find_model(named):
            self._model = Metered(chosen, self.budget)
        tools = await self.agent.catalog.for_run(self.run, options.get("tools"))
        self.tools, self._tool_runner = tuple(tools.values()), ToolRunner(self, tools)
        self.instructions = await self._read_instructions()
        self._lead = (Message("system", self.instructions),) if self.instructions else ()

    async def record(self, message: Message) -> None:
        self.check_live()
        self.messages.append(message)
        self.feed.add(MessageAdded, {"message": message})

    def add_usage(self, model: str, usage: Usage) -> None:
        self.budget.add(model, usage)

    async def call_model(self) -> ModelResponse:
        self.check_live()
        if self._model is None:
            raise AgentError(
                "invalid_config", "the runtime needs a model", hint="Give one with with_model()."
            )
        self.budget.take_turn()
        messages = (*self._lead, *self.history, *self.messages)
        request = ModelRequest(messages, self.tools, None, self.request.settings, self.limits, self.run)
        self._unfinished, self._streamed = [], False
        response = await self._model.complete(request, self._show)
        self.check_live()
        if not self._streamed:
            for part in response.message.parts:
                if isinstance(part, Reasoning):
                    self._show(Delta(part.text, "reasoning"))
        if not self._unfinished:
            self._show(Delta(response.message.text))
        if response.finish != "stop":
            kind, detail, what, hint = _INCOMPLETE[response.finish]
            raise AgentError(kind, what, detail=detail, operation="run", phase="response", hint=hint)
        self._unfinished = []
        message = self._with_unique_ids(response.message)
        await self.record(message)
        return response if message is response.message else replace(response, message=message)

    async def call_tools(self, calls: Sequence[ToolCall]) -> None:
        for result in await self._tool_runner.answer(calls):
            await self.record(result_message(result))

    def partial(self) -> tuple[Message, ...]:
        """The messages of a run that failed, with every call answered, so that they can serve as history."""
        parts = [part for message in self.messages for part in message.parts]
        answered = {part.call_id for part in parts if isinstance(part, ToolResult)}
        calls = [part for part in parts if isinstance(part, ToolCall) and part.id not in answered]
        rest = [result_message(self._tool_runner.last_word(call)) for call in calls]
        if self._unfinished:
            rest.append(Message("assistant", "".join(self._unfinished), {"incomplete": True}))
        return (*self.messages, *rest)

    def _forget(self, task: asyncio.Task[Outcome]) -> None:
        del self.tasks[task], self._starters[task]

    def _show(self, delta: Delta) -> None:
        if delta.text:
            self._streamed = True
            if delta.kind == "text":
                self._unfinished.append(delta.text)
            self.feed.add(TextDelta if delta.kind == "text" else ReasoningDelta, {"text": delta.text})

    async def _read_instructions(self) -> str | None:
        given = self.request.options.get("instructions")
        text: Any = self.agent.instructions if given is None else given
        try:
            text = text(self.run) if callable(text) else text
            text = await text if inspect.isawaitable(text) else text
            if text is None or isinstance(text, str):
                return text
            raise AgentError("invalid_config", "the function should return text")
        except BaseException as exc:
            if must_pass(exc):
                raise
            raise classify(exc, operation="run", phase="request", component="instructions") from None

    def _with_unique_ids(self, message: Message) -> Message:
        """Servers leave call ids empty, and use them again."""
        if not message.tool_calls:
            return message
        if self._call_ids is None:
            self._call_ids = {call.id for past in (*self.history, *self.messages) for call in past.tool_calls}
        parts = list(message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, ToolCall):
                if not part.id or part.id in self._call_ids:
                    part = parts[index] = replace(part, id=f"call_{os.urandom(12).hex()}")
                self._call_ids.add(part.id)
        return message if tuple(parts) == message.parts else replace(message, parts=tuple(parts))
