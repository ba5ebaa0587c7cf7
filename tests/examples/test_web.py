"""docs/examples/web, run as its README says."""

import asyncio
import contextlib
import json
import os
import re
import runpy
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import unused_port

from agentkit import AgentBuilder
from tests.support.chat_server import Calls, ChatServer

EXAMPLE = Path(__file__).parents[2] / "docs/examples/web"
REFUND = Calls(("refund", {"order": 7}))


@contextlib.asynccontextmanager
async def backend(model):
    env = {"WEB_USERS": "u1:one,u2:two", "MODEL": "openai:test", "OPENAI_BASE_URL": model.url}
    env |= {"OPENAI_API_KEY": "unused", "PYTHONDONTWRITEBYTECODE": "1"}
    env["PORT"] = str(unused_port())  # Older aiohttp does not say which port it got for 0.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", EXAMPLE / "server.py", env=os.environ | env, stdout=asyncio.subprocess.PIPE
    )
    try:
        url = re.search(r"http://[\d.:]+", (await process.stdout.readline()).decode())[0]
        async with aiohttp.ClientSession(url) as http:
            yield http
    finally:
        process.terminate()
        await process.communicate()


def post(http, path, body, token="one"):
    return http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})


async def status(*request):
    async with post(*request) as response:
        return response.status


async def until(response, kind):
    while line := await response.content.readline():
        if line.startswith(b"data: ") and (event := json.loads(line[6:]))["type"] == kind:
            return event
    raise AssertionError(f"the stream ended with no {kind}")


class Silence:
    """A reply that never comes."""

    def __init__(self):
        self.began, self.abandoned = asyncio.Event(), asyncio.Event()

    async def __call__(self, body):
        self.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.abandoned.set()


@pytest.mark.parametrize(("approve", "result"), [(True, "Order 7 is refunded."), (False, "Too late.")])
async def test_a_run_is_streamed_and_only_its_user_decides(approve, result):
    async with ChatServer(REFUND, "Done.") as model, backend(model) as http:
        stream = await post(http, "/runs", {"prompt": "Refund order 7."})
        asked = await until(stream, "approval_requested")
        path = f"/runs/{asked['run_id']}/approvals"
        decision = {"call_id": asked["call"]["id"], "approve": approve, "note": "Too late."}
        assert await status(http, path, decision | {"user": "u1"}, "two") == 404
        assert await status(http, path, decision, "wrong") == 401
        assert await status(http, path, decision | {"approve": "false"}) == 400
        assert await status(http, path, decision | {"call_id": "other"}) == 409
        assert await status(http, path, decision) == 204
        assert (await until(stream, "intervened"))["command"]["issued_by"] == "u1"
        assert (await until(stream, "text_delta"))["text"] == "Done."
        assert (await until(stream, "stopped"))["reason"] == "completed"
        for body in ([], {}, {"prompt": " "}, {"prompt": "Hi", "conversation": 5}):
            assert await status(http, "/runs", body) == 400
    assert result in model.requests[1].body["messages"][-1]["content"]


async def test_a_client_that_leaves_ends_a_silent_model_call():
    silence = Silence()
    async with ChatServer(silence) as model, backend(model) as http:
        stream = await post(http, "/runs", {"prompt": "Hi"})
        await silence.began.wait()
        stream.close()
        await silence.abandoned.wait()
    assert len(model.requests) == 1


async def test_the_heartbeat_ends_a_tool_under_a_server_that_cancels_no_handler():
    silence = Silence()

    async def work() -> None:
        await silence(None)

    async with ChatServer(Calls(("work", {}))) as model:
        builder = AgentBuilder("web").with_provider("openai", base_url=model.url, api_key="unused")
        builder.with_model("openai:test").with_tools(work)
        runner = web.AppRunner(runpy.run_path(str(EXAMPLE / "server.py"))["make_app"](builder, {"u1": "one"}))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            async with aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}") as http:
                stream = await post(http, "/runs", {"prompt": "Hi"})
                await silence.began.wait()
                stream.close()
                await silence.abandoned.wait()
        finally:
            await runner.cleanup()
    assert len(model.requests) == 1
