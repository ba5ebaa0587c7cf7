"""Components that record how they are opened and closed, and misbehave on request."""

import asyncio
import contextlib
from collections import defaultdict
from types import SimpleNamespace

import pytest

import agentkit
from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel

KINDS = ("provider", "store", "memory", "middleware", "toolset", "runtime")


async def forever(*_):
    await asyncio.Event().wait()


def raising(error):
    async def step(*_):
        raise error

    return step


def ignoring_cancellation(until):
    async def step(*_):
        while not until.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await until.wait()

    return step


async def failure(awaitable):
    with pytest.raises(AgentError) as caught:
        await awaitable
    return caught.value


async def spin():
    """Let all that is ready run as far as it can."""
    for _ in range(50):
        await asyncio.sleep(0)


class Part:
    """Fits every kind of component. `steps` are awaited at `open`, `model`, `tools` and `close`."""

    capabilities = frozenset()
    append = read = truncate = keys = put = get = delete = list = search = erase = start = forever

    def __init__(self, scene, name, steps):
        self.scene, self.name, self.steps = scene, name, steps

    async def step(self, step):
        self.scene.note(f"{step} {self.name}")
        if step in self.steps:
            await self.steps[step]()
        self.scene.note(f"{step} {self.name} done")

    async def model(self, name):
        await self.step("model")
        return ScriptedModel("Hello.", name=name, repeat=True)

    async def tools(self, run):
        await self.step("tools")
        return []

    async def complete(self, request, emit):
        return await ScriptedModel("Hello.").complete(request, emit)

    async def around_run(self, run, proceed):
        return await proceed()


class Closable(Part):
    async def aclose(self):
        await self.step("close")


class Managed(Closable):
    async def __aenter__(self):
        await self.step("open")
        return self

    async def __aexit__(self, *exc_info):
        await self.step("close")


def plugin_of(kind, generator):
    """A plugin whose hook is this async generator function."""
    hook = agentkit.hookimpl(contextlib.asynccontextmanager(generator))
    return type("Plugin", (SimpleNamespace,), {f"agentkit_open_{kind}": staticmethod(hook)})()


class Scene:
    """A builder, and one log of all that happens to its components."""

    def __init__(self):
        self.log = []
        self.builder = AgentBuilder().with_model(ScriptedModel("Hello.", repeat=True))
        self._events = defaultdict(asyncio.Event)
        self._tasks = asyncio.all_tasks()

    def note(self, entry):
        self.log.append(entry)
        self._events[entry].set()

    async def reached(self, entry):
        await self._events[entry].wait()

    @property
    def closes(self):
        """The names of the components whose close has begun, in order."""
        return [words[1] for words in map(str.split, self.log) if words[0] == "close" and len(words) == 2]

    @property
    def leftover_tasks(self):
        return asyncio.all_tasks() - self._tasks - {asyncio.current_task()}

    def closable(self, name, **steps):
        return Closable(self, name, steps)

    def managed(self, name, **steps):
        return Managed(self, name, steps)

    def add(self, kind, name, background=None, **steps):
        """Add a plugin. `background` runs in its task group. A provider also becomes the model's."""
        part = Part(self, name, steps)

        async def hook():
            await part.step("open")
            async with asyncio.TaskGroup() if background else contextlib.nullcontext() as group:
                task = background and group.create_task(background())
                yield part
                if task:
                    task.cancel()
                await part.step("close")

        return self.add_plugin(kind, name, hook)

    def add_plugin(self, kind, name, generator):
        getattr(self.builder.with_plugin(name, plugin_of(kind, generator)), f"with_{kind}")(name)
        if kind == "provider":
            self.builder.with_model(f"{name}:small")
        return self

    def build(self, **limits):
        return self.builder.with_limits(**limits).build()
