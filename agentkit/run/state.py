"""All that belongs to one run. It is the `RunSpec` that a runtime gets."""

from __future__ import annotations

import inspect
import os
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentkit.contracts.commands import Command, RespondToApproval
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.events import Intervened, MessageAdded, Started
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message, ToolCall, with_tool_parts
from agentkit.contracts.models import ModelRequest, ModelResponse
from agentkit.contracts.settings import Limits
from agentkit.contracts.tools import Tool
from agentkit.contracts.usage import Usage
from agentkit.conversations.transcript import add_message, open_calls
from agentkit.hosting.tasks import must_pass
from agentkit.run.answers import Answers
from agentkit.run.approvals import Approvals
from agentkit.run.budget import Budget
from agentkit.run.feed import Feed
from agentkit.run.keeper import Keeper
from agentkit.run.loop import Loop
from agentkit.run.opening import open_run
from agentkit.run.options import RunRequest
from agentkit.run.parts import AgentParts
from agentkit.run.past import Past
from agentkit.run.scope import Scope
from agentkit.run.steering import Steering
from agentkit.run.tool_calls import result_message, with_detached_calls
from agentkit.run.tool_runner import ToolRunner
from agentkit.run.turns import Turns

if TYPE_CHECKING:
    from agentkit.audit.trail import Trail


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
        self.scope = Scope(request.limits)
        self.feed = Feed(self.run, watched=watched, deltas=options.get("deltas") is not False)
        self.trail: Trail | None = None
        self.budget = Budget(request.limits)
        self.output = request.output
        self.answers = Answers(self.output, request.limits.output_retries) if self.output else None
        self.keeper = Keeper(self)
        self.steering = Steering(self)
        self.steer, self.unread = self.steering.apply, self.steering.unread
        self.approvals = Approvals(
            self, wait=(options.get("on_approval") or ("wait" if watched else "suspend")) == "wait"
        )
        self.origin = self.run.run_id
        """The run that was given the prompt. `continues` is the one that this run resumes, if any."""
        self.continues: str | None = None
        self.started: set[str] = set()
        self.concluded = False
        # What a team adds.
        self.labels: dict[str, Any] = {}
        """Words for the journal's first record."""
        self.admit: Callable[[], Awaitable[None]] | None = None
        """A step before the run queues."""
        self.farewell: Message | None = None
        """An answer in the model's place."""
        self.fatal_limits: Sequence[str] = ()
        """Limits that end the run also when it is a tool that raises them."""
        self.instructions: str | None = None
        self.history: Sequence[Message] = request.history
        self.messages: list[Message] = []
        self.tools: Sequence[Tool] = ()
        self._lead: tuple[Message, ...] = ()
        self._turns: Turns | None = None
        self._past: Past | None = None
        self._tool_runner = ToolRunner(self)

    @property
    def limits(self) -> Limits:
        return self.budget.limits

    @property
    def output_schema(self) -> Mapping[str, Any] | None:
        return self.output.schema if self.output else None

    @property
    def open_calls(self) -> Sequence[ToolCall]:
        return open_calls(using) if (using := list(with_tool_parts(self.messages))) else ()

    @property
    def session_id(self) -> str | None:
        return self.keeper.recorder.transcript.kept.get(self._session_name) if self.keeper.recorder else None

    @property
    def _session_name(self) -> str:
        return f"{self.agent.name}/{self.agent.runtime.label}"

    async def keep_session_id(self, session_id: str | None) -> None:
        self.keeper.note("kept", name=self._session_name, value=session_id)
        await self.keeper.save()

    def begin(self) -> None:
        self.feed.add(Started, {})
        if auditor := self.agent.auditor:
            from agentkit.audit.trail import Trail

            scope = self.scope
            self.trail = Trail(auditor, self.run, self.request.prompt, lambda error: scope.end(error=error))
            self.trail.started |= {"conversation": self.keeper.key} if self.keeper.key else {}
            self.trail.started |= self.labels

    def loosen(self) -> None:
        """Weaken the parts' references back, so that an ended run is freed as soon as nobody holds it."""
        weak = weakref.proxy(self)
        for part in (self.keeper, self.steering, self.approvals, self._tool_runner, self._turns, self._past):
            if part:
                part._state = weak

    def emit(self, type: str, /, **fields: Any) -> None:
        self.feed.emit(type, **fields)
        if self.trail and type in ("tool_started", "tool_finished"):
            self.trail.tool_reported(fields["call"], fields.get("result"))

    def note_command(self, command: Command) -> None:
        if self.trail:
            self.trail.command(command)
        self.feed.add(Intervened, {"command": command})

    async def approve(self, call: ToolCall) -> RespondToApproval:
        decision = await self._tool_runner.approve_foreign(call)
        if self.trail:
            await self.trail.save()
        return decision

    async def prepare(self, prompt: Message | None) -> None:
        """Gather what the runtime needs."""
        options = self.request.options
        if prompt:
            await open_run(self, prompt)
        named = options.get("model")
        if models := self.agent.models if named is None else [await self.agent.find_model(named)]:
            if self.limits.cost is not None:
                for each in models:
                    await each.require_price(self.request.settings, "run")
            self._turns = Turns(self, models)
        self.offer(await self.agent.catalog.for_run(self.run, options.get("tools")))
        self.instructions = await self._read_instructions()
        self._lead = (Message("system", self.instructions),) if self.instructions else ()
        if not prompt:  # Last, so that a wrong option uses up no decision and leaves the run suspended.
            try:
                await open_run(self, None)
            finally:  # Also if the run is cancelled as it takes over.
                if self.trail and self.continues:
                    self.trail.started["continues"] = self.continues
        if self.keeper.recorder:
            self._past = Past(self, self.keeper.recorder, self.history)
        # The loop's first call does both: it has no effect before that, and by then it can be steered.
        if not isinstance(self.agent.runtime.value, Loop):
            if self.trail:
                await self.trail.save()
            if self._past:
                await self._past.fit()

    def offer(self, tools: Mapping[str, Tool]) -> None:
        self.tools, self._tool_runner.tools = tuple(tools.values()), tools

    async def record(self, message: Message) -> None:
        self.scope.check_live()
        self.add(message)
        await self.keeper.save()

    def add(self, message: Message, usage: Usage | None = None, *, report: bool = True) -> Message:
        """Sign a message and add it to the run. It is durable after the keeper's next save."""
        author = message.author or ((self.run.user or "user") if message.role == "user" else self.run.agent)
        message = Message(
            message.role, message.parts, message.metadata, author=author, usage=usage or message.usage
        )
        if not self.concluded:
            add_message(self.messages, message)
            self.keeper.note("message", message=message)
            if report and self.feed.watched:
                self.feed.add(MessageAdded, {"message": with_detached_calls(message)})
        return message

    def add_usage(self, model: str, usage: Usage) -> None:
        self.budget.add(model, usage)

    async def call_model(self) -> ModelResponse:
        if self._past and not self._past.fitted:
            await self._past.fit()
        response = await self.steering.turn(self._take_turn)
        # It is saved with whatever comes next: its first tool's start, or the run's end.
        return ModelResponse(self.add(response.message, response.usage), response.finish, response.usage)

    async def _take_turn(self) -> ModelResponse:
        if self.farewell:
            return ModelResponse(self.farewell)
        turns = self._need_model()
        turns.forget()
        self.budget.take_turn()
        try:
            return await turns.take(self._next_request())
        except AgentError as exc:
            if (
                exc.detail != "context_overflow"
                or turns.shown
                or not (self._past and await self._past.shrink())
            ):
                raise
        await self.steering.hold()
        return await turns.take(self._next_request())

    async def ask_aside(self, messages: Sequence[Message]) -> str:
        """Ask the model something that is no turn of the run, and is not shown."""
        turns = self._need_model()
        await self.steering.hold()
        return await turns.aside(
            ModelRequest(messages, (), None, self.request.settings, self.limits, self.run, model=turns.name)
        )

    async def call_tools(self, calls: Sequence[ToolCall]) -> None:
        if calls:
            await self._tool_runner.answer(calls)

    async def accept(self, answer: str) -> bool:
        if correction := self.answers.correction(answer) if self.answers and not self.farewell else None:
            await self.record(correction)
        return correction is None

    async def close_with(self, output: Any) -> None:
        """Make the messages end with the answer, also where a runtime or a middleware has not recorded one."""
        if not self.messages and self.request.prompt:
            await open_run(self, self.request.prompt)
        for call in self.open_calls:  # No provider takes a history that has one.
            self.add(result_message(self._tool_runner.last_word(call)))
        last = self.messages[-1] if self.messages else None
        if self.farewell and not (last and last.metadata == self.farewell.metadata):
            await self.record(self.farewell)  # A runtime with a model of its own has not asked for it.
        elif last is None or last.role != "assistant":
            await self.record(
                Message.assistant(output if isinstance(output, str) else dump_json(output).decode())
            )

    def partial(self) -> tuple[Message, ...]:
        """The messages of a run that failed, with every call answered, so that they can serve as history."""
        messages = list(self.messages)
        for call in open_calls(messages):
            add_message(messages, result_message(self._tool_runner.last_word(call)))
        if self._turns and self._turns.unfinished:
            messages.append(Message("assistant", "".join(self._turns.unfinished), {"incomplete": True}))
        return tuple(messages)

    def _need_model(self) -> Turns:
        if self._turns is None:
            raise AgentError(
                "invalid_config", "the runtime needs a model", hint="Give one with with_model()."
            )
        return self._turns

    def _next_request(self) -> ModelRequest:
        messages, name = (*self._lead, *self.history, *self.messages), self._need_model().name
        return ModelRequest(
            messages, self.tools, self.output_schema, self.request.settings, self.limits, self.run, model=name
        )

    async def _read_instructions(self) -> str | None:
        given = self.request.options.get("instructions")
        text: Any = self.agent.instructions if given is None else given
        if text is None or type(text) is str:
            return text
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
