import contextlib

import pytest

from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel
from tests.plugins.embedders.wire import EmbeddingServer


@pytest.fixture
async def server(tmp_path, monkeypatch):
    """Its vectors say nothing of the text, so a passage comes first only by its words."""
    monkeypatch.setenv("AGENTKIT_CACHE", str(tmp_path / "cache"))
    async with EmbeddingServer(lambda text: [1, 0.5]).serving() as server:
        yield server


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def searching(root, server):
    """Build an agent, and yield a function that returns what the model sees of a search."""

    @contextlib.asynccontextmanager
    async def searching(**settings):
        builder = AgentBuilder("a").with_model(ScriptedModel()).with_provider("ollama", base_url=server.url)
        builder.with_toolset("knowledge", **{"root": root, "embedder": "ollama:m", **settings})
        async with builder.build() as agent:

            async def search(query):
                model = ScriptedModel(ScriptedModel.call("search_knowledge", query=query), "Done.")
                return (await agent.run("Look.", model=model)).messages[2].parts[0].content

            yield search

    return searching
