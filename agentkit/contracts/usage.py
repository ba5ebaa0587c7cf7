"""This module defines the count of what model calls used."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

COUNTS = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "cache_write_tokens",
    "requests",
)
_WHEN_SET = ("units", "tier", "estimated")
_STORED = (*COUNTS, *_WHEN_SET)
_stored_of = operator.attrgetter(*_STORED)


@dataclass(frozen=True, slots=True)
class Usage:
    """Usage is token counts and cost, in total and `by_model`, failed attempts included.

    `cached_tokens` (read from a prompt cache) and `cache_write_tokens` are part of `input_tokens`, and
    `reasoning_tokens` of `output_tokens`. `cost` is in US dollars, or None where a price is unknown.

    `units` are the finer counts that a price depends on, under the names of genai-prices, such as
    `web_searches` or `output_image_tokens`; those of a model behind a hosted tool begin with `MODEL/`. `tier`
    is the tier of service of one call, unless it is the usual one. `estimated` says that a reply broke off
    before its counts came, so that they were worked out from its length.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0
    cost: float | None = None
    by_model: Mapping[str, Usage] = field(default_factory=dict)
    cache_write_tokens: int = field(default=0, kw_only=True)
    units: Mapping[str, int] = field(default_factory=dict, kw_only=True, compare=False, repr=False)
    tier: str | None = field(default=None, kw_only=True, compare=False, repr=False)
    estimated: bool = field(default=False, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the usage as JSON data."""
        data = {name: getattr(self, name) for name in (*COUNTS, "cost")}
        data |= {name: value for name in _WHEN_SET if (value := getattr(self, name))}
        return data | {"by_model": {name: usage.to_dict() for name, usage in self.by_model.items()}}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Usage:
        """The reverse of `to_dict()`."""
        by_model = {name: cls.from_dict(usage) for name, usage in data.get("by_model", {}).items()}
        given = {name: data.get(name, 0) for name in COUNTS} | {
            name: data[name] for name in _WHEN_SET if name in data
        }
        return cls(**given, cost=data.get("cost"), by_model=by_model)


def stored_usage(usage: Usage) -> dict[str, Any]:
    """Return a usage as it is stored: `to_dict()`, with only the counts that are not zero and a cost that is known."""
    data = {name: value for name, value in zip(_STORED, _stored_of(usage), strict=True) if value}
    if (cost := usage.cost) is not None:
        data["cost"] = cost
    if usage.by_model:
        data["by_model"] = {name: each.to_dict() for name, each in usage.by_model.items()}
    return data


def lazy_cost(cost: Callable[[], float | None]) -> Any:
    """Return a value for `Usage.cost` that is worked out when it is first read.

    Loading the price table takes longer than starting an agent, and most runs are never asked what they cost.
    """
    return cost


def _read_cost(usage: Usage) -> Any:
    if callable(cost := _cost_slot.__get__(usage)):
        _cost_slot.__set__(usage, cost := cost())
    return cost


_cost_slot = vars(Usage)["cost"]
Usage.cost = property(_read_cost, _cost_slot.__set__)  # type: ignore[assignment, misc]
