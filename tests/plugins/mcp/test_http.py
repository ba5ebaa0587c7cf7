import asyncio
import contextlib
import gzip
import logging
import socket
from types import SimpleNamespace

import pytest
import uvicorn
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

import agentkit_mcp
from agentkit import AgentError, Cancel
from tests.plugins.mcp.driving import builder, call, prompt, until
from tests.plugins.mcp.sdk_server import make_server

WAYS = pytest.mark.parametrize(("path", "protocol"), [("mcp", "auto"), ("mcp", "legacy"), ("sse", "auto")])


@contextlib.asynccontextmanager
async def serve(path, port=0):
    """The mcp package's server, in this process."""
    server = make_server()
    app = server.sse_app() if path == "sse" else server.streamable_http_app()
    runner = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1))
    runner.capture_signals = contextlib.nullcontext
    with socket.create_server(("127.0.0.1", port)) as listener:
        server.port = listener.getsockname()[1]
        server.url = f"http://127.0.0.1:{server.port}/{path}"
        task = asyncio.create_task(runner.serve([listener]))
        await until(lambda: runner.started)
        try:
            yield server
        finally:
            for connection in list(runner.server_state.connections):
                connection.transport.abort()
            runner.should_exit = True
            await task


class Scripted:
    """A server with sessions, which has one tool, named after the caller."""

    def __init__(self):
        self.heard, self.sessions, self.made, self.intercept = [], {}, 0, lambda request, body: None

    async def handle(self, request):
        body = await request.json() if request.method == "POST" else {}
        user, session = request.headers.get("Authorization"), request.headers.get("Mcp-Session-Id")
        method = body.get("method", request.method)
        self.heard.append((method, user, session))
        if (response := self.intercept(request, body)) is not None:
            return response
        if method == "initialize":
            self.made += 1
            session = f"s{self.made}"
            self.sessions[session] = user
            info = {"name": "s", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        elif session not in self.sessions:
            return web.Response(status=404 if session else 400)
        elif method == "DELETE":
            del self.sessions[session]
            return web.Response()
        elif "id" not in body:
            return web.Response(status=405 if method == "GET" else 202)
        elif method == "tools/list":
            name = user.partition("-")[2] if user else "public"
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}}]}
        else:
            result = {"content": [{"type": "text", "text": "ran"}]}
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": result}
        return web.json_response(reply, headers={"Mcp-Session-Id": session})

    def count(self, method):
        return sum(each[0] == method for each in self.heard)


@pytest.fixture
async def scripted():
    async with contextlib.AsyncExitStack() as stack:

        async def scripted():
            server, app = Scripted(), web.Application()
            app.router.add_route("*", "/{path:.*}", server.handle)
            server.url = str((await stack.enter_async_context(Loopback(app))).make_url("/mcp"))
            return server

        yield scripted


def credentials(run):
    return {"Authorization": f"Bearer token-{run.user}"}


@WAYS
async def test_calls_progress_changes_and_cancellation(path, protocol):
    async with serve(path) as server, builder(url=server.url, protocol=protocol).build() as agent:
        modern = (path, protocol) == ("mcp", "auto")
        assert (await call(agent, "version")).content == ("2026-07-28" if modern else "2025-11-25")
        assert (await call(agent, "big")).content.startswith("xxxx")
        async with agent.start(prompt("count")) as run:
            reports = [(e.done, e.total, e.text) async for e in run if e.type == "tool_progress"]
        assert reports == [(1, 2, "half")]
        await call(agent, "grow")
        async with asyncio.timeout(30):  # The notice travels on another stream than the reply.
            while (await call(agent, "grown")).is_error:
                await asyncio.sleep(0.01)
        async with agent.start(prompt("hang")) as run:
            await server.began.wait()
            await run.intervene(Cancel())
        await server.cancelled.wait()


@WAYS
async def test_a_restart_fails_the_call_in_flight_and_the_next_reconnects(path, protocol):
    async with contextlib.AsyncExitStack() as stack:
        async with serve(path) as first:
            agent = await stack.enter_async_context(builder(url=first.url, protocol=protocol).build())
            waiting = asyncio.create_task(call(agent, "hang"))
            await first.began.wait()
        assert (await waiting).is_error
        assert (await call(agent, "add", a=1, b=2)).is_error
        async with serve(path, first.port) as second:
            assert (await call(agent, "add", a=1, b=2)).content == "3"
            assert not second.began.is_set()


@WAYS
async def test_users_at_once_each_send_their_own_credentials(path, protocol):
    async def headers(run):
        return credentials(run)

    users = ["ann", "bob", "cy"] * 2
    async with (
        serve(path) as server,
        builder(url=server.url, protocol=protocol, headers=headers).build() as agent,
    ):
        results = await asyncio.gather(*(call(agent, "whoami", {"user": user}) for user in users))
    assert [result.content for result in results] == [f"Bearer token-{user}" for user in users]


async def test_each_user_has_a_session_and_a_list_of_their_own(scripted):
    server = await scripted()
    server.intercept = lambda request, _: (
        None if "Authorization" in request.headers else web.Response(status=401)
    )
    async with builder(url=server.url, headers=credentials).build() as agent:
        assert not agent.tools
        for user in ["ann", "bob", "ann"]:
            assert (await call(agent, user, {"user": user})).content == "ran"
        assert "unknown tool" in (await call(agent, "ann", {"user": "bob"})).content
        assert all(server.sessions[session] == user for _, user, session in server.heard if session)
    assert server.count("tools/list") == 2 and not server.sessions


async def test_idle_sessions_beyond_the_limit_are_ended(scripted):
    server = await scripted()
    async with builder(url=server.url, headers=credentials, max_sessions=1).build() as agent:
        for user in ["ann", "bob"]:
            await call(agent, user, {"user": user})
        await until(lambda: list(server.sessions.values()) == ["Bearer token-bob"])


async def test_a_headers_function_with_a_bad_result_sends_nothing(scripted):
    server = await scripted()
    async with builder(url=server.url, headers=lambda run: {"X-User": run.user}).build() as agent:
        before = server.made
        with pytest.raises(AgentError, match="value of X-User"):
            await call(agent, "public", {"user": "a\r\nb"})
    assert server.made == before


async def test_a_call_that_failed_on_the_server_is_not_repeated(scripted):
    server = await scripted()
    async with builder(url=server.url).build() as agent:
        server.intercept = lambda *_: web.Response(status=502)
        assert "may or may not" in (await call(agent, "public")).content
    assert server.count("tools/call") == 1


@pytest.mark.parametrize(("status", "text"), [(404, "no order 5"), (400, "no browser session"), (400, None)])
async def test_a_call_s_own_refusal_does_not_pass_for_a_lost_session(scripted, status, text):
    def refuse(request, body):
        if body.get("method") == "tools/call":
            error = {"jsonrpc": "2.0", "id": body["id"], "error": {"code": -32602, "message": text}}
            return web.json_response(error if text else {"error": "refused"}, status=status)

    server = await scripted()
    async with builder(url=server.url).build() as agent:
        server.intercept = refuse
        result = await call(agent, "public")
    assert result.is_error and (text or "error") in result.content
    assert server.count("tools/call") == server.made == 1


@pytest.mark.parametrize("transport", [None, "sse"])
@pytest.mark.parametrize(
    ("status", "detail"),
    [(401, "authentication_rejected"), (404, "bad_request"), (503, "service_unavailable")],
)
async def test_a_refusal_is_classified_and_shows_no_secret(scripted, caplog, transport, status, detail):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.ERROR, "aiohttp.access")
    caplog.handler.setLevel(logging.DEBUG)
    server = await scripted()
    body = {"jsonrpc": "2.0", "id": 1, "error": {"code": -1, "message": "bad tulip-9041-crocus"}}
    server.intercept = lambda *_: web.json_response(body, status=status)
    made = builder(
        url=server.url + "?key=iris-77120", headers={"X-Pass": "tulip-9041-crocus"}, transport=transport
    )
    with pytest.raises(AgentError) as caught:
        await made.build()
    assert (caught.value.detail, caught.value.http_status) == (detail, status)
    assert not any(secret in caught.value.reveal() + caplog.text for secret in ("tulip", "iris"))


@pytest.mark.parametrize("transport", [None, "sse"])
async def test_nothing_follows_a_redirect_to_another_server(scripted, transport):
    server, other = await scripted(), await scripted()
    server.intercept = lambda *_: web.Response(status=307, headers={"Location": other.url})
    with pytest.raises(AgentError, match="redirected"):
        await builder(url=server.url, headers={"X-Key": "tulip"}, transport=transport).build()
    assert not other.heard


@pytest.mark.parametrize("transport", [None, "sse"])
async def test_a_server_that_is_not_listening_is_said_so(transport):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(AgentError, match="could not be reached"):
            await builder(url=f"http://127.0.0.1:{unused.getsockname()[1]}", transport=transport).build()


async def test_the_probe_asks_the_server_and_keeps_the_same_tools(scripted):
    server = await scripted()
    host = SimpleNamespace(name="srv", close_timeout=5, explain_timeout=lambda text: None)
    async with agentkit_mcp.agentkit_open_toolset(agentkit_mcp.Settings(url=server.url), host) as toolset:
        [tool] = await toolset.tools(None)
        await toolset.probe()
        assert (await toolset.tools(None))[0] is tool and server.count("tools/list") == 2
        server.intercept = lambda *_: web.Response(status=503)
        with pytest.raises(AgentError, match="503"):
            await toolset.probe()


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_reply_of_over_32_mib_fails_its_call_alone(scripted, compressed):
    def flood(request, body):
        if body.get("method") == "tools/call" and server.count("tools/call") == 1:
            result = {"content": [{"type": "text", "text": "x" * 2**25}]}
            response = web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": result})
            if compressed:
                return web.Response(
                    body=gzip.compress(response.body, 1),
                    content_type="application/json",
                    headers={"Content-Encoding": "gzip"},
                )
            return response

    server = await scripted()
    server.intercept = flood
    async with builder(url=server.url).build() as agent:
        result = await call(agent, "public")
        assert result.is_error and "over 32 MiB" in result.content
        assert (await call(agent, "public")).content == "ran"
