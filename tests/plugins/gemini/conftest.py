import contextlib
import os

import pytest

from agentkit import AgentBuilder, AgentError
from tests.support.chat_server import ChatServer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("GOOGLE_", "GEMINI_", "AGENTKIT_DEBUG")) or name.upper().endswith(
            "_PROXY"
        ):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    """Starts servers that last until the test ends."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *replies, **more: stack.enter_async_context(ChatServer(*replies, any_path=True, **more))


@pytest.fixture
def ask():
    async def run(server, *tools, prompt="Hi", model="gemini-3-flash", provider=None, limits=None, **options):
        builder = AgentBuilder("test").with_provider("gemini", **{"base_url": server.url} | (provider or {}))
        builder.with_model(f"gemini:{model}").with_tools(*tools).with_limits(retries=0, **limits or {})
        async with builder.build() as agent:
            return await agent.run(prompt, **options)

    return run


@pytest.fixture
def fail(ask):
    async def run(*args, **options):
        with pytest.raises(AgentError) as caught:
            await ask(*args, **options)
        return caught.value

    return run
