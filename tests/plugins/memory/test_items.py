import asyncio
import re
import zlib

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import MemorySuite, ScriptedModel


class Words:
    """A provider and its embedder: a vector counts words, and knows one synonym."""

    name = "words"
    reply = None

    async def model(self, name):
        return ScriptedModel()

    async def embedder(self, name):
        return self

    async def embed(self, texts):
        await asyncio.sleep(0)
        vectors = [[0.0] * 256 for _ in texts]
        for text, vector in zip(texts, vectors, strict=True):
            for word in re.findall(r"\w+", text.replace("automobile", "car")):
                vector[zlib.crc32(word.encode()) % 256] += 1
        return vectors if self.reply is None else self.reply


class TestKeywordsOnly(MemorySuite):
    @pytest.fixture
    def config(self):
        return {"use": "memory"}

    @pytest.fixture(params=[None, "keyword"])
    def mode(self, request):
        return request.param


class TestWithAnEmbedder(MemorySuite):
    @pytest.fixture
    def config(self):
        return {"use": "memory", "embedder": "fake:words"}

    @pytest.fixture
    def builder(self):
        return AgentBuilder().with_provider("fake", use=Words())


@pytest.fixture
async def plain():
    async with AgentBuilder().with_model(ScriptedModel()).build() as agent:
        yield agent.memory(user="u")


@pytest.fixture
def words():
    return Words()


@pytest.fixture
async def embedded(words):
    builder = AgentBuilder().with_model(ScriptedModel()).with_provider("fake", use=words)
    async with builder.with_memory("memory", embedder="fake:words").build() as agent:
        yield agent.memory(user="u")


async def found(memory, query, **options):
    return [item.content for item in await memory.search(query, **options)]


@pytest.mark.parametrize(
    ("query", "match", "other"),
    [
        ("cafe", "Likes the CAFÉ", "Likes caffeine"),
        ("STRASSE", "Wohnt in der Straße", "Wohnt am Strand"),
        ("cat", "Has two cats", "Has a catalogue"),
        ("東京", "私は東京に住んでいます", "京都の東にある"),
        ("猫", "我喜欢猫和狗", "我喜欢鱼"),
        ("서울", "저는 서울에 살아요", "부산에 살아요"),
        ("กาแฟ", "ฉันชอบกาแฟมาก", "ฉันชอบชา"),
        ("किताब", "मुझे किताब पसंद है", "कुतुब"),
        ("python", "我用Python写代码", "我用Go写代码"),
        ("🍕", "Loves 🍕!", "Loves 🍣!"),
    ],
)
async def test_keywords_are_found_in_any_script(plain, query, match, other):
    await plain.write(match)
    await plain.write(other)
    assert (await found(plain, query))[0] == match


async def test_a_rare_word_outweighs_a_common_one(plain):
    await plain.write("owns a kayak")
    for n in range(80):
        await plain.write(f"likes likes thing{n}")
    assert await found(plain, "likes kayak", limit=2) == ["owns a kayak", "likes likes thing79"]


@pytest.mark.parametrize("mode", ["vector", "hybrid"])
async def test_without_an_embedder_the_error_names_the_setting(plain, mode):
    with pytest.raises(AgentError, match="embedder=") as caught:
        await plain.search("tea", mode=mode)
    assert caught.value.kind == "unsupported"


async def test_an_embedder_finds_what_keywords_miss(embedded):
    await embedded.write("drives a car")
    await embedded.write("drinks tea")
    assert await found(embedded, "automobile", mode="keyword") == []
    for mode in ("vector", "hybrid", None):
        assert await found(embedded, "automobile", mode=mode, limit=1) == ["drives a car"]


@pytest.mark.parametrize("reply", [[], [[]], [[1.0]], [[float("nan")] * 256]])
async def test_a_bad_vector_is_refused_and_changes_nothing(embedded, words, reply):
    item = await embedded.write("drinks tea")
    words.reply = reply
    with pytest.raises(AgentError) as caught:
        await embedded.update(item.id, "drinks coffee", version=1)
    assert caught.value.detail == "malformed_response"
    assert await embedded.list() == [item]
