"""Over MCP the agent is one tool. Its text comes as progress, and what it must ask comes as forms."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

import agentkit
from agentkit import AgentError, RespondToApproval, Waiting
from agentkit.authoring import read_answer, safe_name
from agentkit_protocols.reading import Shape, invalid, read
from agentkit_protocols.replies import answer_of, asking, failure_of, inbox_notice, prose, sorted_waits
from agentkit_serve import Caller, Outcome, Runs, Stream

Context = ServerRequestContext[Any, Any]
Result = types.CallToolResult | types.InputRequiredResult

_WITHOUT_BACK_CHANNEL = "2026-07-28"
_PLAIN = ("string", "number", "integer", "boolean")
_INPUT = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "description": "What to ask or tell the agent."},
        "conversation": {
            "type": "string",
            "description": "A name of your choice. Calls with the same name continue one conversation.",
        },
    },
    "required": ["prompt"],
}


class _Arguments(Shape):
    prompt: str
    conversation: str | None = None


def server_for(runs: Runs, find_caller: Callable[[Any], Caller]) -> Server[Any]:
    """`find_caller` is given the HTTP request, if there is one."""
    agent = runs.agent
    tool = types.Tool(
        name=re.sub(r"[^A-Za-z0-9_-]", "_", agent.name)[:64],
        description=agent.description or f"Ask the agent {agent.name}.",
        input_schema=_INPUT,
    )

    async def list_tools(context: Context, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Result:
        if params.name != tool.name:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no tool {safe_name(params.name)}. Call {tool.name}."
            )
        try:
            arguments = read(_Arguments, params.arguments or {})
            return await _Call(runs, find_caller(context.request), context, arguments).answer(params)
        except AgentError as error:
            return _result(str(error), {"status": "error", "error": error.to_dict()}, is_error=True)

    return Server(agent.name, version=agentkit.__version__, on_list_tools=list_tools, on_call_tool=call_tool)


class _Call:
    """One `tools/call`. A client of 2026-07-28 repeats it with its answers, and an older one is asked meanwhile."""

    def __init__(self, runs: Runs, caller: Caller, context: Context, arguments: _Arguments) -> None:
        self._runs, self._caller, self._context, self._arguments = runs, caller, context, arguments
        self._conversation, self._progress = arguments.conversation or None, 0

    async def answer(self, params: types.CallToolRequestParams) -> Result:
        runs, caller = self._runs, self._caller
        if params.request_state:  # It needs no seal, since it names only a conversation of the caller's own.
            self._conversation = params.request_state
            waits = await runs.agent.conversations.waiting(self._conversation, **caller.owner)
            if not waits:
                raise invalid("requestState: no call awaits an answer")
            outcome, given = Outcome(status="suspended", waiting=tuple(waits)), params.input_responses or {}
        else:
            stream = await runs.start(caller, self._conversation, self._arguments.prompt)
            outcome, given = await self._follow(stream), {}
        while (
            self._conversation
            and (own := sorted_waits(runs, caller, outcome.waiting)[0])
            and self._has_forms()
        ):
            if not any(each.call.id in given for each in own):
                forms = {each.call.id: _form(each) for each in own}
                if self._context.protocol_version >= _WITHOUT_BACK_CHANNEL:
                    requests: dict[str, Any] = {id: types.ElicitRequest(params=f) for id, f in forms.items()}
                    return types.InputRequiredResult(
                        input_requests=requests, request_state=self._conversation
                    )
                given = {id: await self._elicit(form) for id, form in forms.items()}
            made = [_decision(each, given.get(each.call.id)) for each in own]
            decisions = {each.call_id: each for each in made if each}
            if not decisions:
                break
            outcome, given = await self._follow(await runs.resume(caller, self._conversation, decisions)), {}
        return await self._end(outcome)

    def _has_forms(self) -> bool:
        capabilities = self._context.session.client_capabilities
        offered = capabilities.elicitation if capabilities else None
        return offered is not None and (offered.form is not None or offered.url is None)

    async def _elicit(self, form: types.ElicitRequestFormParams) -> types.ElicitResult:
        try:
            return await self._context.session.elicit_form(
                form.message, form.requested_schema, self._context.request_id
            )
        except MCPError:
            return types.ElicitResult(action="cancel")

    async def _follow(self, stream: Stream) -> Outcome:
        """A call that is cancelled, or whose client has gone, takes its run with it."""
        try:
            async for pieces in prose(stream):
                if text := "".join([text for kind, text in pieces if kind == "text"]):
                    self._progress += 1
                    await self._context.session.report_progress(self._progress, None, _sendable(text))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self._runs.cancel(stream)
            raise
        self._conversation = stream.conversation
        return await stream.outcome()

    async def _end(self, outcome: Outcome) -> types.CallToolResult:
        if self._conversation and not (self._arguments.conversation or outcome.waiting):
            await self._runs.delete(self._caller, self._conversation)
            self._conversation = None
        data = outcome.to_dict() | {"conversation": self._conversation}
        if error := failure_of(outcome):
            return _result(str(error), data, is_error=True)
        return _result(inbox_notice(self._runs, self._caller, outcome.waiting) or answer_of(outcome), data)


def _result(text: str, data: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    content = types.TextContent(text=_sendable(text))
    return types.CallToolResult(content=[content], structured_content=_sendable(data), is_error=is_error)


def _sendable(value: Any) -> Any:
    """The library cannot write the lone surrogates that models sometimes do."""
    if isinstance(value, dict):
        return {_sendable(key): _sendable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_sendable, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _is_form(schema: Mapping[str, Any] | None) -> bool:
    """Whether a schema is an object of plain fields, which is all that a form can show."""
    fields = (schema or {}).get("properties")
    return bool(fields and all(isinstance(f, Mapping) and f.get("type") in _PLAIN for f in fields.values()))


def _form(waiting: Waiting) -> types.ElicitRequestFormParams:
    schema, message = waiting.schema or {}, waiting.question or asking(waiting)
    choices = schema.get("enum")
    if waiting.kind == "approval":
        fields: dict[str, Any] = {"approve": {"type": "boolean", "title": "Approve"}}
    elif _is_form(schema):
        fields = dict(schema["properties"])
    elif choices and all(isinstance(choice, str) for choice in choices):
        fields = {"answer": {"type": "string", "enum": choices}}
    elif schema.get("type") in _PLAIN and not choices:
        fields = {"answer": dict(schema)}
    else:
        fields, message = {"answer": {"type": "string"}}, asking(waiting)
    required = schema.get("required", []) if _is_form(schema) else list(fields)
    form = {"type": "object", "properties": fields, "required": required}
    return types.ElicitRequestFormParams(message=_sendable(message), requested_schema=_sendable(form))


def _decision(waiting: Waiting, response: Any) -> RespondToApproval | None:
    """A form that was dismissed decides nothing, so its call stays in the inbox."""
    if not isinstance(response, types.ElicitResult) or response.action == "cancel":
        return None
    id, content, is_accepted = waiting.call.id, response.content or {}, response.action == "accept"
    if waiting.kind == "approval" or not is_accepted:
        return RespondToApproval(id, is_accepted and content.get("approve") is True)
    value = content if _is_form(waiting.schema) else content.get("answer")
    return RespondToApproval(id, True, value=read_answer(value, waiting) if isinstance(value, str) else value)
