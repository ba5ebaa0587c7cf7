"""What the tests of runs share."""

import asyncio

import pytest

from agentkit import AgentBuilder, AgentError, Delta, Message, ModelResponse, Usage
from agentkit.testing import ScriptedModel

call = ScriptedModel.call


def build(model, *tools, **limits):
    return AgentBuilder("clerk").with_model(model).with_tools(*tools).with_limits(**limits).build()


def over_wire(server, *tools, **limits):
    builder = AgentBuilder("clerk").with_provider("openai", base_url=server.url, api_key="test-key-123")
    return builder.with_model("openai:test").with_tools(*tools).with_limits(**limits).build()


def reply(*parts, finish="stop", **usage):
    return ModelResponse(Message("assistant", parts), finish=finish, usage=Usage(**usage))


async def failure(awaitable):
    with pytest.raises(AgentError) as caught:
        await awaitable
    return caught.value


def said(messages):
    return [(message.role, message.text) for message in messages]


async def settle():
    """Let every task that can take a step take it."""
    for _ in range(50):
        await asyncio.sleep(0)


async def ping() -> str:
    """Answer at once."""
    return "pong"


class Breaking:
    name = "breaking"

    async def complete(self, request, emit):
        emit(Delta("Half"))
        raise AgentError("integration", detail="transport_failure")


class Gate:
    """Holds whoever passes until it is opened. `hold` serves as a tool, and `reply` as a scripted reply."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()
        self.active = 0

    async def hold(self) -> str:
        self.active += 1
        self.reached.set()
        try:
            await self.opened.wait()
        finally:
            await settle()  # Cleanup that takes several steps.
            self.active -= 1
        return "through"

    async def reply(self, request):
        return await self.hold()
