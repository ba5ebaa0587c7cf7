"""OpenAI's Chat Completions. The client keeps the conversation, and is shown only text and calls of its own tools."""

from __future__ import annotations

import asyncio
import functools
import re
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from agentkit import AgentError, File, Message, RespondToApproval, Text, ToolCall, Usage
from agentkit.authoring import dump_json, safe_name
from agentkit_protocols.reading import (
    ClientTool,
    Shape,
    as_history,
    file_at,
    file_of,
    invalid,
    json_text,
    read,
    result_of,
    results_in,
    tools_of,
)
from agentkit_protocols.replies import answer_of, failure_of, inbox_notice, prose
from agentkit_serve import Caller, EventStream, Outcome, ProtocolHost, Runs, Stream, caller_of, sse, status_of

# The id of a call whose run is kept until the result comes begins with that run's conversation.
_KEPT = re.compile(r"kept_([\w-]{1,64}?)__(.+)", re.ASCII)


class _Source(Shape):
    url: str | None = None
    file_data: str | None = None
    filename: str | None = None
    data: str | None = None
    format: str | None = None


class _Part(Shape):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: _Source | str | None = None
    file: _Source | None = None
    input_audio: _Source | None = None

    def part(self) -> Text | File:
        if self.type in ("text", "refusal"):
            return Text(self.text or self.refusal or "")
        if url := self.image_url.url if isinstance(self.image_url, _Source) else self.image_url:
            return file_at(url)
        if self.file and (data := self.file.file_data):
            return (file_at if ":" in data else file_of)(data, None, self.file.filename)
        if (audio := self.input_audio) and audio.data:
            return file_of(audio.data, "audio/mpeg" if audio.format == "mp3" else f"audio/{audio.format}")
        raise invalid(f"a part of type {safe_name(self.type)} has no content", "Send text, or a file's data.")


class _Function(Shape):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(Shape):
    id: str
    function: _Function


class _Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    def message(self) -> Message:
        content = self.content or []
        parts = [Text(content)] if isinstance(content, str) else [each.part() for each in content]
        if self.role == "tool" or self.role == "function":
            return result_of(_own_id(self.tool_call_id or ""), parts)
        calls = [
            ToolCall(_own_id(c.id), c.function.name, c.function.arguments) for c in self.tool_calls or ()
        ]
        return Message("system" if self.role == "developer" else self.role, [*parts, *calls])


class _Tool(Shape):
    function: ClientTool


class _StreamOptions(Shape):
    include_usage: bool | None = None


class _Body(Shape):
    messages: list[_Message]
    tools: list[_Tool] | None = None
    tool_choice: Any = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None


@dataclass(frozen=True, slots=True)
class _Ending:
    outcome: Outcome
    notice: str = ""
    calls: Sequence[dict[str, Any]] = ()

    @property
    def reason(self) -> str:
        return "tool_calls" if self.calls else "stop"


def add_routes(host: ProtocolHost) -> None:
    runs = host.runs
    model = {"id": runs.agent.name, "object": "model", "created": int(time.time()), "owned_by": "agentkit"}

    async def models(request: Request) -> Response:
        return _json({"object": "list", "data": [model]})

    async def one_model(request: Request) -> Response:
        if request.path_params["id"] != model["id"]:
            raise AgentError("invalid_input", "there is no such model", detail="not_found", operation="serve")
        return _json(model)

    async def complete(request: Request) -> Response:
        body, caller = read(_Body, await request.body()), caller_of(request)
        start = functools.partial(_start, runs, caller, body)
        if key := request.headers.get("idempotency-key"):
            stream = await runs.repeats.once(caller, key, repr([body.messages, body.tools]), start)
        else:
            stream = await start()
        completion = _Completion(runs, caller, stream, has_key=bool(key))
        if body.stream:
            return EventStream(
                completion.chunks(bool(body.stream_options and body.stream_options.include_usage))
            )
        return await completion.whole(request)

    host.app.add_route("/v1/models", models, ["GET"])
    host.app.add_route("/v1/models/{id:path}", one_model, ["GET"])
    host.app.add_route("/v1/chat/completions", complete, ["POST"])


async def _start(runs: Runs, caller: Caller, body: _Body) -> Stream:
    tools, messages = (
        tools_of(each.function for each in body.tools or ()),
        [m.message() for m in body.messages],
    )
    offered = [] if body.tool_choice == "none" else tools
    if body.messages and (kept := _KEPT.fullmatch(body.messages[-1].tool_call_id or "")):
        results = {each.call_id: each.content for each in results_in(messages)}
        decisions = {
            id: RespondToApproval(id, True, value=results[id])
            for each in await runs.agent.conversations.waiting(kept[1], **caller.owner)
            if each.kind == "result" and (id := each.call.id) in results
        }
        if decisions:
            return await runs.resume(caller, kept[1], decisions, tools=offered)
    history = as_history(messages, tools)
    if not history or history[-1].role == "assistant":
        raise invalid("messages: the last one should be the user's, and not empty, or a tool's result")
    prompt = history.pop() if history[-1].role == "user" else None
    return await runs.start(caller, None, prompt, history=history, tools=offered)


class _Completion:
    """One reply. Without an idempotency key its client cannot come back, so the run is cancelled if that leaves."""

    def __init__(self, runs: Runs, caller: Caller, stream: Stream, *, has_key: bool) -> None:
        self._runs, self._caller, self._stream, self._has_key = runs, caller, stream, has_key
        self._head = {
            "id": f"chatcmpl-{stream.run_id}",
            "created": int(time.time()),
            "model": runs.agent.name,
        }

    async def whole(self, request: Request) -> Response:
        async def cancel_on_leaving() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            if not self._has_key:
                await self._runs.cancel(self._stream)

        watch = asyncio.create_task(cancel_on_leaving())
        try:
            said = [text async for pieces in prose(self._stream) for kind, text in pieces if kind == "text"]
        finally:
            watch.cancel()
            await asyncio.wait([watch])
        ending = await self._end()
        if error := failure_of(ending.outcome):  # The client would run the agent, and its tools, twice more.
            return _json(_error(error), status_of(error), {"x-should-retry": "false"})
        text = answer_of(ending.outcome) or "\n\n".join(filter(None, ["".join(said), ending.notice]))
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if ending.calls:
            message |= {"content": text or None, "tool_calls": ending.calls}
        choice = {"index": 0, "message": message, "finish_reason": ending.reason}
        usage = _usage(ending.outcome.usage)
        return _json(self._head | {"object": "chat.completion", "choices": [choice], "usage": usage})

    async def chunks(self, with_usage: bool) -> AsyncIterator[bytes]:
        head, gap = self._head | {"object": "chat.completion.chunk"}, ""

        def chunk(delta: dict[str, Any], reason: str | None = None) -> bytes:
            return sse(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        try:
            yield chunk({"role": "assistant", "content": ""})
            async for pieces in prose(self._stream):
                gap = "\n\n"
                yield b"".join(
                    [chunk({"content" if k == "text" else "reasoning_content": t}) for k, t in pieces]
                )
        finally:
            if not self._has_key:
                await self._runs.cancel(self._stream)
            ending = await self._end()
        if error := failure_of(ending.outcome):
            yield sse(_error(error))
            return
        last = [chunk({"content": gap + ending.notice})] if ending.notice else []
        last += [chunk({"tool_calls": [{"index": n, **call}]}) for n, call in enumerate(ending.calls)]
        last.append(chunk({}, ending.reason))
        if with_usage:
            last.append(sse(head | {"choices": [], "usage": _usage(ending.outcome.usage)}))
        yield b"".join(last) + b"data: [DONE]\n\n"

    async def _end(self) -> _Ending:
        """Erase the stored run, unless it waits and holds something that the client's next request will not."""
        runs, caller, outcome = self._runs, self._caller, await self._stream.outcome()
        if (conversation := self._stream.conversation) is None:
            return _Ending(outcome)
        if any(each.kind != "result" for each in outcome.waiting):
            return _Ending(outcome, inbox_notice(runs, caller, outcome.waiting))
        calls, prefix = [each.call for each in outcome.waiting], ""
        messages = await runs.agent.conversations.read(conversation, **caller.owner) if calls else []
        made = {call.id for message in messages for call in message.tool_calls}
        if made - {call.id for call in calls} or any("handoff" in each.metadata for each in messages):
            prefix = f"kept_{conversation}__"
        else:
            await runs.delete(caller, conversation)
        return _Ending(outcome, calls=[_call(prefix + call.id, call) for call in calls])


def _own_id(id: str) -> str:
    return kept[2] if (kept := _KEPT.fullmatch(id)) else id


def _call(id: str, call: ToolCall) -> dict[str, Any]:
    return {
        "id": id,
        "type": "function",
        "function": {"name": call.name, "arguments": json_text(call.arguments)},
    }


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _error(error: AgentError) -> dict[str, Any]:
    return {"error": error.to_dict() | {"type": error.kind, "code": error.detail}}


def _json(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(dump_json(data), status, headers, "application/json")
