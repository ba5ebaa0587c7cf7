"""Hand-written servers leave out fields that the specification requires."""

import json
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

from tests.plugins.mcp.driving import builder, call

NODE = {"type": "object", "properties": {"next": {"$ref": "#/definitions/Node"}}}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "serverInfo": {"name": "terse"}},
    "tools/list": {
        "tools": [
            {"name": "bare"},
            {"name": "empty", "inputSchema": {}},
            {"name": "linked", "inputSchema": {"$ref": "#/definitions/Node", "definitions": {"Node": NODE}}},
        ]
    },
    "tools/call": {"structuredContent": {"sum": 3}},
}
STDIO = """
import json, sys
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = json.loads(sys.argv[1])[request["method"]]
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def answer(request):
    message = await request.json()
    if "id" not in message:
        return web.Response(status=202)
    result = RESULTS.get(message["method"], {})
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_server_that_leaves_out_what_goes_without_saying_works(transport):
    app = web.Application()
    app.router.add_post("/mcp", answer)
    async with Loopback(app) as server:
        settings = {"url": str(server.make_url("/mcp"))}
        if transport == "stdio":
            settings = {"command": [sys.executable, "-c", STDIO, json.dumps(RESULTS)]}
        async with builder(**settings).build() as agent:
            assert [tool.name for tool in agent.tools] == ["bare", "empty", "linked"]
            assert (await call(agent, "bare")).content == '{"sum":3}'
            assert (await call(agent, "linked", next={"next": {}})).content == '{"sum":3}'
            assert (await call(agent, "linked", next={"next": 1})).is_error
