import contextlib
import os
import socket

import pytest

from agentkit import AgentBuilder, AgentError
from tests.support.chat_server import ChatServer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "AZURE_", "AGENTKIT_DEBUG")) or name.upper().endswith(
            ("_PROXY", "_API_KEY", "_BASE_URL")
        ):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    """Starts servers that last until the test ends."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *replies, **options: stack.enter_async_context(ChatServer(*replies, **options))


@pytest.fixture
def dead_url():
    """The address of a port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture
def builder():
    def make(url, **settings):
        agent = AgentBuilder("test").with_provider("openai", base_url=url, **settings)
        return agent.with_model("openai:test").with_limits(retries=0)

    return make


@pytest.fixture
def ask(builder):
    async def run(url, *tools, prompt="Hi", options=None, **settings):
        # With no address at all, the request would go to OpenAI.
        assert (url or os.environ["OPENAI_BASE_URL"]).count("127.0.0.1") == 1
        async with builder(url, **settings).with_tools(*tools).build() as agent:
            return await agent.run(prompt, **options or {})

    return run


@pytest.fixture
def fail(ask):
    async def run(*args, **settings):
        with pytest.raises(AgentError) as caught:
            await ask(*args, **settings)
        return caught.value

    return run
