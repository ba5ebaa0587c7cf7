"""A scripted Chat Completions server on loopback.

    async with ChatServer(Calls(("add", {"a": 1, "b": 2})), "It is 3.") as server:
        ...  # base_url=server.url
    assert server.requests[1].body["messages"][-1]["content"] == "3"

A plain `with` serves from a thread, for blocking code and child processes. Each request takes the next reply:

    "text" or Say(...)     an answer
    Calls(...)             tool calls
    Failure(429, ...)      an HTTP error
    Raw(b"...", ...)       these bytes, one write each
    a function             called with the JSON body, sync or async; it returns any of the above
"""

import asyncio
import inspect
import json
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def event(payload):
    """One server-sent event that holds JSON."""
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"


def chunk(finish=None, **delta):
    """One event with a delta: `chunk(content="Hi")`, `chunk("stop")`."""
    return event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


class Raw:
    """Writes each piece (bytes, or any iterable of them), then ends cleanly, or does "hang" or "drop"."""

    def __init__(self, *pieces, status=200, headers=None, then="end"):
        self.pieces, self.status, self.then = pieces, status, then
        self.headers = {"Content-Type": "text/event-stream"} if headers is None else headers


class Say:
    """An answer, streamed one piece a chunk."""

    def __init__(self, *pieces, finish="stop", usage=USAGE):
        self.deltas = [{"content": piece} for piece in pieces]
        self.finish, self.usage = finish, usage


class Calls:
    """Tool calls, each `(name, arguments)`; arguments given as text are sent as they are."""

    def __init__(self, *calls, finish="tool_calls", usage=USAGE):
        self.calls, self.finish, self.usage = calls, finish, usage


@dataclass
class Failure:
    """An HTTP error. The body is JSON to send, or text for the usual error object."""

    status: int
    body: Any = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str  # with the query
    headers: Mapping[str, str]
    body: Any
    port: int  # the client's, which tells one connection from another


class ChatServer:
    """`replies` and `requests` are for completions; `models` answers GET /models, which `probes` records.

    `models` is a list of names, a `Failure` or a `Raw`. `default` is the reply once the script runs out.
    """

    def __init__(self, *replies, default=None, models=("test",), any_path=False):
        self.any_path = any_path  # for other wire formats
        self.replies = deque(replies)
        self.default = Failure(400, "the script has no more replies") if default is None else default
        self.models = models
        self.requests = []
        self.probes = []
        self.url = ""

    async def __aenter__(self):
        self._closing = asyncio.Event()
        app = web.Application(client_max_size=128 * 2**20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exc):
        self._closing.set()
        await self._runner.cleanup()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="chat-server", daemon=True)
        self._thread.start()
        return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()

    def __exit__(self, *exc):
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        data = await request.read()
        port = request.transport.get_extra_info("peername")[1]
        body = json.loads(data) if data else None
        seen = Request(request.method, request.path_qs, request.headers, body, port)
        if request.method == "GET" and request.path.endswith("/models"):
            self.probes.append(seen)
            if not isinstance(self.models, Failure | Raw):
                return web.json_response({"data": [{"id": name, "object": "model"} for name in self.models]})
            reply = self.models
        elif request.method == "POST" and (self.any_path or request.path.endswith("/chat/completions")):
            self.requests.append(seen)
            reply = self.replies.popleft() if self.replies else self.default
        else:
            reply = Failure(404, "no such path")
        turn = len(self.requests)
        if callable(reply):
            reply = reply(body)
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Failure):
            error = {"error": {"message": reply.body}} if isinstance(reply.body, str) else reply.body
            return web.json_response(error, status=reply.status, headers=reply.headers)
        return await self._write(request, reply if isinstance(reply, Raw) else _stream(reply, turn))

    async def _write(self, request, reply):
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            for group in reply.pieces:
                for piece in [group] if isinstance(group, bytes) else group:
                    await response.write(piece)
                    # Two turns of the loop let a client on this loop read each write on its own.
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)
            if reply.then == "hang":
                await self._closing.wait()
            elif reply.then == "drop" and request.transport:
                request.transport.close()
        return response


def _stream(reply, turn):
    reply = Say(reply) if isinstance(reply, str) else reply
    if isinstance(reply, Say):
        deltas = reply.deltas
    else:
        deltas = []
        for index, (name, arguments) in enumerate(reply.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": text}
            call = {"index": index, "id": f"call_{turn}_{index}", "type": "function", "function": function}
            deltas.append({"tool_calls": [call]})
    chunks = [chunk(role="assistant"), *(chunk(**delta) for delta in deltas), chunk(reply.finish)]
    return Raw(*chunks, event({"choices": [], "usage": reply.usage}), DONE)
