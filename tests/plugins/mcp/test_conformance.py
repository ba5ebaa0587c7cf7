import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

from agentkit.testing import ToolsetSuite
from tests.plugins.mcp.test_http import Scripted


class TestOverStdio(ToolsetSuite):
    @pytest.fixture
    def config(self, tmp_path):
        args = ["-S", str(Path(__file__).with_name("raw_server.py"))]
        words = {"command": sys.executable, "args": args, "cwd": tmp_path, "env": {"API_TOKEN": "made-up"}}
        return {"use": "mcp", **words, "calls": {"echo": {}}}


class TestOverHttp(ToolsetSuite):
    @pytest.fixture
    async def config(self):
        app = web.Application()
        app.router.add_route("*", "/mcp", Scripted().handle)
        async with Loopback(app, host="127.0.0.1") as server:
            headers = {"X-Api-Key": "made-up"}
            yield {
                "use": "mcp",
                "url": str(server.make_url("/mcp")),
                "headers": headers,
                "calls": {"public": {}},
            }
