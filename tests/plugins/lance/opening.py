"""Opening the two plugins as the host does, and looking at their files."""

from types import SimpleNamespace

import agentkit_lance
from agentkit import MemoryItem
from agentkit_lance import items


class Topics:
    """An embedder with one number for each topic."""

    def __init__(self, name="topics", topics=("cat kitten", "tea drink", "oslo city")):
        self.name, self.topics = name, topics

    async def embed(self, texts):
        return [
            [0.01 + sum(word in text.lower() for word in topic.split()) for topic in self.topics]
            for text in texts
        ]


def open_store(path=None):
    return agentkit_lance.agentkit_open_store(agentkit_lance.Settings(path=path))


def open_memory(path=None, embedder=None):
    async def find(name):
        return embedder

    settings = items.Settings(path=path, embedder=embedder and f"test:{embedder.name}")
    return items.agentkit_open_memory(settings, SimpleNamespace(embedder=find))


def item(id, content, namespace="n/", **more):
    return MemoryItem(namespace=namespace, id=id, content=content, **more)


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def on_disk(path, text):
    return any(text in data for data in files(path).values())
