"""Lance: read time and disk over 10,000 appends, and search over 100,000 items.

Run: python -m tests.benchmarks.stores_lance [appends | search]
"""

import asyncio
import itertools
import random
import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy

from agentkit_lance.items import _row
from tests.plugins.lance.opening import item, open_memory, open_store


class Noise:
    """Vectors as wide as a small real model's, at no cost, so that only the table is timed."""

    name = "noise"

    async def embed(self, texts):
        return [numpy.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts]


async def median_ms(function, *args, times=15, **kwargs):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await function(*args, **kwargs)
        taken.append(time.perf_counter() - began)
    return f"{statistics.median(taken) * 1000:.1f} ms"


def disk(path):
    sizes = [file.stat().st_size for file in path.rglob("*") if file.is_file()]
    return f"{sum(sizes) / 1e6:.1f} MB in {len(sizes)} files"


async def appends(path):
    chance, began = random.Random(0), time.perf_counter()
    async with open_store(path) as store:
        for number in range(10_000):
            await store.append(f"log{number // 100}", [chance.randbytes(300)], expected=number % 100)
            if number + 1 in (100, 1000, 2500, 5000, 10_000):
                mean = (time.perf_counter() - began) / (number + 1) * 1000
                read = await median_ms(store.read, "log0")
                print(f"{number + 1} appends, {mean:.1f} ms each: read {read}, {disk(path)}", flush=True)
        print("truncate:", await median_ms(store.truncate, "log0", before=50, times=1))


async def search(path):
    chance, embedder = random.Random(0), Noise()
    words = [f"w{number}" for number in range(20_000)]
    weights = [*itertools.accumulate(1 / rank for rank in range(1, len(words) + 1))]
    async with open_memory(path, embedder) as memory:
        await memory.put(item("first", "w1"), expected=0)
        table = memory._table
        # Loaded in bulk, as 100,000 commits would only repeat the other benchmark.
        for batch in range(25):
            texts = [" ".join(chance.choices(words, cum_weights=weights, k=12)) for _ in range(4000)]
            vectors = await embedder.embed(texts)
            rows = [
                _row(item(f"{batch}.{at}", text, updated_at=at), vectors[at]) for at, text in enumerate(texts)
            ]
            await table.write(lambda rows=rows: table.lance.add(table.batch(rows)))
        print(f"100,000 items of one user: {disk(path)}")
        for mode in ("keyword", "vector", "hybrid"):
            assert len(await memory.search("n/", "w50 w700 w9000", mode=mode)) == 10
            print(f"{mode}:", await median_ms(memory.search, "n/", "w50 w700 w9000", mode=mode))
        print("get:", await median_ms(memory.get, "n/", "3.7"))
        print("list:", await median_ms(memory.list, "n/"))
        print("delete:", await median_ms(memory.delete, "n/", "3.7", times=1))


if __name__ == "__main__":
    for benchmark in (appends, search):
        if sys.argv[1:] in ([], [benchmark.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                asyncio.run(benchmark(Path(folder)))
