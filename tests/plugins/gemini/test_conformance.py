import pytest

from agentkit.testing import ProviderSuite
from tests.plugins.gemini.wire import say
from tests.support.chat_server import ChatServer


class TestConformance(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with ChatServer(default=say("Hello ", "there."), any_path=True) as server:
            yield {"use": "gemini", "base_url": server.url, "model": "gemini-3-flash"}
