import pytest

from agentkit.testing import ProviderSuite
from tests.plugins.ollama.wire import say, shown
from tests.support.chat_server import ChatServer


class TestConformance(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with ChatServer(
            default=lambda body: say() if "messages" in body else shown("completion", "tools", "vision"),
            any_path=True,
        ) as server:
            yield {"use": "ollama", "base_url": server.url, "model": "qwen3:8b"}
