import contextlib
import os

import pytest

from agentkit import AgentBuilder
from tests.plugins.anthropic.wire import add, fits_the_sdk, reply, text
from tests.support.chat_server import ChatServer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("ANTHROPIC_", "AGENTKIT_DEBUG")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
async def server():
    """Every request that a test makes must fit the vendor's types."""
    async with ChatServer(default=reply(text("Done.")), any_path=True) as server:
        yield server
    for request in server.requests:
        assert fits_the_sdk(request.body), request.body


@pytest.fixture
def ask(server):
    async def run(*replies, prompt="Hi", model="claude-opus-5-5", tools=(add,), provider=None, **options):
        server.replies.extend(replies)
        builder = AgentBuilder("test").with_provider(
            "anthropic", **{"base_url": server.url} | (provider or {})
        )
        builder.with_model(f"anthropic:{model}").with_tools(*tools).with_limits(retries=0)
        async with builder.build() as agent:
            return await agent.run(prompt, **options)

    return run


@pytest.fixture
async def open_model():
    from types import SimpleNamespace

    from agentkit_anthropic.provider import AnthropicSettings, agentkit_open_provider

    async with contextlib.AsyncExitStack() as stack:

        async def make(url, name="claude-opus-5-5", **settings):
            opening = agentkit_open_provider(
                AnthropicSettings(base_url=url, **settings), SimpleNamespace(name="anthropic")
            )
            return await (await stack.enter_async_context(opening)).model(name)

        yield make
