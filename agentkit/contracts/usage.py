"""What model calls used."""

from __future__ import annotations

from collections.abc import Mapping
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
