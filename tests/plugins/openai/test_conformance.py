import pytest

from agentkit.testing import ProviderSuite
from tests.plugins.openai.test_responses import said, stream
from tests.support.chat_server import ChatServer, Raw, Say


class TestChatCompletions(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with ChatServer(default=Say("Hello ", "there.")) as server:
            yield {"use": "openai", "base_url": server.url, "model": "test"}


class TestResponses(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with ChatServer(default=Raw(stream(said("Hello."))), any_path=True) as server:
            yield {"use": "openai", "base_url": server.url, "api": "responses", "model": "test"}


class TestPresets(ProviderSuite):
    @pytest.fixture(params=["azure", "deepseek", "groq", "llamacpp", "mistral", "openrouter", "vllm"])
    async def config(self, request):
        async with ChatServer(default=Say("Hello ", "there."), any_path=True) as server:
            yield {"use": request.param, "base_url": server.url, "api_key": "key-0123456789", "model": "test"}
