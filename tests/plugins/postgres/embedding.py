import zlib

from agentkit import AgentBuilder


class Letters:
    """A provider whose embedder `N` gives vectors of N numbers, and takes an automobile for a car."""

    def __init__(self, size=0):
        self.name, self.size = f"letters-{size}", size

    async def model(self, name):
        raise NotImplementedError

    async def embedder(self, name):
        return self if self.size else Letters(int(name))

    async def embed(self, texts):
        vectors = [[0.0] * self.size for _ in texts]
        for text, vector in zip(texts, vectors, strict=True):
            for word in text.replace("automobile", "car").split():
                vector[zlib.crc32(word.encode()) % self.size] += 1
        return vectors


def embedding(provider=None):
    return AgentBuilder().with_provider("fake", use=provider or Letters())
