"""What model calls used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "requests")


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts and cost, in total and `by_model`, failed attempts included.

    `cached_tokens` are part of `input_tokens`, and `reasoning_tokens` of `output_tokens`. `cost` is in US
    dollars, or None where a price is unknown.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0
    cost: float | None = None
    by_model: Mapping[str, Usage] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the usage as JSON data."""
        data = {name: getattr(self, name) for name in (*_COUNTS, "cost")}
        return data | {"by_model": {name: usage.to_dict() for name, usage in self.by_model.items()}}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Usage:
        """The reverse of `to_dict()`."""
        by_model = {name: cls.from_dict(usage) for name, usage in data.get("by_model", {}).items()}
        return cls(**{name: data.get(name, 0) for name in _COUNTS}, cost=data.get("cost"), by_model=by_model)


def total(spent: Mapping[str, Sequence[Usage]]) -> Usage:
    """Add up the calls of each model."""
    by_model = {model: _add(calls, {}) for model, calls in spent.items()}
    return _add(list(by_model.values()), by_model)


def _add(usages: Sequence[Usage], by_model: Mapping[str, Usage]) -> Usage:
    costs = [usage.cost for usage in usages if usage.cost is not None]
    counts = {name: sum([getattr(usage, name) for usage in usages]) for name in _COUNTS}
    return Usage(
        **counts, cost=sum(costs) if costs and len(costs) == len(usages) else None, by_model=by_model
    )
