import pytest

from agentkit.testing import EmbedderSuite
from tests.plugins.embedders.wire import EmbeddingServer


class TestRemote(EmbedderSuite):
    @pytest.fixture(params=["openai", "gemini", "ollama"])
    async def config(self, request):
        async with EmbeddingServer(lambda text: [len(text), 0.5]).serving() as server:
            yield {"use": request.param, "base_url": server.url, "api_key": "key-0123456789", "model": "m"}
