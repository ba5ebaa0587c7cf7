"""Throughput from one to four workers with a slow model, and how long a dead worker's run waits.

. .ci/tools && python -m tests.benchmarks.workers
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from agentkit_temporal import connect
from tests.support.postgres import running_postgres
from tests.support.temporal import Fleet, running_temporal, until

SLOTS, WAVES, DELAY = 5, 4, 1.0


async def measure(fleet):
    async with connect(fleet.file, fleet.address) as client:

        async def one(number):
            await (await client.submit(f"do charge {number}")).result()

        for workers in range(1, 5):
            fleet.start("--concurrency", SLOTS)
            runs, began = SLOTS * WAVES * workers, time.monotonic()
            await asyncio.gather(*map(one, range(runs)))
            rate = runs / (time.monotonic() - began)
            print(f"{workers} workers: {rate:.1f} runs/s, of an ideal {workers * SLOTS / (2 * DELAY):.1f}")

        await client.submit("do hold a")
        until(lambda: fleet.lines("held"))
        for worker in fleet.workers:
            worker.kill()
        began = time.monotonic()
        fleet.start()
        until(lambda: len(fleet.lines("held")) == 2)
        print(f"takeover after SIGKILL: {time.monotonic() - began:.1f} s")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        running_postgres() as database,
        running_temporal() as address,
    ):
        os.environ["AGENTKIT_DATA"] = folder
        with Fleet(Path(folder), address) as fleet:
            providers = {"script": {"api_key": "${SHOP_KEY}", "delay": DELAY}}
            fleet.write(store={"use": "postgres", "url": database.url}, providers=providers)
            asyncio.run(measure(fleet))


if __name__ == "__main__":
    main()
