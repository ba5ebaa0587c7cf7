import pytest

from agentkit import AgentError
from tests.plugins.embedders.wire import EmbeddingServer, embedder_of

every = pytest.mark.parametrize("plugin", ["openai", "mistral", "gemini", "ollama"])


@pytest.fixture
async def server():
    async with EmbeddingServer(lambda text: [len(text), 0.5]).serving() as server:
        yield server


def remote(plugin, server, model="m"):
    return embedder_of(f"{plugin}:{model}", base_url=server.url, api_key="key-0123456789")


@every
async def test_many_texts_go_in_batches_and_come_back_in_order(plugin, server):
    async with remote(plugin, server) as embedder:
        assert await embedder.embed([]) == []
        assert await embedder.embed(["x" * n for n in range(1, 251)]) == [[n, 0.5] for n in range(1, 251)]
    assert max(map(len, server.batches)) == (100 if plugin == "gemini" else 32)


async def test_long_texts_make_smaller_batches_and_odd_ones_are_sendable(server):
    async with remote("mistral", server) as embedder:
        await embedder.embed(["x" * 9000, "y" * 9000, "", "\ud800"])
        with pytest.raises(AgentError, match="list of texts"):
            await embedder.embed("one text")
    assert server.batches == [["x" * 9000], ["y" * 9000, " ", "?"]]


@every
@pytest.mark.parametrize("vectors", [[[1]], [[1], [1, 2]], [[], []], [["1"], [2]], [None, None], ["a", "b"]])
async def test_wrong_vectors_are_refused(plugin, server, vectors):
    server.script = [vectors]
    async with remote(plugin, server) as embedder:
        with pytest.raises(AgentError) as caught:
            await embedder.embed(["a", "b"])
    assert caught.value.detail == "malformed_response"


async def test_a_repeated_index_and_changed_dimensions_are_refused(server):
    server.script = [{"data": [{"index": 0, "embedding": [1]}] * 2}, [[1]], [[1, 2]]]
    async with remote("openai", server) as embedder:
        with pytest.raises(AgentError, match="repeats or skips"):
            await embedder.embed(["a", "b"])
        await embedder.embed(["a"])
        with pytest.raises(AgentError, match="2 dimensions after one of 1"):
            await embedder.embed(["a"])


@every
async def test_only_passing_failures_are_retried_and_not_for_ever(plugin, server):
    async with remote(plugin, server) as embedder:
        server.script = [429, 503]
        assert await embedder.embed(["a"]) == [[1, 0.5]]
        for status, tries in ((401, 1), (503, 4)):
            server.script, server.batches = [status] * 9, []
            with pytest.raises(AgentError) as caught:
                await embedder.embed(["a"])
            assert (caught.value.http_status, len(server.batches)) == (status, tries)


async def test_names_tell_models_and_services_apart(server):
    names = set()
    for plugin, model in [("openai", "a"), ("openai", "b"), ("ollama", "a"), ("ollama", "a:latest")]:
        async with remote(plugin, server, model) as embedder:
            names.add(embedder.name)
    assert names == {"openai:a@127.0.0.1", "openai:b@127.0.0.1", "ollama:a@127.0.0.1"}
