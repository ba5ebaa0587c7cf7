"""What a run has used, and whether it may use more."""

from __future__ import annotations

from dataclasses import replace

from agentkit.contracts.errors import AgentError
from agentkit.contracts.settings import Limits
from agentkit.contracts.usage import Usage, total


def over_limit(name: str, limit: float, phase: str, what: str = "the run has reached") -> AgentError:
    shown = f"{limit:g}" if isinstance(limit, float) else limit
    hint = f"To allow more, raise limits.{name}."
    return AgentError(
        "limit", f"{what} its limit {name}={shown}", detail=name, operation="run", phase=phase, hint=hint
    )


class Budget:
    """Each check comes before the effect that it guards."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._turns = self._tool_calls = self._tokens = 0
        self._cost: float | None = None
        self._spent: dict[str, list[Usage]] = {}

    @property
    def usage(self) -> Usage:
        if self._cost is None:
            return total(self._spent)
        return total({model: [*map(_free_if_empty, calls)] for model, calls in self._spent.items()})

    def add(self, model: str, usage: Usage) -> None:
        self._tokens += usage.input_tokens + usage.output_tokens
        if usage.cost is not None:
            self._cost = (self._cost or 0) + usage.cost
        self._spent.setdefault(model, []).append(usage)

    def take_turn(self) -> None:
        if self._turns >= self.limits.turns:
            raise over_limit("turns", self.limits.turns, "request")
        self._turns += 1

    def take_tool_calls(self, count: int) -> None:
        if self.limits.tool_calls is not None and self._tool_calls + count > self.limits.tool_calls:
            raise over_limit(
                "tool_calls", self.limits.tool_calls, "tool", "these calls would take the run past"
            )
        self._tool_calls += count

    def check_cost(self) -> None:
        if self.limits.cost is not None and (self._cost or 0) >= self.limits.cost:
            raise over_limit("cost", self.limits.cost, "request")

    def tokens_left(self) -> int | None:
        """None if there is no limit. Raises `limit` if the budget is spent."""
        if self.limits.tokens is None:
            return None
        if self._tokens >= self.limits.tokens:
            raise over_limit("tokens", self.limits.tokens, "request")
        return self.limits.tokens - self._tokens


def _free_if_empty(usage: Usage) -> Usage:
    """An attempt that failed before it used a token must not make the run's cost unknown."""
    if usage.cost is None and not usage.input_tokens and not usage.output_tokens:
        return replace(usage, cost=0.0)
    return usage
