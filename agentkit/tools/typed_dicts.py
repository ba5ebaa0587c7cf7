"""Before Python 3.12, pydantic refuses `typing.TypedDict`. This gives it the same types from typing_extensions."""

from __future__ import annotations

import functools
import operator
import sys
import types
import typing
from typing import Any

import typing_extensions


def acceptable(annotation: Any, within: tuple[Any, ...] = ()) -> Any:
    """Return `annotation`, with each `typing.TypedDict` in it replaced where that is needed."""
    if sys.version_info >= (3, 12) or annotation in within:
        return annotation
    if typing.is_typeddict(annotation) and type(annotation).__module__ == "typing":
        fields = {}
        for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
            fields[name] = acceptable(hint, (*within, annotation))
            if typing.get_origin(hint) not in (typing.Required, typing.NotRequired):
                needed: Any = typing.Required if name in annotation.__required_keys__ else typing.NotRequired
                fields[name] = needed[fields[name]]
        make: Any = typing_extensions.TypedDict
        copy = make(annotation.__name__, fields)
        copy.__doc__ = annotation.__doc__
        return copy
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    changed = tuple(acceptable(each, within) for each in arguments)
    if all(map(operator.is_, changed, arguments)):
        return annotation
    if origin is types.UnionType:
        return functools.reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]
