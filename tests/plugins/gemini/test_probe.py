from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentkit import AgentError
from agentkit.authoring import HttpSettings
from agentkit_gemini import agentkit_open_provider


@pytest.mark.parametrize(
    ("status", "body", "key", "detail"),
    [
        (200, {"supportedGenerationMethods": ["generateContent"]}, "", None),
        (200, {"supportedGenerationMethods": ["embedContent"]}, "", "model_not_found"),
        (404, {"error": {"message": "models/m is not found"}}, "", "model_not_found"),
        (404, {"error": "no such path"}, "", None),
        (400, {"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, "", "authentication_rejected"),
        (403, {"error": {"status": "PERMISSION_DENIED"}}, lambda run: "key", None),
    ],
)
async def test_a_probe_checks_the_key_and_the_model(status, body, key, detail):
    seen, found = [], None

    async def handle(request):
        seen.append((request.method, request.path))
        return web.json_response(body, status=status)

    async with RawTestServer(handle) as server:
        settings = HttpSettings(base_url=str(server.make_url("")), api_key=key)
        async with agentkit_open_provider(settings, SimpleNamespace(name="gemini")) as provider:
            try:
                await (await provider.model("m")).probe()
            except AgentError as error:
                found = error.detail
    assert (seen[0], found) == (("GET", "/v1beta/models/m"), detail)
