import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

from agentkit import AgentBuilder, AgentError
from tests.support.chat_server import Failure, Raw, Say


async def refusal(url, name="test", plugin="openai", **settings):
    """Why the probe turns the model down, or None. A candidate is probed when another follows it."""
    builder = AgentBuilder("test").with_provider(plugin, base_url=url, **settings)

    class Featureless:
        name, features = "featureless", frozenset()

        async def complete(self, request, emit):
            raise AssertionError

    async def nothing() -> None:
        """Make the agent need tools, which the last candidate lacks."""

    try:
        async with builder.with_model(f"{plugin}:{name}", Featureless()).with_tools(nothing).build():
            return None
    except AgentError as error:
        return error.detail


@pytest.mark.parametrize(
    ("models", "detail"),
    [
        (["other", "test"], None),
        (["other", "test:latest"], None),
        (["other", "models/test"], None),
        (["the-only-one.gguf"], None),
        (["one", "two"], "model_not_found"),
        (Raw(json.dumps({"data": [{"id": "one", "owned_by": "vllm"}]}).encode()), "model_not_found"),
        (Failure(404), None),
        (Failure(401), "authentication_rejected"),
        (Failure(503), "service_unavailable"),
        (Failure(302, headers={"Location": "/elsewhere"}), "unexpected_redirect"),
    ],
)
async def test_the_probe_reads_the_list_of_models_and_generates_nothing(serve, models, detail):
    server = await serve(models=models)
    assert await refusal(server.url, api_key="probe-key") == detail
    assert [probe.headers["Authorization"] for probe in server.probes] == ["Bearer probe-key"]
    assert not server.requests


async def test_the_probe_finds_a_server_down(dead_url):
    assert await refusal(dead_url) == "transport_failure"


async def test_the_probe_finds_the_list_from_a_pasted_endpoint(serve):
    server = await serve()
    assert await refusal(server.url + "/chat/completions?api-version=1") is None
    assert server.probes[0].path == "/v1/models?api-version=1"


async def test_a_key_that_needs_a_run_does_not_fail_the_probe(serve):
    server = await serve(models=Failure(401))
    assert await refusal(server.url, api_key=lambda run: run.user) is None


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (Say(finish="length"), None),
        (Failure(400, "Could not finish the message because max_tokens was reached."), None),
        (Failure(404, {"error": {"code": "DeploymentNotFound"}}), "model_not_found"),
        (Failure(404, {"error": {"code": "404", "message": "Resource not found"}}), "endpoint_not_found"),
        (Failure(401, {"error": {"code": "401"}}), "authentication_rejected"),
    ],
)
async def test_azures_probe_asks_the_deployment_for_a_few_tokens(serve, reply, detail):
    server = await serve(reply)
    assert await refusal(server.url, plugin="azure", api_key="probe-key") == detail
    assert [each.body["max_completion_tokens"] for each in server.requests] == [16]
    assert not server.probes


@pytest.mark.parametrize(("key", "detail"), [("right-key", None), ("wrong-key", "authentication_rejected")])
async def test_openrouters_probe_checks_the_key(key, detail):
    paths = []

    async def describe(request):
        paths.append(request.path)
        if request.headers["Authorization"] == "Bearer right-key":
            return web.json_response({"data": {"limit_remaining": None}})
        return web.json_response({"error": {"code": 401, "message": "User not found."}}, status=401)

    app = web.Application()
    app.router.add_get("/{path:.*}", describe)
    async with Loopback(app, host="127.0.0.1") as server:
        assert await refusal(str(server.make_url("")), plugin="openrouter", api_key=key) == detail
    assert paths == ["/api/v1/key"]
