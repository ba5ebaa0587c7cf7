"""What the child processes do. A fork server has imported LanceDB for them."""

import asyncio
import multiprocessing
import resource
import signal

from agentkit import AgentError
from tests.plugins.lance.opening import item, open_memory, open_store

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["lancedb", "agentkit_lance.items"])


def run(name, *args):
    asyncio.run(globals()[name](*args))


def pair(end):
    return [b"%d" % end, b"%d" % (end + 1)]


async def write_for_ever(pipe, path):
    async with open_store(path) as store, open_memory(path) as memory:
        end = (await store.read("k")).end
        while True:
            await store.append("k", pair(end), expected=end)
            pipe.send(("end", end := end + 2))
            await memory.put(item(str(end), "tea"), expected=0)
            pipe.send(("item", str(end)))
            if end % 8 == 0:
                await store.truncate("k", before=end // 2)
                await memory.put(item(f"x{end}", "coffee", namespace="gone/"), expected=0)
                await memory.erase("gone/")


async def compete(pipe, path, barrier, name):
    barrier.wait()
    async with open_store(path) as store, open_memory(path) as memory:
        for number in range(15):
            while True:
                try:
                    await store.append(
                        "k", [f"{name}.{number}".encode()], expected=(await store.read("k")).end
                    )
                    break
                except AgentError as error:
                    assert error.kind == "conflict", error.reveal()
            while True:
                old = await memory.get("n/", "count")
                version = old.version if old else 0
                try:
                    await memory.put(item("count", "tea", version=version + 1), expected=version)
                    break
                except AgentError as error:
                    assert error.kind == "conflict", error.reveal()
            assert len(await memory.search("n/", "tea")) == 1
            if number % 5 == 0:
                await store.append(name, [b"x"], expected=number // 5)
                await store.truncate(name, before=99)


async def fill(pipe, path, big):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    async with open_store(path) as store, open_memory(path) as memory:
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(big) // 4, hard))
        for call in (
            store.append("k", [big.encode()], expected=1),
            memory.put(item("a", big, version=2), expected=1),
        ):
            try:
                await call
                pipe.send(None)
            except AgentError as error:
                pipe.send(error.detail)
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        await store.append("k", [b"after"], expected=1)
