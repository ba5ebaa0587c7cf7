"""A `Spec` is what a runtime gets for one run. It makes the run's parts, and passes the runtime's calls on."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.context import Link, RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message, ToolCall
from agentkit.contracts.models import ModelResponse
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Limits
from agentkit.contracts.tools import Tool
from agentkit.contracts.usage import Usage
from agentkit.conversations.transcript import StoredRun, add_message, open_calls
from agentkit.run.approvals import Approvals
from agentkit.run.budget import Budget
from agentkit.run.events import Feed
from agentkit.run.instructions import read_instructions
from agentkit.run.ledger import Ledger
from agentkit.run.loop import Loop
from agentkit.run.model_calls import ModelCalls
from agentkit.run.no_answers import nudge
from agentkit.run.observers import Observers
from agentkit.run.opening import open_with
from agentkit.run.options import AgentParts, RunRequest, invalid_input
from agentkit.run.output import Answers, OutputCheck
from agentkit.run.parent import Parent
from agentkit.run.record import Record
from agentkit.run.saving import Saving
from agentkit.run.scope import Scope
from agentkit.run.services import RunServices
from agentkit.run.steering import Steering
from agentkit.run.tool_calls import ToolCalls
from agentkit.run.tool_results import result_message


class Spec:
    """The implementation of `agentkit.RunSpec`. Each part is given those that it uses, and none points back."""

    def __init__(self, agent: AgentParts, request: RunRequest, parent: Parent, *, watched: bool) -> None:
        options = request.options
        self.agent, self.request = agent, request
        self.run = run = RunContext(
            run_id=os.urandom(16).hex(),
            agent=agent.name,
            context=options.get("context"),
            user=options.get("user"),
            tenant=options.get("tenant"),
            conversation=options.get("conversation"),
            attempt=1 if options.get("attempt") is None else options["attempt"],
            _link=Link(),
        )
        self.scope = scope = Scope(request.limits)
        self.budget = budget = Budget(request.limits, parent.budget)
        self.observers = Observers(agent.observers) if agent.observers else None
        feed = Feed(
            run,
            watched=watched,
            deltas=options.get("deltas") is not False,
            listener=parent.listener,
            observer=self.observers.tell if self.observers else None,
        )
        space = parent.space or agent.history.name or agent.name
        saving = Saving(run, scope, request, parent.logs or agent.logs, space, parent.spare_id)
        self.facts = record = Record(run, scope, feed, saving)
        record.history = request.history
        self.ledger = Ledger(budget, record, parent, (parent.logs or agent.logs).store)
        wait = (options.get("on_approval") or ("wait" if watched else "suspend")) == "wait"
        self.approvals = Approvals(record, scope, parent.approver, wait=wait)
        self._steering = steering = Steering(record, scope, budget, self.approvals)
        self._model_calls = ModelCalls(agent, request, record, scope, budget, steering)
        self._tool_calls = ToolCalls(
            agent, record, scope, budget, steering, self.approvals, parent.fatal_limits
        )
        self.steer, self.unread = steering.apply, steering.unread
        self.instructions: str | None = None
        self.tools: Sequence[Tool] = ()
        self._selection: Collection[str] | None = None
        self._answers: Answers | None = None
        if request.output or agent.checks:
            checks = [functools.partial(_with_run, check, run) for check in agent.checks]
            self._answers = Answers(request.output, request.limits.output_retries, checks)
        self._last_word: Message | None = None

    @property
    def history(self) -> Sequence[Message]:
        return self.facts.history

    @property
    def messages(self) -> Sequence[Message]:
        return self.facts.messages

    @property
    def open_calls(self) -> Sequence[ToolCall]:
        return self.facts.open_calls

    @property
    def limits(self) -> Limits:
        return self.budget.limits

    @property
    def output_schema(self) -> Mapping[str, Any] | None:
        return self.request.output.schema if self.request.output else None

    @property
    def session_id(self) -> str | None:
        recorder = self.facts.saving.recorder
        return recorder.transcript.kept.get(self._session_name) if recorder else None

    @property
    def _session_name(self) -> str:
        return f"{self.agent.name}/{self.agent.runtime.label}"

    async def keep_session_id(self, session_id: str | None) -> None:
        self.facts.saving.note("kept", name=self._session_name, value=session_id)
        await self.facts.saving.save()

    def emit(self, type: str, /, **fields: Any) -> None:
        self.facts.reported(type, fields)

    async def record(self, message: Message) -> None:
        await self.facts.write(message)

    def add_usage(self, model: str, usage: Usage) -> None:
        self.budget.add(model, usage)

    async def approve(self, call: ToolCall) -> RespondToApproval:
        decision = await self._tool_calls.approve_foreign(call)
        await self.facts.save_journal()
        return decision

    async def call_model(self) -> ModelResponse:
        await self._model_calls.fit_history()
        response = await self._steering.turn(self._take_turn)
        # It is saved with whatever comes next: its first tool's start, or the run's end.
        message = self.facts.add(response.message, response.usage)
        return ModelResponse(message, response.finish, response.usage)

    async def call_tools(self, calls: Sequence[ToolCall]) -> None:
        if calls:
            await self._tool_calls.answer(calls)
            if self.agent.catalog.changed(self.run):
                tools = await self.agent.catalog.for_run(self.run, None)
                self._offer({name: tool for name, tool in tools.items() if self._is_selected(name)})

    async def accept(self, answer: str) -> bool:
        correction, record = None, self.facts
        if self._last_word:
            return True
        if (
            self._model_calls.may_ask_again
            and self.budget.has_turn
            and record.messages[-1].role == "assistant"
        ):
            correction = nudge(record.messages, self.tools, self.request.output, acted=bool(record.started))
        if self._answers and not correction:
            correction = await self._answers.correction(answer)
        if correction:
            await self.facts.write(correction)
        return correction is None

    # The rest is for `Run`, and is no part of what a runtime may use.

    def serve_plugins(self) -> None:
        """Let the run's contexts reach it, until their link is cut."""
        self.run._link.services = RunServices(
            self.agent, self.facts, self.scope, self.budget, self._model_calls
        )

    async def prepare(self, prompt: Message | None) -> None:
        """Gather what the runtime needs."""
        unfinished = None
        if self.request.prompt and prompt:
            # A client finds its prompt again by these, also if a middleware has put another in its place.
            names = {k: v for k, v in self.request.prompt.metadata.items() if k.startswith("client_")}
            prompt = replace(prompt, metadata={**prompt.metadata, **names}) if names else prompt
            await open_with(prompt, self.facts, self.agent, self.request)
        elif prompt:
            asked = self.request.asked
            history = tuple(prompt if each is asked else each for each in self.request.history)
            self.facts.history = history
            self.facts.saving.request = self.request = replace(self.request, history=history)
        else:
            from agentkit.run.resuming import find_unfinished, with_kept_options

            unfinished = await find_unfinished(self.facts, self.agent)
            self.request = with_kept_options(unfinished, self.agent, self.request)
        await self._model_calls.choose(self.request)
        self._selection = self.request.options.get("tools")
        self._offer(await self.agent.catalog.for_run(self.run, self._selection))
        self.instructions = await read_instructions(self.agent, self.request, self.run)
        if unfinished:  # Last, so that a wrong option uses up no decision and leaves the run suspended.
            await self._resume(unfinished)
        self._model_calls.begin(self.instructions)
        self.ledger.open()
        # The loop's first call does both: it has no effect before that, and by then it can be steered.
        if not isinstance(self.agent.runtime.value, Loop):
            await self.facts.save_journal()
            await self._model_calls.fit_history()

    def finish_with(self, message: Message) -> None:
        """End the run at its next turn, with this message in place of the model's answer."""
        self._last_word = message

    async def typed(self, output: Any) -> Any:
        """Return what a runtime answered, as the run's output type."""
        return await self._answers.value(output) if self._answers and not self._last_word else output

    async def close_with(self, output: Any) -> None:
        """Make the messages end with the answer, also where a runtime or a middleware has not recorded one."""
        record = self.facts
        if not record.messages and self.request.prompt:
            await open_with(self.request.prompt, record, self.agent, self.request)
        for call in record.open_calls:  # No provider takes a history that has one.
            record.add(result_message(self._tool_calls.last_word(call)))
        last = record.messages[-1] if record.messages else None
        if self._last_word and not (last and last.metadata == self._last_word.metadata):
            await record.write(self._last_word)  # A runtime with a model of its own has not asked for it.
        elif last is None or last.role != "assistant":
            await record.write(
                Message.assistant(output if isinstance(output, str) else dump_json(output).decode())
            )

    def wind_up(self, error: AgentError | None) -> None:
        """Note what the run's work has left unsaid, once that has ended. Nothing more can then be added."""
        self.ledger.close(completed=error is None)
        self._tool_calls.report_the_rest()
        self.facts.stopped_at(self._incomplete(), error)
        self.facts.closed = True

    def partial(self) -> tuple[Message, ...]:
        """The messages of a run that failed, with every call answered, so that they can serve as history."""
        messages = list(self.facts.messages)
        for call in open_calls(messages):
            add_message(messages, result_message(self._tool_calls.last_word(call)))
        return (*messages, reply) if (reply := self._incomplete()) else tuple(messages)

    def _incomplete(self) -> Message | None:
        """What has been streamed of a reply that did not end well."""
        text = self._model_calls.unfinished
        return Message("assistant", text, {"incomplete": True}) if text else None

    async def _take_turn(self) -> ModelResponse:
        if self._last_word:
            return ModelResponse(self._last_word)
        return await self._model_calls.take_turn(self.tools)

    def _is_selected(self, name: str) -> bool:
        return self._selection is None or name in self._selection

    def _offer(self, tools: Mapping[str, Tool]) -> None:
        if extra := self.request.extra_tools:
            tools = dict(tools)
            for tool in extra:
                if tools.setdefault(tool.name, tool) is not tool or tool.name in self.agent.catalog.tools:
                    message = f'extra_tools: there is another tool named "{safe_name(tool.name)}"'
                    raise invalid_input(message, detail="duplicate_tool", hint="Give it another name.")
        self.tools, self._tool_calls.tools = tuple(tools.values()), tools

    async def _resume(self, unfinished: StoredRun) -> None:
        from agentkit.run.resuming import inherit_limits, take_over

        stored = await take_over(unfinished, self.facts, self.agent, self.request)
        self._steering.restore(stored)
        self.approvals.restore(stored)
        for decision in self.request.decisions:
            self.facts.commanded(decision)
        if stored.tools is not None and self.request.options.get("tools") is None:
            self._selection = stored.tools
            self._offer({tool.name: tool for tool in self.tools if tool.name in stored.tools})
        inherit_limits(stored, self.budget, self.agent, self.request, self._model_calls.price)
        self.facts.limited_by(self.limits)


def _with_run(check: OutputCheck, run: RunContext, output: Any) -> object:
    return check(output, run)
