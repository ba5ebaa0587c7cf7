"""An ended run costs no memory, without waiting for the cycle collector."""

import asyncio
import gc
import weakref

import pytest

from agentkit import AgentBuilder, Message, ModelResponse, ToolCall


class Context:
    pass


class CallsOnce:
    name = "calls-once"

    async def complete(self, request, emit):
        if request.messages[-1].role == "tool":
            return ModelResponse(Message.assistant("done"))
        return ModelResponse(Message("assistant", [ToolCall("", "ping")]))


async def ping() -> str:
    """Answer."""
    return "pong"


@pytest.mark.parametrize("options", [{}, {"conversation": "c"}])
async def test_a_finished_run_is_freed_at_once(options):
    async with await AgentBuilder("a").with_model(CallsOnce()).with_tools(ping).build() as agent:
        context, freed = Context(), asyncio.Event()
        weakref.finalize(context, freed.set)
        gc.disable()
        try:
            result = await agent.run("Go.", context=context, **options)
            del context
            await asyncio.wait_for(freed.wait(), 10)
        finally:
            gc.enable()
    assert result.output == "done"
