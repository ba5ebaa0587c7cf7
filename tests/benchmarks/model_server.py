"""A deterministic, stateless OpenAI Chat Completions server on loopback.

The last user message selects the reply:

    echo        a short text that says how many messages and tools were received
    tools N     N calls of add(a, b), one per turn, then "result <last tool result>"
    stream N    N one-word chunks
    slow MS     waits MS milliseconds, then answers as "echo" does
    crowd N     waits until N such requests are open at once, then answers as "echo" does
    big N       N characters in one chunk

Usage: model_server.py [--port 0]. The first line printed is the base URL.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

Json = dict[str, Any]
CROWDS = web.AppKey("crowds", dict[int, asyncio.Barrier])


@dataclass(frozen=True)
class Reply:
    """One model turn: either pieces of text or a tool call."""

    pieces: tuple[str, ...] = ()
    tool_call: Json | None = None
    delay_s: float = 0.0
    crowd: int = 0

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.tool_call else "stop"


def text_of(message: Json) -> str:
    """Return a message's text, whether its content is a string or a list of parts."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def plan(body: Json) -> Reply:
    """Decide the reply from the request alone. Raise ValueError on an unknown command."""
    messages = [m for m in body["messages"] if m["role"] not in ("system", "developer")]
    last_user = max(i for i, m in enumerate(messages) if m["role"] == "user")
    echo = f"echo messages={len(messages)} tools={len(body.get('tools') or ())}"
    match text_of(messages[last_user]).split():
        case ["echo"]:
            return Reply((echo,))
        case ["slow", ms]:
            return Reply((echo,), delay_s=int(ms) / 1000)
        case ["crowd", count]:
            return Reply((echo,), crowd=int(count))
        case ["big", size]:
            return Reply(("x" * int(size),))
        case ["stream", count]:
            return Reply(tuple(f"w{i} " for i in range(int(count))))
        case ["tools", count]:
            results = [text_of(m) for m in messages[last_user:] if m["role"] == "tool"]
            last = results[-1] if results else "0"
            if len(results) >= int(count):
                return Reply((f"result {last}",))
            arguments = json.dumps({"a": int(last), "b": len(results) + 1})
            function = {"name": "add", "arguments": arguments}
            call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
            return Reply(tool_call=call)
        case words:
            raise ValueError(f"unknown command: {' '.join(words)[:80]!r}")


def envelope(body: Json, kind: str) -> Json:
    reply_id = f"chatcmpl-{len(body['messages'])}"
    return {"id": reply_id, "object": kind, "created": 1_700_000_000, "model": body["model"]}


def usage(body: Json, reply: Reply) -> Json:
    prompt, output = len(body["messages"]), len(reply.pieces) or 1
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}


def completion(body: Json, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": "".join(reply.pieces) or None}
    if reply.tool_call:
        message["tool_calls"] = [reply.tool_call]
    choices = [{"index": 0, "message": message, "finish_reason": reply.finish_reason}]
    return envelope(body, "chat.completion") | {"choices": choices, "usage": usage(body, reply)}


def events(body: Json, reply: Reply) -> Iterator[bytes]:
    """Yield the reply as server-sent events, with usage if the request asked for it."""
    head = envelope(body, "chat.completion.chunk")

    def event(fields: Json) -> bytes:
        return f"data: {json.dumps(head | fields)}\n\n".encode()

    def delta(change: Json, finish_reason: str | None = None) -> bytes:
        return event({"choices": [{"index": 0, "delta": change, "finish_reason": finish_reason}]})

    yield delta({"role": "assistant", "content": ""})
    for piece in reply.pieces:
        yield delta({"content": piece})
    if reply.tool_call:
        yield delta({"tool_calls": [{"index": 0} | reply.tool_call]})
    yield delta({}, reply.finish_reason)
    if (body.get("stream_options") or {}).get("include_usage"):
        yield event({"choices": [], "usage": usage(body, reply)})
    yield b"data: [DONE]\n\n"


async def respond(request: web.Request, body: Json, reply: Reply) -> web.StreamResponse:
    if reply.delay_s:
        await asyncio.sleep(reply.delay_s)
    if reply.crowd:
        await request.app[CROWDS].setdefault(reply.crowd, asyncio.Barrier(reply.crowd)).wait()
    if not body.get("stream"):
        return web.json_response(completion(body, reply))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionResetError):  # the client's own failure is the one to report
        await response.prepare(request)
        for event in events(body, reply):
            await response.write(event)
    return response


async def chat_completions(request: web.Request) -> web.StreamResponse:
    try:
        body = json.loads(await request.read())
        reply = plan(body)
    except (KeyError, TypeError, ValueError) as exc:
        error = {"message": str(exc), "type": "invalid_request_error"}
        return web.json_response({"error": error}, status=400)
    return await respond(request, body, reply)


async def serve(app: web.Application, port: int) -> None:
    """Serve on 127.0.0.1 until cancelled, after printing the base URL."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
        print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(description="Loopback OpenAI Chat Completions server.")
    parser.add_argument("--port", type=int, default=0, help="0 picks a free port")
    app = web.Application(client_max_size=64 * 2**20)
    app[CROWDS] = {}
    app.router.add_post("/v1/chat/completions", chat_completions)
    asyncio.run(serve(app, parser.parse_args().port))


if __name__ == "__main__":
    main()
