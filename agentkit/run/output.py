"""A typed answer: the schema that a model is given, and reading its reply as that type."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from agentkit.contracts.errors import AgentError, classify
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.tools.functions import describe_errors
from agentkit.tools.schemas import compile_schema
from agentkit.tools.signatures import Untitled
from agentkit.tools.typed_dicts import acceptable

_DEFINITIONS = ("$defs", "definitions")


class Misfit(Exception):
    """A reply that is not of the type. The text is for the model."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Output:
    """Services take only an object's schema, so any other is `wrapped` as `{"value": ...}`."""

    schema: dict[str, Any]
    wrapped: bool
    validate: Callable[[Any], Any]

    def read(self, text: str) -> Any:
        """Return the typed value, or raise `Misfit`."""
        try:
            return self._read_json(text)
        except Misfit:
            # Plain words may do, for a Literal or a union with str. Faulty JSON is not taken for words.
            words = text.strip()
            if self.wrapped and words and not words.startswith(("{", "[", "```")):
                with contextlib.suppress(Misfit):
                    return self.validate(words)
            raise

    def _read_json(self, text: str) -> Any:
        try:
            value = _json_in(text)
        except ValueError:
            raise Misfit("it is not JSON") from None
        if self.wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return self.validate(value)


def output_of(given: Any) -> Output | None:
    """`given` is a type or a JSON Schema. Plain text needs no `Output`. Raises `invalid_config`."""
    if given is None or given is str:
        return None
    if isinstance(given, Mapping):
        return _for_schema(given)
    try:
        hash(given)
    except TypeError:
        return _for_type.__wrapped__(given, "")
    # `A | B` equals `B | A`, and yet the first of a union that fits is the one that is made.
    return _for_type(given, repr(given))


@functools.lru_cache(maxsize=64)
def _for_type(kind: Any, spelling: str) -> Output:
    try:
        if isinstance(kind, str | list | tuple):
            raise TypeError("a value is no type")
        adapter = pydantic.TypeAdapter(acceptable(kind))
        schema = adapter.json_schema(schema_generator=Untitled)
    except Exception as exc:
        hint = "Give a pydantic model, a dataclass, a TypedDict, a list or union of those, or a JSON Schema."
        if getattr(exc, "code", None) == "typed-dict-version":
            hint = "Before Python 3.12, a TypedDict inside a dataclass must come from typing_extensions."
        raise AgentError("invalid_config", "is not a type with a JSON form", hint=hint, native=exc) from None

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_json(dump_json(value))
        except pydantic.ValidationError as exc:
            raise Misfit(describe_errors(exc)) from None
        except Exception as exc:
            raise classify(exc, operation="run", phase="response", component="output") from None

    if str(schema.get("$ref")).startswith("#/$defs/"):  # A type that contains itself.
        schema |= schema["$defs"][schema.pop("$ref").removeprefix("#/$defs/")]
    return _as_object(schema, validate)


def _for_schema(schema: Mapping[str, Any]) -> Output:
    faults = compile_schema(schema)

    def validate(value: Any) -> Any:
        if text := faults(value):
            raise Misfit(text)
        return value

    return _as_object(
        {key: value for key, value in schema.items() if key not in ("$schema", "$id")}, validate
    )


def _as_object(schema: dict[str, Any], validate: Callable[[Any], Any]) -> Output:
    if schema.get("type") == "object":
        return Output(schema, False, validate)
    inner = _moved(schema)
    definitions = {key: inner.pop(key) for key in _DEFINITIONS if key in inner}
    outer = {"type": "object", "properties": {"value": inner}, "required": ["value"]}
    return Output(outer | {"additionalProperties": False} | definitions, True, validate)


def _moved(node: Any) -> Any:
    """The schema with its references to itself pointing to its place in the wrapper."""
    if isinstance(node, list):
        return [_moved(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    moved = {key: _moved(item) for key, item in node.items()}
    if isinstance(reference := node.get("$ref"), str):
        moved["$ref"] = re.sub(r"^#(?=$|/(?!\$defs/|definitions/))", "#/properties/value", reference)
    return moved


def _json_in(text: str) -> Any:
    """Models put JSON in a code fence however they are asked."""
    try:
        return load_json(text)
    except ValueError:
        fenced = text.partition("```")[2].rpartition("```")[0]
        return load_json(fenced.removeprefix("json").removeprefix("JSON"))
