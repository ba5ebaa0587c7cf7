"""Checking JSON data against a JSON Schema that came from outside."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from agentkit.contracts.errors import AgentError

_MOST_ERRORS = 10
_LONGEST_ERROR = 300


def compile_schema(schema: Mapping[str, Any]) -> Callable[[Any], str]:
    """Return a function that says, for a model to correct, what is wrong with a value; "" if nothing is."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(dict(schema), retriever=_refuse, validate_formats=False)
    except Exception as exc:
        hint = "Correct it. A reference to another document is never fetched."
        raise AgentError(
            "invalid_config", "the JSON Schema is not valid", hint=hint, native=str(exc)
        ) from None

    def faults(value: Any) -> str:
        try:
            errors = list(itertools.islice(validator.iter_errors(value), _MOST_ERRORS))
        except ValueError:
            return "it holds text that is not valid Unicode, or is nested too deeply"
        return "; ".join(
            f"{'.'.join(map(str, each.instance_path)) or 'value'}: {each.message[-_LONGEST_ERROR:]}"
            for each in errors
        )

    return faults


def _refuse(uri: str) -> NoReturn:
    raise LookupError("references to other documents are not fetched")
