"""A run's inputs are the parts that its agent gives it and the options that its caller does, checked first."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from agentkit.config.source import CODE
from agentkit.config.validation import validate
from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, combine, did_you_mean
from agentkit.contracts.messages import File, Message, Text, ToolCall, ToolResult, with_tool_parts
from agentkit.contracts.models import Model
from agentkit.contracts.plain import json_text
from agentkit.contracts.redaction import safe_name
from agentkit.contracts.settings import Limits, ModelSettings, Settings
from agentkit.contracts.tools import ApprovalPolicy, Tool
from agentkit.conversations.access import Access
from agentkit.conversations.keys import check_ids
from agentkit.conversations.logs import Logs
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.components import Component, lacking
from agentkit.run.model_wrappers import ChosenModel
from agentkit.run.output import Output, OutputCheck, output_of
from agentkit.tools.catalog import Catalog, usable_tool
from agentkit.tools.schemas import is_answered_outside

if TYPE_CHECKING:
    from agentkit.audit.auditor import Auditor
    from agentkit.conversations.recall import Recall

S = TypeVar("S", bound=Settings)
Instructions = str | Callable[[RunContext], str | Awaitable[str | None] | None]

BUDGETS = ("turns", "tool_calls", "tokens", "output_tokens", "cost")
_AGENT_WIDE = ("concurrent_runs", "open_timeout")


class CommonOptions(TypedDict, total=False):
    """The options of a run, but for `output`, which decides its type."""

    conversation: str | None
    user: str | None
    tenant: str | None
    history: Sequence[Message] | None
    context: Any
    decisions: Mapping[str, bool | RespondToApproval] | None
    on_approval: Literal["wait", "suspend"] | None
    attempt: int
    deltas: bool | None
    instructions: Instructions | None
    model: str | Model | None
    model_settings: Mapping[str, Any] | ModelSettings | None
    limits: Mapping[str, Any] | Limits | None
    tools: Sequence[str] | None
    extra_tools: Sequence[Callable[..., Any] | Tool] | None


class RunOptions(CommonOptions, total=False):
    """What `run`, `start` and `resume` take. None means the same as leaving an option out.

    For one run, `instructions`, `model` and `output` replace the agent's, `model_settings` and `limits`
    change the keys that they name, and `tools` narrows the agent's selection, to which `extra_tools` adds.
    With `deltas=False` a run
    reports no text as it comes, so a reply that breaks off can be asked for again.
    """

    output: Any


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class AgentParts:
    """What a build gives an agent's runs. All of them share it, and none changes it."""

    name: str
    instructions: Instructions | None
    models: Sequence[ChosenModel]
    """The chosen model, then its fallbacks. Empty if a runtime brings its own."""
    output: Output | None
    middleware: Sequence[Component]
    find_model: Callable[[str | Model], Awaitable[ChosenModel]]
    settings: ModelSettings
    limits: Limits
    catalog: Catalog
    auditor: Auditor | None
    logs: Logs
    history: HistorySettings
    memories: Access
    recall: Recall | None
    approval: ApprovalPolicy | None
    runtime: Component
    checks: Sequence[OutputCheck] = ()
    observers: Sequence[Component] = ()
    description: str = ""

    @property
    def resumable(self) -> bool:
        return bool(getattr(self.runtime.value, "resumable", False))


@dataclass(slots=True, eq=False, repr=False)
class RunRequest:
    """A prompt and its options, checked."""

    prompt: Message | None
    history: tuple[Message, ...]
    settings: ModelSettings
    limits: Limits
    output: Output | None
    decisions: tuple[RespondToApproval, ...]
    options: RunOptions
    extra_tools: tuple[Tool, ...] = ()

    @property
    def resumes(self) -> bool:
        return self.prompt is None and self.options.get("conversation") is not None

    @property
    def asked(self) -> Message | None:
        """What `around_run` gets: the prompt, or the last user's message of a history that the run goes on from."""
        if self.prompt or self.resumes:
            return self.prompt
        return next(message for message in reversed(self.history) if message.role == "user")

    @property
    def given_limits(self) -> dict[str, Any]:
        """Those that the option `limits` names."""
        given = self.options.get("limits") or {}
        named = given.model_fields_set if isinstance(given, Limits) else given
        return {name: getattr(self.limits, name) for name in named}

    def stored_form(self) -> dict[str, Any]:
        """What a resumed run inherits. It must not be able to do more than the one that it continues."""
        tools, given = self.options.get("tools"), self.given_limits
        limits = {name: given[name] for name in BUDGETS if name in given}
        return {
            "history": self.history or None,
            "tools": None if tools is None else sorted(tools),
            "limits": limits or None,
            "options": self.stored_options(),
        }

    def stored_options(self) -> dict[str, Any] | None:
        """Those that a resumed run keeps. A function or a model object cannot be stored, and erases its key."""
        kept: dict[str, Any] = {
            name: value if isinstance(value, str) else None
            for name in ("instructions", "model")
            if (value := self.options.get(name)) is not None
        }
        if given := self.options.get("model_settings"):
            named = given.model_fields_set if isinstance(given, ModelSettings) else given
            kept["model_settings"] = self.settings.model_dump(mode="json", include=set(named), fallback=str)
        if outside := [tool for tool in self.extra_tools if is_answered_outside(tool)]:
            kept["extra_tools"] = [_stored_tool(tool) for tool in outside]
        return kept or None


def _stored_tool(tool: Tool) -> dict[str, Any]:
    """A policy that is a function cannot be stored, and leaving it out would let every call through."""
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": dict(tool.parameters),
        "metadata": dict(tool.metadata),
        "approval": "ask" if callable(tool.approval) else tool.approval,
    }


def invalid_input(message: str, **fields: Any) -> AgentError:
    return AgentError("invalid_input", message, operation="run", phase="config", **fields)


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(isinstance(name, str) for name in value)


def _is_decisions(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(k, str) and (isinstance(v, bool) or _is_response(v, k)) for k, v in value.items()
    )


def _is_response(value: Any, call_id: str) -> bool:
    return (
        isinstance(value, RespondToApproval)
        and value.call_id == call_id
        and isinstance(value.approve, bool)
        and all(isinstance(text, str | None) for text in (value.note, value.issued_by))
    )


_CHECKS: dict[str, tuple[Callable[[Any], object], str]] = {
    "history": (
        lambda v: isinstance(v, Sequence) and set(map(type, v)) <= {Message} and v != "",
        "a list of Message",
    ),
    "decisions": (_is_decisions, "a mapping of call ids to True, False or a RespondToApproval for that id"),
    "on_approval": (lambda v: v in ("wait", "suspend"), '"wait" or "suspend"'),
    "attempt": (lambda v: type(v) is int and v >= 0, "a whole number"),
    "deltas": (lambda v: isinstance(v, bool), "True or False"),
    "instructions": (lambda v: isinstance(v, str) or callable(v), "text, or a function of the RunContext"),
    "model": (lambda v: isinstance(v, str) or not lacking("model", v), '"provider:model", or a Model'),
    "extra_tools": (lambda v: isinstance(v, list | tuple), "a list of functions and Tool values"),
    "tools": (_is_names, "a list of tool names"),
}


def check_option(name: str, value: Any) -> None:
    if value is not None and not _CHECKS[name][0](value):
        raise invalid_input(f"{name}: should be {_CHECKS[name][1]}")


def check_request(prompt: object, options: RunOptions, agent: AgentParts) -> RunRequest:
    """Raises `invalid_input`."""
    settings, limits = agent.settings, agent.limits
    for name, value in options.items():
        if name not in RunOptions.__optional_keys__:
            raise invalid_input(
                f"{safe_name(name)}: unknown option{did_you_mean(name, RunOptions.__optional_keys__)}"
            )
        if name in ("conversation", "user", "tenant"):
            check_ids("run", required=(), **{name: value})
        elif name in _CHECKS:
            check_option(name, value)
    if agent.recall and options.get("user") is None:
        raise invalid_input("user: is required, since this agent recalls a user's memory", hint="Pass user=.")
    history = tuple(options.get("history") or ())
    _check_pairs(history)
    decisions = (options.get("decisions") or {}).items()
    if prompt is None and (options.get("conversation") is not None or not _ends_in_results(history)):
        _check_resumption(options, agent)
    elif decisions:
        raise AgentError(
            "conflict",
            "decisions: a new prompt has no calls to decide on",
            operation="run",
            phase="config",
            hint="Use resume().",
        )
    own_limits = changed(limits, options.get("limits"), "limits")
    for name in () if own_limits is limits else _AGENT_WIDE:
        if getattr(own_limits, name) != getattr(limits, name):
            raise invalid_input(
                f"limits.{name}: belongs to the agent, not to one run", hint="Use with_limits()."
            )
    return RunRequest(
        None if prompt is None else as_message(prompt),
        history,
        changed(settings, options.get("model_settings"), "model_settings"),
        own_limits,
        agent.output if options.get("output") is None else checked_output(options["output"]),
        tuple(
            [RespondToApproval(id, given) if isinstance(given, bool) else given for id, given in decisions]
        ),
        options,
        tuple(map(_extra_tool, options.get("extra_tools") or ())),
    )


def _ends_in_results(history: Sequence[Message]) -> bool:
    return bool(history) and history[-1].role == "tool" and any(each.role == "user" for each in history)


def _extra_tool(given: Any) -> Tool:
    try:
        tool = usable_tool(given)
        if is_answered_outside(tool):
            json_text(_stored_tool(tool), f"tool {safe_name(tool.name)}")
    except AgentError as exc:
        raise invalid_input(f"extra_tools: {exc.message}", hint=exc.hint, cause=exc) from None
    return tool


def _check_resumption(options: RunOptions, agent: AgentParts) -> None:
    if options.get("conversation") is None:
        hint = "Give one of them, or a history with a user's message that ends in tool results."
        raise invalid_input("there is no prompt, and no conversation to resume", hint=hint)
    if not agent.resumable:
        message, hint = f"{agent.runtime.label}: cannot resume a run", "Send the conversation a new prompt."
        raise AgentError(
            "unsupported", message, detail="capability_not_supported", operation="run", hint=hint
        )


def checked_output(given: Any) -> Output | None:
    try:
        return output_of(given)
    except AgentError as exc:
        raise invalid_input(f"output: {exc.message}", hint=exc.hint, cause=exc) from None


def _check_pairs(history: Sequence[Message]) -> None:
    """Servers refuse a call without its result, or the reverse, and do not say where it is."""
    if not any(with_tool_parts(history)):
        return
    hint = "Pass whole runs: result.messages, or error.partial."
    unanswered: dict[str, list[int]] = {}
    for index, message in enumerate(history):
        for part in message.parts:
            if type(part) is ToolCall:
                unanswered.setdefault(part.id, []).append(index)
            elif type(part) is ToolResult:
                if not unanswered.get(part.call_id):
                    raise invalid_input(f"history[{index}]: a tool result has no call before it", hint=hint)
                unanswered[part.call_id].pop()
    if places := [index for indexes in unanswered.values() for index in indexes]:
        raise invalid_input(f"history[{min(places)}]: a tool call has no result", hint=hint)


def as_message(prompt: Any) -> Message:
    if isinstance(prompt, Message) and prompt.role == "user":
        message = prompt
    elif isinstance(prompt, str):
        message = Message("user", prompt)
    else:
        parts = prompt if isinstance(prompt, (list, tuple)) else [prompt]
        if not all(isinstance(part, str | Text | File) for part in parts):
            raise invalid_input("a prompt should be text, or a list of text and File parts")
        message = Message("user", parts)
    if not message.text.strip() and not any(isinstance(part, File) for part in message.parts):
        raise invalid_input("the prompt is empty")
    return message


def changed(base: S, changes: Any, key: str) -> S:
    if changes is None:
        return base
    problems: list[AgentError] = []
    if given := validate(type(base), changes, CODE, (key,), problems):
        return base.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})
    raise combine(invalid_input(problem.message, cause=problem) for problem in problems)
