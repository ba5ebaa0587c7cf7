"""The built-in loop: the model and the tools take turns until the model answers."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from agentkit.contracts.commands import Command
from agentkit.contracts.runtimes import RunSpec


class LoopSession:
    """One run of the loop."""

    capabilities = frozenset({"cancel"})

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec

    async def result(self) -> Any:
        spec = self._spec
        while True:
            reply = (await spec.call_model()).message
            if reply.tool_calls:
                await spec.call_tools(reply.tool_calls)
            elif await spec.accept(reply.text):
                return reply.text

    async def intervene(self, command: Command) -> None:
        """`Cancel` needs nothing here: the run ends its session."""


class Loop:
    """The runtime of an agent that names no other."""

    capabilities = LoopSession.capabilities

    def start(self, spec: RunSpec) -> AbstractAsyncContextManager[LoopSession]:
        return nullcontext(LoopSession(spec))
