"""A `Pricer` says what a call cost. Prices are the user's own, or those of genai-prices."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agentkit.contracts.settings import Price
from agentkit.contracts.usage import Usage

Pricer = Callable[[Usage], float | None]


def pricer(name: str, vendor: str | None, prices: Mapping[str, Price]) -> Pricer:
    """`name` is `"provider:model"`, or an object's own name."""
    provider, colon, model = name.partition(":")
    if own := prices.get(name) or prices.get(model):
        return functools.partial(_by_own_price, own)
    vendor = vendor or (provider if colon else None)
    # Some prices go by the hour, and a cost may be read long after its call.
    return functools.partial(by_table, vendor, model if colon else name, datetime.now(UTC))


def table_is_loaded() -> bool:
    """The first price from the table takes some tenths of a second."""
    return bool(_table.cache_info().currsize)


@functools.cache
def _table() -> Any:
    import genai_prices

    genai_prices.calc_price(genai_prices.Usage(), "gpt-4o")  # It reads its data at the first call.
    return genai_prices


def window_in_table(name: str, vendor: str | None) -> int | None:
    """The context window that the price table gives a model, if any."""
    provider, colon, model = name.partition(":")
    vendor, model = vendor or (provider if colon else None), model if colon else name
    window: int | None = getattr(_row(vendor, model.removeprefix("models/")), "context_window", None)
    return window


@functools.lru_cache(maxsize=256)
def _row(vendor: str | None, model: str) -> Any:
    """The table's entry for a model, or None. It would search all its patterns again for each unknown one."""
    try:
        return _table().calc_price(_table().Usage(), model, provider_id=vendor).model
    except (LookupError, ValueError):
        return None


@functools.lru_cache(maxsize=256)
def _fees(vendor: str | None, model: str) -> Mapping[str, float]:
    """The dollars for each unit that the table lacks."""
    import tomllib

    from agentkit.authoring.families import family_of

    rows = tomllib.loads(Path(__file__).with_name("fees.toml").read_text("utf-8"))["fee"]
    facts = {"vendor": vendor, "maker": family_of(model).maker}
    return {row["unit"]: row["dollars"] for row in rows if row.get("when", {}).items() <= facts.items()}


def _by_own_price(price: Price, usage: Usage) -> float:
    read, written = (price.input if each is None else each for each in (price.cached, price.cache_write))
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cached = usage.cached_tokens * read + usage.cache_write_tokens * written
    return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


def by_table(vendor: str | None, model: str, at: datetime, usage: Usage) -> float | None:
    counts = {
        "input_tokens": max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    fees = _fees(vendor, model) if usage.units else {}
    units: dict[str, dict[str, int]] = {"": {}}
    for name, count in usage.units.items():
        owner, _, unit = name.rpartition("/")
        if unit not in fees:
            units.setdefault(owner, {})[unit] = count
    model = model.removeprefix("models/")  # Google takes a name in both forms.
    own = units.pop("")
    # Finer counts that do not add up are no reason to lose the price of the totals.
    cost = _look_up(vendor, model, at, usage.tier, own | counts) if own else None
    cost = cost or _look_up(vendor, model, at, usage.tier, counts)
    others = [_look_up(vendor, owner, at, None, each) for owner, each in units.items()]
    if cost is None or None in others:
        return None
    return (
        cost + sum(filter(None, others)) + sum(fee * usage.units.get(unit, 0) for unit, fee in fees.items())
    )


def _look_up(
    vendor: str | None, model: str, at: datetime, tier: str | None, counts: Mapping[str, int]
) -> float | None:
    if _row(vendor, model) is None:
        return None
    table, context = _table(), {"service_tier": tier, "speed": tier} if tier else None
    with contextlib.suppress(LookupError, ValueError):
        found = table.calc_price(
            table.Usage(**counts),
            model,
            provider_id=vendor,
            genai_request_timestamp=at,
            price_context=context,
        )
        if found.total_price or model.endswith(":free"):  # The table lists some models with no price at all.
            return float(found.total_price)
    return None
