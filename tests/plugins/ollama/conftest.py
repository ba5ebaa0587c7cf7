import contextlib
import os

import pytest

from agentkit import AgentBuilder, AgentError
from tests.support.chat_server import ChatServer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OLLAMA_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    """Starts servers that last until the test ends."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *replies: stack.enter_async_context(ChatServer(*replies, any_path=True))


@pytest.fixture
def builder():
    def make(url, **settings):
        # With no address at all, the request would go to the user's own Ollama.
        assert url or os.environ["OLLAMA_HOST"]
        agent = AgentBuilder("test").with_provider("ollama", base_url=url, **settings)
        return agent.with_model("ollama:qwen3:8b").with_limits(retries=0)

    return make


@pytest.fixture
def ask(builder):
    async def run(url, *tools, prompt="Hi", options=None, **settings):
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
