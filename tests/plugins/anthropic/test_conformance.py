import pytest

from agentkit.testing import ProviderSuite
from tests.plugins.anthropic.wire import reply, text
from tests.support.chat_server import ChatServer


class TestConformance(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with ChatServer(default=reply(text("Hello there.")), any_path=True) as server:
            yield {"use": "anthropic", "base_url": server.url, "model": "claude-opus-5-5"}
