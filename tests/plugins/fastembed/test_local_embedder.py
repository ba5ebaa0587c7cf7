import contextlib

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import EmbedderSuite
from tests.plugins.embedders.wire import embedder_of
from tests.support.real import missing

MINILM = "fastembed:Xenova/all-MiniLM-L6-v2"


@contextlib.asynccontextmanager
async def minilm():
    try:
        async with embedder_of(MINILM.lower()) as embedder:
            yield embedder
    except AgentError as error:
        if error.detail != "download_interrupted":
            raise
        missing(MINILM)


async def test_it_has_no_chat_models():
    with pytest.raises(AgentError, match="only embedders") as caught:
        await AgentBuilder("a").with_model(MINILM).build()
    assert caught.value.kind == "unsupported"


async def test_an_unknown_model_is_refused():
    with pytest.raises(AgentError) as caught:
        async with embedder_of("fastembed:../nothing"):
            pass
    assert caught.value.detail == "model_not_found"


@pytest.mark.real
async def test_texts_of_like_meaning_are_near_whatever_their_batch():
    async with minilm() as embedder:
        cat, kitten, tax, *odd = await embedder.embed(
            ["a cat", "kitten", "tax law", "", "\ud800", "x " * 10**5]
        )
        assert await embedder.embed(["a cat"]) == [cat]
    assert embedder.name == MINILM
    assert [len(vector) for vector in odd] == [384] * 3
    near, far = (sum(a * b for a, b in zip(cat, other, strict=True)) for other in (kitten, tax))
    assert near > 0.5 > far
    with pytest.raises(AgentError, match="closed"):
        await embedder.embed(["late"])


@pytest.mark.real
class TestConformance(EmbedderSuite):
    @pytest.fixture
    async def config(self):
        async with minilm():
            return {"use": "fastembed", "model": MINILM.partition(":")[2]}
