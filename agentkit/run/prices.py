"""What a model call costs: by the user's own prices, or else by the table in genai-prices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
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
    return functools.partial(_by_table, vendor, model if colon else name, datetime.now(UTC))


def table_is_loaded() -> bool:
    """The first price from the table takes some tenths of a second."""
    return bool(_table.cache_info().currsize)


@functools.cache
def _table() -> Any:
    import genai_prices

    genai_prices.calc_price(genai_prices.Usage(), "gpt-4o")  # It reads its data at the first call.
    return genai_prices


def _by_own_price(price: Price, usage: Usage) -> float:
    read, written = (price.input if each is None else each for each in (price.cached, price.cache_write))
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    cached = usage.cached_tokens * read + usage.cache_write_tokens * written
    return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


def _by_table(vendor: str | None, model: str, at: datetime, usage: Usage) -> float | None:
    genai_prices = _table()
    model = model.removeprefix("models/")  # Google takes a name in both forms.
    counts = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        found = genai_prices.calc_price(counts, model, provider_id=vendor, genai_request_timestamp=at)
    except (LookupError, ValueError):
        return None
    # The table lists some models with no price at all.
    return float(found.total_price) if found.total_price or model.endswith(":free") else None
