"""A reply is a run as a chat client is shown it: turns, blocks of text that open and close, calls and results."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, NamedTuple

from agentkit import AgentError, AnyEvent, Message, Reasoning, ToolCall, ToolResult, Waiting
from agentkit.authoring import question_text
from agentkit_protocols.reading import as_text, json_text
from agentkit_serve import Caller, Outcome, Runs, Stream

Block = Literal["text", "reasoning"]


class Step(NamedTuple):
    """One thing to show. `id` is that of its turn.

    The `value` of `open` and `close` is the kind of block, and that of `text` and `reasoning` a piece of it.
    `call` has a `ToolCall`, `result` a call and its `ToolResult`, and `custom` a name and data.
    """

    kind: Literal["turn", "open", "text", "reasoning", "close", "call", "result", "custom"]
    id: str
    value: Any = None


class Reply:
    """The steps of one stream. What the members of a team say to each other is left out."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._steps = stream, list[Step]()
        self._calls: dict[str, ToolCall] = {}
        self._turns, self._id, self._in_turn, self._has_answer = 0, stream.run_id, False, False
        self._block: Block | None = None
        self._streamed: set[Block] = set()

    async def __aiter__(self) -> AsyncIterator[list[Step]]:
        """As many steps at a time as there are. In the end no block is open."""
        async for events in self._stream.bursts():
            for event in events:
                if not self._stream.is_delegated(event):
                    self._take_in(event)
            if self._steps:
                yield self._taken()
        self._end_turn()
        outcome = await self._stream.outcome()
        is_unsaid = outcome.status == "completed" and not self._has_answer and outcome.output is not None
        if steps := self.saying(answer_of(outcome) if is_unsaid else ""):
            yield steps

    def saying(self, text: str) -> list[Step]:
        """The steps of one more turn, in which the server says something itself."""
        self._add("text", text)
        self._end_turn()
        return self._taken()

    def _take_in(self, event: AnyEvent) -> None:
        if event.type == "text_delta":
            self._add("text", event.text)
        elif event.type == "reasoning_delta":
            self._add("reasoning", event.text)
        elif event.type == "tool_finished":
            self._calls[event.call.id] = event.call
        elif event.type == "custom":
            self._steps.append(Step("custom", self._id, (event.name, event.data)))
        elif event.type == "message" and event.message.role == "tool":
            for part in event.message.parts:
                if isinstance(part, ToolResult):
                    call = self._calls.pop(part.call_id, None) or ToolCall(part.call_id, part.name)
                    self._steps.append(Step("result", self._id, (call, part)))
        elif event.type == "message" and event.message.role == "assistant":
            self._complete(event.message)

    def _complete(self, message: Message) -> None:
        """A run that is read from the store has no deltas, and nor has a model that does not stream."""
        if not self._streamed:
            self._add("reasoning", "".join(p.text for p in message.parts if isinstance(p, Reasoning)))
        if "text" not in self._streamed and "handoff" not in message.metadata:
            self._add("text", message.text)
        self._has_answer = "text" in self._streamed
        self._close()
        for call in message.tool_calls:
            self._begin_turn()
            self._steps.append(Step("call", self._id, call))
        self._end_turn()

    def _add(self, block: Block, text: str) -> None:
        if not text:
            return
        if self._block != block:
            self._close()
            self._begin_turn()
            self._block = block
            self._streamed.add(block)
            self._steps.append(Step("open", self._id, block))
        self._steps.append(Step(block, self._id, text))

    def _begin_turn(self) -> None:
        if not self._in_turn:
            self._turns += 1
            self._id, self._in_turn = f"{self._stream.run_id}-{self._turns}", True
            self._steps.append(Step("turn", self._id))

    def _close(self) -> None:
        if self._block:
            self._steps.append(Step("close", self._id, self._block))
            self._block = None

    def _end_turn(self) -> None:
        self._close()
        self._in_turn = False
        self._streamed.clear()

    def _taken(self) -> list[Step]:
        steps, self._steps = self._steps, []
        return steps


async def prose(stream: Stream) -> AsyncIterator[list[tuple[Block, str]]]:
    """A reply for a client that takes only one text. A blank line parts the texts of two turns."""
    last_turn = None
    async for steps in Reply(stream):
        pieces: list[tuple[Block, str]] = []
        for kind, turn, value in steps:
            if kind == "text":
                pieces.append((kind, value if last_turn in (None, turn) else f"\n\n{value}"))
                last_turn = turn
            elif kind == "reasoning":
                pieces.append((kind, value))
        if pieces:
            yield pieces


def answer_of(outcome: Outcome) -> str:
    """A run's output as text. A typed one is JSON."""
    return "" if outcome.output is None else as_text(outcome.output)


def failure_of(outcome: Outcome) -> AgentError | None:
    """The error of a run that has neither an answer nor a call that waits."""
    if outcome.status == "completed" or outcome.waiting:
        return None
    return outcome.error or AgentError("closed", f"the run has ended as {outcome.status}", operation="serve")


def call_id_of(waiting: Waiting) -> str:
    """The id of the call that a client has been shown. Each later wait of one call adds a number to that."""
    return waiting.call.id if waiting.kind == "approval" else re.sub(r":\d+$", "", waiting.call.id)


def sorted_waits(runs: Runs, caller: Caller, waits: Sequence[Waiting]) -> tuple[list[Waiting], list[Waiting]]:
    """Those that the caller may decide on, and those that an approver must."""
    own = [each for each in waits if runs.may_decide(caller, each)]
    return own, [each for each in waits if each not in own]


def asking(waiting: Waiting) -> str:
    if waiting.kind == "approval":
        return f"Approve {waiting.call.name} with {json_text(waiting.call.arguments)}?"
    return question_text(waiting)


def inbox_notice(runs: Runs, caller: Caller, waits: Sequence[Waiting]) -> str:
    """What a reply says of calls that it has no way to ask about."""

    def line(waiting: Waiting) -> str:
        if waiting.kind != "approval":
            return f"{question_text(waiting)}\nThis waits for your answer in the inbox."
        whose = "your approval" if runs.may_decide(caller, waiting) else "an approver's approval"
        return f"The call of {waiting.call.name} has not run. It waits for {whose} in the inbox."

    return "\n\n".join(map(line, waits))
