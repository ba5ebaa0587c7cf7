"""A receipt is the stored form of one model call's usage.

A price from the table is looked up only when the receipt is read, since loading the table would slow every stored run.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from agentkit.contracts.settings import Limits
from agentkit.contracts.usage import Usage, stored_usage
from agentkit.run.budget import Budget
from agentkit.run.prices import by_table


def receipts(budget: Budget) -> list[dict[str, Any]]:
    found = []
    for model, calls in budget.spent.items():
        for usage, price in calls:
            receipt = stored_usage(usage) | {"model": model}
            if usage.cost is not None or not (price and (usage.input_tokens or usage.output_tokens)):
                receipt["cost"] = usage.cost
            elif isinstance(price, functools.partial) and price.func is by_table:
                vendor, name, when = price.args
                receipt["table"] = [vendor, name, when.timestamp()]
            else:
                receipt["cost"] = price(usage)
            found.append(receipt)
    return found


def total(stored: Sequence[Mapping[str, Any]]) -> Usage:
    budget = Budget(Limits())
    for receipt in stored:
        price = None
        if "table" in receipt:
            vendor, name, when = receipt["table"]
            price = functools.partial(by_table, vendor, name, datetime.fromtimestamp(when, UTC))
        budget.add(receipt.get("model", "unknown"), Usage.from_dict(receipt), price)
    return budget.usage
