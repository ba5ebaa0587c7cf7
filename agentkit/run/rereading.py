"""The journal reads a tool's value before a middleware does, and must not use it up."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Awaitable, Iterator
from typing import Any

import pydantic


async def rereadable(pending: Awaitable[Any]) -> Any:
    """Return the value with a list for each iterator in it. Whatever holds none stays the same object."""
    value = await pending
    try:
        return _listed(value)
    except RecursionError:  # It holds itself, which is reported when it is turned into JSON.
        return value


def _listed(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float, type)):
        return value
    if isinstance(value, (list, tuple, deque, Iterator)):
        items = [_listed(item) for item in value]
        return items if isinstance(value, Iterator) or any(map(operator.is_not, items, value)) else value
    if isinstance(value, dict):
        fields = value
    elif isinstance(value, pydantic.BaseModel):
        fields = dict(pydantic.BaseModel.__iter__(value))
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return value
    changed = {name: new for name, old in fields.items() if (new := _listed(old)) is not old}
    if not changed:
        return value
    if isinstance(value, dict):
        return value | changed
    if isinstance(value, pydantic.BaseModel):
        return value.model_copy(update=changed)
    value = copy.copy(value)
    for name, new in changed.items():
        object.__setattr__(value, name, new)
    return value
