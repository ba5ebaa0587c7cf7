import asyncio
import collections

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.audit import read_journal, verify
from agentkit_temporal import connect
from tests.support.postgres import running_postgres
from tests.support.temporal import until

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("temporal")]

RUNS = 200


def rage(fleet, database):
    def progress(share):
        until(lambda: len(fleet.lines()) >= 2 * RUNS * share, 150)

    progress(0.1)
    fleet.workers[0].kill()
    fleet.start("--concurrency", 10, wait=False)
    progress(0.35)
    database.crash()
    database.start()
    progress(0.6)
    fleet.workers[1].kill()
    fleet.start("--concurrency", 10, wait=False)


@pytest.mark.timeout(300)
async def test_every_run_ends_and_nothing_happens_twice_while_workers_and_the_database_die(fleet):
    with running_postgres() as database:
        providers = {"script": {"api_key": "${SHOP_KEY}", "delay": 0.3}}
        fleet.write(store={"use": "postgres", "url": database.url}, providers=providers)
        for worker in [fleet.start("--concurrency", 10, wait=False) for _ in range(3)]:
            fleet.ready(worker)
        async with connect(fleet.file, fleet.address) as client:

            async def order(number):
                return await (await client.submit(f"do charge {number}a, charge {number}b")).result()

            _, *results = await asyncio.gather(
                asyncio.to_thread(rage, fleet, database), *map(order, range(RUNS))
            )

        effects = collections.Counter(fleet.lines())
        assert set(effects.values()) == {1}
        for number, result in enumerate(results):
            outcomes = [message.text for message in result.messages if message.role == "tool"]
            for name, outcome in zip((f"{number}a", f"{number}b"), outcomes, strict=True):
                assert "outcome unknown" in outcome or (
                    outcome == f"receipt-{name}" and effects[f"charge {name}"]
                )

        key = next(result.audit.public_key for result in results if result.audit)
        verdicts, attempts = collections.Counter(), set()
        async with AgentBuilder.from_file(fleet.file).store_only().build() as agent:
            store = await agent.conversations.store()
            for name in await store.keys("journal/", limit=1000):
                run_id = name.removeprefix("journal/")
                try:
                    records = verify(await read_journal(store, run_id), public_key=key, run_id=run_id)
                    verdicts[records[-1]["data"]["reason"]] += 1
                    attempts.add(records[0]["data"]["attempt"])
                except AgentError as error:
                    assert error.detail == "unfinished"
                    verdicts["unfinished"] += 1
        print(verdicts, attempts, len(effects))
        assert verdicts["unfinished"] and max(attempts) > 1
        assert sum(bool(result.audit) for result in results) <= verdicts["completed"] <= RUNS
