"""Random trees of calls, ended at random moments."""

import asyncio
import collections
import random

import pytest

from agentkit import AgentError, Cancel
from tests.support.stores import RiggedStore
from tests.teams.crew import call, crew, member, task_for

NAMES = "abcde"


class Forest:
    """Time passes in turns of the event loop. A member calls only those after it, so that every tree ends."""

    def __init__(self, seed):
        self.random, self.live, self.team = random.Random(seed), 0, None
        self.journals, self.store = RiggedStore(), RiggedStore()
        self.journals.rig["append"] = self.store.rig["append"] = self.slowly

    async def dawdle(self, most):
        for _ in range(self.random.randrange(most)):
            await asyncio.sleep(0)

    async def slowly(self, append, *args, **kwargs):
        await self.dawdle(4)
        await append(*args, **kwargs)

    def pattern(self, names):
        pairs = [(name, "Go.") for name in self.random.choices(names, k=2)]
        ids = {"conversation": self.random.choice([None, f"c{self.random.random()}"])}
        return self.random.choice(
            [
                lambda: self.team.ask(*pairs[0], **ids),
                lambda: self.team.parallel(pairs, **ids),
                lambda: self.team.race(pairs, **ids),
                lambda: self.team.chain([name for name, _ in pairs], "Go.", **ids),
                lambda: self.watch(pairs[0][0], **ids),
            ]
        )()

    async def watch(self, name, **ids):
        async with self.team.start(name, "Go.", **ids) as run:
            async for _ in run:
                if self.random.random() < 0.02:
                    await run.intervene(Cancel())

    def member(self, name):
        below = NAMES[NAMES.index(name) + 1 :]

        async def consult() -> None:
            await self.pattern(below)

        async def reply(request):
            self.live += 1
            try:
                await self.dawdle(12)
            finally:
                self.live -= 1
            if request.messages[-1].role == "tool" or not below:
                return OSError() if self.random.random() < 0.1 else "Done."
            calls = [*map(task_for, below), call("consult"), call(f"handoff_to_{below[-1]}")]
            return self.random.choices(calls, k=self.random.randint(1, 3))

        return member(name, reply, tools=[consult])

    async def check(self):
        types = collections.defaultdict(list)
        for record in await self.journals.entries():
            types[record["run_id"]].append(record["type"])
        assert self.live == 0
        assert len(types) == len(self.team.audits.entries) + self.team.audits.omitted
        for kinds in types.values():
            assert kinds[0] == "started" and kinds.index("terminated") == len(kinds) - 1
            assert kinds.count("model_requested") == kinds.count("model_finished")


@pytest.mark.parametrize("seed", range(60))
async def test_no_model_call_is_left_live_and_every_journal_is_terminated(seed):
    forest, before = Forest(seed), asyncio.all_tasks()
    builder = crew(*map(forest.member, NAMES), delegate=True, handoff=True)
    builder.with_audit(store=forest.journals).with_store(forest.store)
    async with (builder.with_bus() if seed % 2 else builder).build() as forest.team:
        for close in (False, False, False, True):
            task = asyncio.create_task(forest.pattern(NAMES[:2]))
            await forest.dawdle(forest.random.choice([10, 100, 500]))
            await forest.team.aclose() if close else task.cancel()
            (ended,) = await asyncio.gather(task, return_exceptions=True)
            assert isinstance(ended, AgentError | asyncio.CancelledError) or not isinstance(
                ended, BaseException
            )
            await forest.check()
    assert asyncio.all_tasks() == before
    assert not any(entry.get("letters") for entry in await forest.store.entries())
