"""A `Budget` is what a run has used, and what it has left."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from agentkit.contracts.errors import AgentError
from agentkit.contracts.settings import Limits
from agentkit.contracts.usage import Usage, lazy_cost
from agentkit.run.prices import Pricer

UNLIMITED = Limits.model_construct()
"""With no limit on tokens or cost."""

_Call = tuple[Usage, Pricer | None]


def over_limit(name: str, limit: float, phase: str, what: str = "the run has reached") -> AgentError:
    shown = f"{limit:g}" if isinstance(limit, float) else limit
    hint = f"To allow more, raise limits.{name}."
    return AgentError(
        "limit", f"{what} its limit {name}={shown}", detail=name, operation="run", phase=phase, hint=hint
    )


class Budget:
    """The use of a run or a team, against its limits. Tokens and cost also count against the `parent`.

    Each check comes before the effect that it guards.
    """

    def __init__(self, limits: Limits, parent: Budget | None = None) -> None:
        self.limits, self.parent = limits, parent
        self._turns = self._tool_calls = self._tokens = self._reserved = 0
        self.commanded = False
        """Whether `UpdateBudget` gave it its limit on tokens."""
        self._released: asyncio.Event | None = None
        self._cost = 0.0
        self._reserved_costs: list[float] = []
        self.spent: dict[str, list[_Call]] = {}
        self._carried: list[_Call] = []
        self.on_unstored: Callable[[], None] | None = None
        """A function that is called after spending that the run's own replies do not tell, such as a delegate's."""

    @property
    def usage(self) -> Usage:
        by_model = {model: _total(list(calls), {}) for model, calls in self.spent.items()}
        return _total([call for calls in self.spent.values() for call in calls], by_model)

    def add(self, model: str, usage: Usage, price: Pricer | None = None) -> None:
        for each in self._chain():
            each._tokens += usage.input_tokens + usage.output_tokens
            each.spent.setdefault(model, []).append((usage, price))
            if each.limits.cost is not None:
                each._cost += _cost([(usage, price)]) or 0
        for each in self.parent._chain() if self.parent else ():
            if each.on_unstored:
                each.on_unstored()

    def spent_aside(self) -> None:
        """Have what was added for no turn stored now, if it counts against a limit, so that no crash forgets it."""
        limited = any((each.limits.tokens, each.limits.cost) != (None, None) for each in self._chain())
        if limited and self.on_unstored:
            self.on_unstored()

    def carry_over(
        self, spent: Sequence[Usage], dropped: Sequence[Usage], tool_calls: int, price: Pricer | None
    ) -> None:
        """Count what the run that this one resumes has used: against the limits, but not in `usage`.

        An answer that was `dropped` is asked for again, so it gives back its turn, and nothing else.
        """
        self._turns += len(spent)
        self._tool_calls += tool_calls
        self._carried = [(usage, price) for usage in (*spent, *dropped)]
        self.carry_totals(self._tokens, self._cost, 0)
        del self._carried[len(spent) :]

    def carry_totals(self, tokens: int, cost: float, replies: int) -> None:
        """Count totals that take in the first so many `replies` that were carried over, and the replies after."""
        later = self._carried[replies:]
        self.count_at_least(tokens + sum(usage.input_tokens + usage.output_tokens for usage, _ in later))
        if self.limits.cost is not None:
            self._cost = max(self._cost, cost + (_cost(later) or 0))

    def count_at_least(self, tokens: int) -> None:
        self._tokens = max(self._tokens, tokens)

    @property
    def has_turn(self) -> bool:
        return self._turns < self.limits.turns

    def take_turn(self) -> None:
        if not self.has_turn:
            raise over_limit("turns", self.limits.turns, "request")
        self._turns += 1

    def take_tool_calls(self, count: int) -> None:
        if self.limits.tool_calls is not None and self._tool_calls + count > self.limits.tool_calls:
            raise over_limit(
                "tool_calls", self.limits.tool_calls, "tool", "these calls would take the run past"
            )
        self._tool_calls += count

    def check_cost(self) -> None:
        if self.parent:
            self.parent.check_cost()
        if self.limits.cost is not None and self._cost >= self.limits.cost:
            raise over_limit("cost", self.limits.cost, "request")

    @property
    def tokens(self) -> int:
        """Those that count against the limit."""
        return self._tokens

    @property
    def cost(self) -> float:
        """That which counts against the limit. With no limit, nothing is priced."""
        return self._cost

    @property
    def root(self) -> Budget:
        """The outermost budget that this one counts against."""
        return self.parent.root if self.parent else self

    @property
    def is_spending(self) -> bool:
        """Whether a call that has set something aside is under way."""
        return self._reserved > 0 or bool(self._reserved_costs)

    def update(self, totals: Mapping[str, int]) -> None:
        self.limits = self.limits.model_copy(update=totals)
        self.commanded |= "tokens" in totals

    def tokens_left(self) -> int | None:
        """None if there is no limit. Raises `limit` if the budget is spent."""
        above = self.parent.tokens_left() if self.parent else None
        if self.limits.tokens is None:
            return above
        if self._tokens >= self.limits.tokens:
            raise over_limit("tokens", self.limits.tokens, "request")
        return min(self.limits.tokens - self._tokens, above or self.limits.tokens)

    @property
    def limits_cost(self) -> bool:
        return any(each.limits.cost is not None for each in self._chain())

    def crowding(self, most: int) -> asyncio.Event | None:
        """An event for when a call under way ends, if those may use up the cost, or hold tokens that `most` needs."""
        wanted = min(most, self.tokens_left() or 0)
        for each in self._chain():
            tokens, cost, held = each.limits.tokens, each.limits.cost, each._reserved_costs
            if (tokens is not None and each._tokens + each._reserved + wanted > tokens) or (
                cost is not None and held and each._cost + sum(held) >= cost
            ):
                each._released = each._released or asyncio.Event()
                return each._released
        return None

    def reserve(self, most: int, cost: float) -> int:
        """Set aside what a reply may use and cost, and return the tokens."""
        wanted = min(most, self.tokens_left() or 0)
        for each in self._chain():
            each._reserved += wanted
            each._reserved_costs += [cost] if cost else []
        return wanted

    def release(self, tokens: int, cost: float) -> None:
        for each in self._chain():
            each._reserved -= tokens
            if cost:
                each._reserved_costs.remove(cost)
            if each._released:
                each._released.set()
                each._released = None

    def _chain(self) -> Iterator[Budget]:
        yield self
        if self.parent:
            yield from self.parent._chain()


def with_price(usage: Usage, price: Pricer) -> Usage:
    """Return the usage of one call with its cost, which is worked out if it is read."""
    return replace(usage, cost=lazy_cost(functools.partial(_cost, [(usage, price)])))


def _total(calls: list[_Call], by_model: dict[str, Usage]) -> Usage:
    read = written = cached = reasoning = requests = cache_written = 0
    units: dict[str, int] = {}
    estimated = False
    for usage, _ in calls:
        read += usage.input_tokens
        written += usage.output_tokens
        cached += usage.cached_tokens
        reasoning += usage.reasoning_tokens
        requests += usage.requests
        cache_written += usage.cache_write_tokens
        estimated = estimated or usage.estimated
        for name, count in usage.units.items():
            units[name] = units.get(name, 0) + count
    cost = lazy_cost(functools.partial(_cost, calls))
    return Usage(
        read,
        written,
        cached,
        reasoning,
        requests,
        cost,
        by_model,
        cache_write_tokens=cache_written,
        units=units,
        estimated=estimated,
    )


def _cost(calls: list[_Call]) -> float | None:
    """Unknown if any tokens have no price. An attempt that failed before it used one does not count."""
    costs = []
    for usage, price in calls:
        cost = usage.cost
        if cost is None and (usage.input_tokens or usage.output_tokens):
            cost = price(usage) if price else None
            if cost is None:
                return None
        if cost is not None:
            costs.append(cost)
    return sum(costs) if costs else None
