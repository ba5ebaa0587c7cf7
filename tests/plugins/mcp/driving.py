"""Agents whose model calls the tool that the prompt names."""

import asyncio
import json

from agentkit import AgentBuilder, ToolCall
from agentkit.testing import ScriptedModel


def obey(request):
    last = request.messages[-1]
    if last.role == "tool":
        return "done"
    return ToolCall("", *json.loads(last.text))


def builder(**settings):
    made = AgentBuilder("test").with_model(ScriptedModel(obey, repeat=True))
    return made.with_toolset("srv", use="mcp", **settings) if settings else made


def prompt(name, **arguments):
    return json.dumps([name, arguments])


async def call(agent, name, options=None, /, **arguments):
    result = await agent.run(prompt(name, **arguments), **options or {})
    return result.messages[-2].parts[0]


async def until(condition):
    """For what another process does, which sets no event here."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
