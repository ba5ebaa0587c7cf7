"""Someone who uses agents in a random order, and gives up on any call at any moment."""

import asyncio
import collections

from agentkit import AgentError, Cancel, InjectMessage, Pause, RespondToApproval, Resume, UpdateBudget

CONVERSATIONS = ("c1", "c2")
USER = "u"
FOREVER = 3600


class Caller:
    """Its actions overlap. It keeps every result, error and event for the checks."""

    def __init__(self, world):
        self.world, self.rng = world, world.weather.rng
        self.agents, self.tasks, self.results, self.errors, self.feeds = [], [], [], [], []
        self.conversations, self.deleted = list(CONVERSATIONS), set()
        self.seen = collections.Counter()

    async def play(self):
        actions = [self.run] * 4 + [self.steer] * 4 + [self.resume] * 4 + [self.build, self.close, self.tidy]
        await asyncio.wait([self._begin(self.build)])
        for _ in range(self.rng.randrange(3, 14)):
            task = self._begin(self.rng.choice(actions) if self.agents else self.build)
            if self.rng.random() < 0.6:
                await asyncio.wait([task], timeout=30)
            await self._dawdle()
            if self.rng.random() < 0.15:
                victim = self.rng.choice(self.tasks[-3:])
                for _ in range(self.rng.choice([1, 1, 2])):
                    self.world.weather.story.append(f"cancel {victim.get_name()}")
                    victim.cancel()
                    await self._dawdle()
        for task in self.tasks:
            if task.get_name().startswith("build"):
                await asyncio.wait([task], timeout=FOREVER)
        closes = [self._begin(self.close, agent) for agent in self.agents]
        await asyncio.wait([*closes, self.tasks[0]], timeout=FOREVER)
        # A call on the store has no deadline but its caller's.
        for task in self.tasks:
            if task.get_name().startswith(("tidy", "resume")):
                task.cancel()
        await asyncio.wait(self.tasks, timeout=FOREVER)

    def _begin(self, action, *args):
        name = f"{action.__name__} {len(self.tasks)}"
        self.world.weather.story.append(name)
        self.tasks.append(asyncio.create_task(self._attempt(name, action, *args), name=name))
        return self.tasks[-1]

    async def _attempt(self, name, action, *args):
        try:
            await action(*args)
        except AgentError as error:
            self.errors.append((action.__name__, error))
            self.seen[error.kind.value] += 1
            self.world.weather.story.append(f"{name}: {error!r}")
        except BaseException as exc:
            if not (isinstance(exc, asyncio.CancelledError) and asyncio.current_task().cancelling()):
                self.world.wrongs.append(f"{name} raised {exc!r}")
        else:
            self.seen[action.__name__] += 1

    async def _dawdle(self):
        for _ in range(self.rng.choice([0, 1, 2, 5, 13, 40])):
            await asyncio.sleep(0)
        if self.rng.random() < 0.3:
            await asyncio.sleep(self.rng.random() / 3)

    def _agent(self):
        return self.rng.choice(self.agents[-2:])

    async def build(self):
        self.agents.append(await self.world.builder().build())

    async def close(self, agent=None):
        await (agent or self._agent()).aclose()

    async def run(self):
        conversation = self.rng.choice([*CONVERSATIONS, None])
        try:
            result = await self._agent().run("Go.", conversation=conversation, user=USER)
        except AgentError as error:
            if error.conversation and error.conversation not in self.conversations:
                self.conversations.append(error.conversation)
            raise
        self.results.append((conversation, result))

    async def resume(self):
        agent, ids = self._agent(), {"conversation": self.rng.choice(self.conversations), "user": USER}
        decisions = {call.id: self._decide(call) for call in await agent.conversations.pending(**ids)}
        self.results.append((ids["conversation"], await agent.resume(decisions=decisions, **ids)))

    async def tidy(self):
        agent, conversation = self._agent(), self.rng.choice(self.conversations)
        await agent.memory(user=USER).write("Likes tea.")
        await agent.conversations.list(user=USER)
        self.deleted.add(conversation)
        await agent.conversations.delete(conversation, user=USER)

    async def steer(self):
        conversation, injected = self.rng.choice([*CONVERSATIONS, None]), []
        async with self._agent().start("Go.", conversation=conversation, user=USER) as run:
            self.feeds.append(run)
            for _ in range(self.rng.randrange(4)):
                await self._dawdle()
                text = f"note {next(self.world.numbers)}"
                message = InjectMessage(text, priority=self.rng.choice(["normal", "interrupt"]))
                command = self.rng.choice([message, message, Pause(), UpdateBudget(turns=4), Cancel()])
                if await self._intervene(run, command) and command is message:
                    injected.append(text)
            await self._intervene(run, Resume())
            if self.rng.random() < 0.1:
                return
            async for event in run:
                if event.type == "approval_requested":
                    await self._dawdle()
                    await self._intervene(run, RespondToApproval(event.call.id, self._decide(event.call)))
            self.results.append((conversation, await run.result()))
        if lost := set(injected) - self.world.heard:
            self.world.wrongs.append(f"accepted messages never reached the model: {lost}")

    async def _intervene(self, run, command):
        self.world.weather.story.append(command)
        try:
            await run.intervene(command)
        except AgentError as error:
            self.errors.append(("intervene", error))
            return False
        return True

    def _decide(self, call):
        if approve := self.rng.random() < 0.7:
            self.world.approved.add(call.id)
        return approve
