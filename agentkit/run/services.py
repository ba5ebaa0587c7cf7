"""A run's services are what its contexts offer to plugins: state, a model aside, usage and events."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agentkit.contracts.context import Question, State, StateScope
from agentkit.contracts.plain import json_copy
from agentkit.contracts.usage import Usage
from agentkit.conversations.keys import check_ids
from agentkit.run.budget import Budget
from agentkit.run.model_calls import ModelCalls
from agentkit.run.model_wrappers import counted
from agentkit.run.options import AgentParts, invalid_input
from agentkit.run.record import Record
from agentkit.run.scope import Scope


class RunServices:
    """One run's services. Its contexts reach them through a link, which the run cuts as it ends."""

    __slots__ = ("_agent", "_budget", "_model_calls", "_record", "_scope")

    def __init__(
        self, agent: AgentParts, record: Record, scope: Scope, budget: Budget, model_calls: ModelCalls
    ) -> None:
        self._agent, self._record, self._scope = agent, record, scope
        self._budget, self._model_calls = budget, model_calls

    @property
    def usage(self) -> Usage:
        return self._budget.usage

    def state(self, name: str, scope: StateScope) -> State:
        from agentkit.run.state import KeptState

        return KeptState(name, scope, self._agent, self._record)

    async def ask_model(self, prompt: Question, model: Any, output: Any) -> Any:
        from agentkit.run.asides import ask_aside

        return await ask_aside(self._model_calls, self._scope, prompt, model, output)

    def add_usage(self, usage: Usage) -> None:
        try:
            parts = [
                (str(name), replace(counted(each), requests=max(0, int(each.requests))))
                for name, each in (usage.by_model or {"elsewhere": usage}).items()
            ]
        except (AttributeError, TypeError, ValueError, OverflowError) as exc:
            raise invalid_input("add_usage: should be given a Usage of numbers", native=exc) from None
        for name, each in parts:
            self._record.feed.on_loop(self._count, name, each)

    def emit(self, name: str, data: Any) -> None:
        check_ids("run", required=("name",), name=name)
        self._record.feed.add_from_any_thread("custom", {"name": name, "data": json_copy(data, "emit")})

    def _count(self, name: str, usage: Usage) -> None:
        if not self._record.closed:
            self._budget.add(name, usage)
            self._budget.spent_aside()
            self._record.usage_added(usage)
