"""This module adds a log's entries up to a conversation, and works out which of it a model is shown again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from agentkit.contracts.audits import AuditRef
from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.messages import Message, ToolCall, ToolResult
from agentkit.contracts.tools import Tool
from agentkit.contracts.usage import Usage
from agentkit.contracts.waits import Waiting
from agentkit.conversations.compaction import NONE, Compaction
from agentkit.conversations.entries import Corrupt, Entry
from agentkit.conversations.window import HistorySettings

OUTCOME_UNKNOWN = "Error: outcome unknown. The call was interrupted, and may or may not have taken effect."
_CALL_ID_BYTES = 120


class Narrowed(Exception):
    """This error says that an entry speaks of runs which the transcript has let go."""


class Offer(NamedTuple):
    """An offer is what a reply's request held of the run's tools: their `names`, or None for all.

    `refused` are the tools that the model called although they were not among them.
    """

    names: Sequence[str] | None = None
    refused: Sequence[str] = ()

    def among(self, tools: Mapping[str, Tool]) -> Mapping[str, Tool]:
        if self.names is None and not self.refused:
            return tools
        names = set(tools if self.names is None else self.names).difference(self.refused)
        return {name: tool for name, tool in tools.items() if name in names}


WHOLE_OFFER = Offer()


@dataclass(frozen=True, slots=True)
class Detour:
    """A detour is what is known of a call that has waited, or that a tool has made.

    A `parked` call has stopped to wait, and so may run again. `saved` is its state, and `wait` the id of its own last
    question. A nested call has a `mark` for its name and arguments, and in the end a `result`.
    """

    parked: bool = False
    saved: Any = None
    wait: str | None = None
    mark: str | None = None
    result: ToolResult | None = None
    is_json: bool = False


_DETOUR = [each.name for each in fields(Detour)]


@dataclass(slots=True, eq=False, repr=False)
class StoredRun:
    """A stored run is one prompt and all that followed.

    `id` is its first run's, and `latest` that of its last resumption.
    """

    id: str
    latest: str
    history: Sequence[Message] = ()
    tools: Sequence[str] | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)
    """Those that `UpdateBudget` gave it."""
    options: dict[str, Any] = field(default_factory=dict)
    """The `instructions`, `model` and `model_settings` that it was given last."""
    offer: Offer = WHOLE_OFFER
    """That of its last reply."""
    status: str = "running"
    messages: list[Message] = field(default_factory=list)
    unread: list[Message] = field(default_factory=list)
    started: set[str] = field(default_factory=set)
    asked: dict[str, tuple[Waiting, str | None]] = field(default_factory=dict)
    decided: dict[str, RespondToApproval] = field(default_factory=dict)
    detours: dict[str, Detour] = field(default_factory=dict)
    state_before: Mapping[str, str] = field(default_factory=dict)
    """The conversation's state as this run found it."""
    place: int = 0
    """How many runs came before it."""
    weight: int = 0
    out_of_window: bool = False
    at: float = 0.0
    updated_at: float = 0.0
    abandoned: bool = False
    audit: AuditRef | None = None
    spent: list[Usage | dict[str, Any]] = field(default_factory=list)
    """What it has used. The receipts in an `end` replace the usage of its replies, which begin at `spent_before`."""
    spent_before: int = 0
    dropped: list[Usage] = field(default_factory=list)
    """The usage of answers that were asked for again."""

    @property
    def receipts(self) -> list[dict[str, Any]]:
        return [each.to_dict() if isinstance(each, Usage) else each for each in self.spent]

    def pending(self) -> list[ToolCall]:
        """The calls that await a decision."""
        return [each.call for each in self.waiting()]

    def waiting(self) -> list[Waiting]:
        unanswered = {call.id for call in open_calls(self.messages)} if self.status != "completed" else set()
        return [
            each
            for id, (each, within) in self.asked.items()
            if id not in self.decided and any(is_within(within or id, outer) for outer in unanswered)
        ]

    def drop_answer(self) -> None:
        if self.messages and self.messages[-1].role == "assistant" and not self.messages[-1].tool_calls:
            self.dropped += filter(None, [self.messages.pop().usage])

    def replay(self, which: str) -> Sequence[Message]:
        """A run that did not complete is left out, unless the model might act again, or the user saw its text."""
        if self.status == "completed":
            return self.messages
        if which == "stopped" and self.messages and self.messages[-1].metadata.get("incomplete"):
            return self.messages
        if which == "completed" or not self.started:
            return ()
        messages = list(self.messages)
        for call in open_calls(messages):
            add_message(
                messages,
                Message("tool", [ToolResult(call.id, OUTCOME_UNKNOWN, name=call.name, is_error=True)]),
            )
        while len(messages) > 1 and messages[-1].role != "tool":
            messages.pop()
        return messages


class Transcript:
    """A transcript is the runs of one log, up to its position `end`.

    `weight` is about the bytes that they take in memory. Once it is narrowed to a `window`, `runs` lacks
    those that such a window will never show again.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.end = 0
        self._clear()

    def _clear(self) -> None:
        self.weight = 0
        self.runs: list[StoredRun] = []
        self.hidden: list[StoredRun] = []
        """The runs that a rewind has dropped."""
        self.begun = False
        self.compactions: dict[int, Compaction] = {}
        """Each is under the place of the last run that it speaks of, and goes if that run does. The last stands."""
        self.call_ids: set[str] = set()
        self.kept: dict[str, str | None] = {}
        self.state: Mapping[str, str] = {}
        """What plugins keep, as JSON text. A change makes a new mapping, so that a run can hold the old one."""
        self.state_write: str | None = None
        self._found: tuple[str, Mapping[str, str]] = ("", {})
        self.window: HistorySettings | None = None
        self.first_run: str | None = None
        self._places: dict[str, int] = {}

    @property
    def compaction(self) -> Compaction:
        return next(reversed(self.compactions.values()), NONE)

    def _compact(self, place: int, compaction: Compaction) -> None:
        self.compactions = {at: each for at, each in self.compactions.items() if at < place}
        self.compactions[place] = compaction

    def narrow(self, window: HistorySettings, shown: Collection[str]) -> None:
        """Let go of all earlier runs but those `shown`, and those that say who holds the conversation."""
        earlier = self.runs[:-1]
        ended = [run for run in earlier if run.status == "completed" and _has_handoff(run.messages[-1:])]
        handoffs = [*ended[-1:], *[run for run in earlier if _has_handoff(run.history)][-1:]]
        for run in earlier:
            run.out_of_window = run.id not in shown
        if not any(run.out_of_window for run in earlier):
            return
        self.window, self.hidden = window, []
        self.compactions = dict([*self.compactions.items()][-1:])
        self.runs = [run for run in self.runs if not run.out_of_window or run in handoffs]
        self._places = {run.id: run.place for run in self.runs if not run.out_of_window}
        self.weight = sum(run.weight for run in self.runs) + _CALL_ID_BYTES * len(self.call_ids)
        self.weight += sum(
            4 * len(text or "")
            for text in (self.compaction.summary, *self.kept.values(), *self.state.values())
        )

    def apply(self, entry: Entry, raw: bytes) -> None:
        """Take in the next entry, which is `raw` in the store."""
        self.end += 1
        if entry["type"] == "deleted":
            return self._clear()
        if entry["type"] == "state":  # Middleware may write one before its run has begun.
            self._found = self._found if self._found[0] == entry["run"] else (entry["run"], self.state)
            self.state, self.state_write = {**self.state, entry["name"]: entry["json"]}, entry.get("id")
            self.weight += _weight(raw)
            return
        self.begun = True
        if entry["type"] == "rewind":
            return self._rewind(entry.get("before"), entry["status"])
        if entry["type"] == "begin":
            self._begin(entry)
        elif not self.runs or entry["run"] != self.runs[-1].latest:
            raise Corrupt("belongs to no run")
        else:
            self._continue(self.runs[-1], entry)
        self.weight += (weight := _weight(raw))
        self.runs[-1].weight += weight
        self.runs[-1].updated_at = entry.get("at", 0.0)

    def _rewind(self, before: str | None, status: str) -> None:
        if self.window:
            raise Narrowed
        if before is None:
            return
        if (place := self._places.get(before)) is None:
            raise Corrupt("rewinds to a run that is unknown")
        self.state, self.kept = self.runs[place].state_before, {}
        self.hidden += self.runs[place:]
        del self.runs[place:]
        self._places = {run.id: run.place for run in self.runs}
        self.compactions = {at: each for at, each in self.compactions.items() if at < place}
        if self.runs:  # One that was cut off and then passed over is not to be resumed now.
            self.runs[-1].status, self.runs[-1].abandoned = status, status != "completed"
        else:
            self.first_run = None

    def _begin(self, entry: Entry) -> None:
        if entry.get("resumes") is None:
            if entry["run"] in self._places:
                raise Corrupt("begins a run for the second time")
            place = self._places[entry["run"]] = self.runs[-1].place + 1 if self.runs else 0
            self.first_run = self.first_run or entry["run"]
            self.runs.append(
                StoredRun(
                    entry["run"],
                    entry["run"],
                    entry.get("history") or (),
                    entry.get("tools"),
                    entry.get("limits") or {},
                    place=place,
                    at=entry.get("at", 0.0),
                    state_before=self._found[1] if self._found[0] == entry["run"] else self.state,
                )
            )
        elif not self.runs or entry["resumes"] != self.runs[-1].latest:
            raise Corrupt("resumes a run that is not the last")
        else:
            run = self.runs[-1]
            run.latest, run.status, run.spent_before = entry["run"], "running", len(run.spent)
            run.drop_answer()  # One that its run then failed on is asked for again.
        self.runs[-1].options |= entry.get("options") or {}

    def _continue(self, run: StoredRun, entry: Entry) -> None:
        match entry["type"]:
            case "message":
                message = entry["message"]
                add_message(run.messages, message)
                run.spent += [message.usage] if message.usage else []
                if message.role == "assistant":
                    names, refused = entry.get("offered"), entry.get("refused")
                    run.offer = WHOLE_OFFER if names is None and not refused else Offer(names, refused or ())
                for part in message.parts:
                    if isinstance(part, ToolCall):
                        self.call_ids.add(part.id)
                if message in run.unread:
                    run.unread.remove(message)
            case "unread":
                run.unread.append(entry["message"])
            case "asked" | "waits":
                asks = {name: entry[name] for name in ("kind", "question", "schema") if name in entry}
                run.asked[entry["call"].id] = (Waiting(entry["call"], **asks), entry.get("within"))
            case "decided":
                given = {"issued_by": entry.get("by"), "value": entry.get("value")}
                decision = RespondToApproval(entry["call_id"], entry["approve"], entry.get("note"), **given)
                run.decided[decision.call_id] = decision
            case "detour":
                run.detours[entry["call_id"]] = Detour(**{k: entry[k] for k in _DETOUR if k in entry})
            case "started":
                run.started.add(id := entry["call_id"])
                if id in run.detours:
                    run.detours[id] = replace(run.detours[id], parked=False)
            case "budget":
                run.totals |= {
                    name: entry[name] for name in ("tokens", "turns") if entry.get(name) is not None
                }
            case "kept":
                self.kept[entry["name"]] = entry.get("value")
            case "summary":
                first = 0 if entry["first"] == self.first_run else self._places.get(entry["first"])
                last = self._places.get(entry["last"])
                if self.window and (first != 0 or last is None):
                    raise Narrowed
                if first is None or last is None or not first <= last < run.place + (run.status != "running"):
                    raise Corrupt("is a summary whose range is unknown or reversed")
                made = (run.place, len(run.history) + len(run.messages))
                self._compact(last, Compaction(entry["text"], start=(last + 1, 0), made=made))
            case "compaction":
                self._compact(run.place, Compaction.from_entry(entry, run.place))
            case "end":
                run.status, run.abandoned = entry["status"], bool(entry.get("abandoned"))
                run.audit = entry.get("audit") or run.audit
                if receipts := entry.get("receipts"):
                    run.spent[run.spent_before :] = receipts
                if entry.get("withdrawn"):
                    run.drop_answer()


def is_within(call_id: str, outer: str) -> bool:
    return call_id == outer or call_id.startswith(f"{outer}/")


def open_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls that have no result."""
    parts = [part for message in messages for part in message.parts]
    answered = {part.call_id for part in parts if isinstance(part, ToolResult)}
    return [part for part in parts if isinstance(part, ToolCall) and part.id not in answered]


def add_message(messages: list[Message], message: Message) -> None:
    """Results come as their tools finish, and are kept in the order of the calls."""
    place = len(messages)
    if message.role == "tool" and messages and messages[-1].role == "tool":
        # Each result hands the order on to the next, so that few have to look back for their call.
        last = messages[-1]._derived
        order = last[_call_order] if _call_order in last else _call_order(messages)
        message._derived[_call_order] = last[_call_order] = order
        rank = order.get(_answered(message), len(order))
        while (
            place
            and messages[place - 1].role == "tool"
            and order.get(_answered(messages[place - 1]), len(order)) > rank
        ):
            place -= 1
    messages.insert(place, message)


def _has_handoff(messages: Sequence[Message]) -> bool:
    return any(message.role == "assistant" and "handoff" in message.metadata for message in messages)


def _call_order(messages: Sequence[Message]) -> dict[str, int]:
    calls = next((each.tool_calls for each in reversed(messages) if each.role != "tool"), ())
    return {call.id: place for place, call in enumerate(calls)}


def _weight(raw: bytes) -> int:
    # Text is held as itself and as providers encoded it. One emoji makes each character take four bytes.
    text = len(raw) * (3 if raw.isascii() else 6)
    # Parsed JSON is many times larger than its text.
    return text + 130 * raw.count(b"{") + 20 * raw.count(b",")


def _answered(message: Message) -> str:
    return next((part.call_id for part in message.parts if isinstance(part, ToolResult)), "")
