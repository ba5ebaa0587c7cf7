"""A typed answer is a reply that is read as the user's type. Here it is asked for, checked and corrected."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pydantic

from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError, ToolError, classify
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message
from agentkit.tools.functions import describe_errors
from agentkit.tools.repairs import read_json, repaired, takes_list, values_within, with_digits
from agentkit.tools.schemas import compile_schema
from agentkit.tools.typed_dicts import acceptable

_DEFINITIONS = ("$defs", "definitions")


class Misfit(Exception):
    """A reply that is not of the type. The text is for the model."""


class _NoJson(Misfit):
    """A reply that is not JSON as a whole."""


class Rejected(Misfit):
    """A reply that an output check has refused."""


OutputCheck = Callable[[Any, RunContext], object]


@dataclass(slots=True, eq=False, repr=False)
class Output:
    """An output type. Services take only an object's schema, so any other is `wrapped` as `{"value": ...}`."""

    schema: dict[str, Any]
    wrapped: bool
    validate: Callable[[Any], Any]
    marked_schema: Callable[[], dict[str, Any]] = dict

    def read(self, text: str) -> Any:
        """Return the typed value, or raise `Misfit`. Each way to read it is tried only if those before have failed."""
        try:
            return self._fit(_json_in(text))
        except Misfit as misfit:
            first = misfit
        # Plain words may do, for a Literal or a union with str. Faulty JSON is not taken for words.
        words = text.strip()
        if self.wrapped and words and not words.startswith(("{", "[", "```")):
            with contextlib.suppress(Misfit):
                return self.validate(words)
        if isinstance(first, _NoJson):
            return self._only_one_in(text, first)
        raise first

    def value(self, text: str) -> Any:
        """Return the typed value, or raise `invalid_output`."""
        try:
            return self.read(text)
        except Misfit as misfit:
            raise _invalid(misfit) from None

    def exact(self, value: Any) -> Any:
        """Return JSON data that fits `schema` with the digits of its decimals kept."""
        if self._is_wrapper(value):
            return {"value": with_digits(value["value"], self.marked_schema)}
        return with_digits(value, self.marked_schema)

    def _is_wrapper(self, value: Any) -> bool:
        return self.wrapped and isinstance(value, dict) and value.keys() == {"value"}

    def _fit(self, value: Any) -> Any:
        inner = value["value"] if self._is_wrapper(value) else value
        try:
            return self.validate(with_digits(inner, self.marked_schema))
        except Misfit:
            whole = repaired({"value": inner} if self.wrapped else inner, self.schema)
            mended = whole["value"] if self.wrapped else whole
            if mended == inner:
                raise
        return self.validate(with_digits(mended, self.marked_schema))

    def _only_one_in(self, text: str, misfit: Misfit) -> Any:
        """The one value among words that fits. Of two, nobody can say which was meant."""
        fitting: list[tuple[Any, Any]] = []
        first, inner = misfit, self.schema["properties"]["value"] if self.wrapped else self.schema
        try:
            for value in values_within(text, numbers=takes_list(inner, self.schema)):
                try:
                    fitting += (
                        [] if any(value == each for each, _ in fitting) else [(value, self._fit(value))]
                    )
                except Misfit as other:
                    misfit = other
        except ValueError:
            raise _NoJson("it is not JSON") from None
        if len(fitting) == 1:
            if not fitting[0][0] and misfit is not first:  # A stray {} does not outweigh a faulty answer.
                raise misfit
            return fitting[0][1]
        raise Misfit("it holds more than one answer") if fitting else misfit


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
    from agentkit.tools.validating import Validator

    try:
        if isinstance(kind, str | list | tuple):
            raise TypeError("a value is no type")
        validator = Validator(acceptable(kind))
    except Exception as exc:
        hint = "Give a pydantic model, a dataclass, a TypedDict, a list or union of those, or a JSON Schema."
        if getattr(exc, "code", None) == "typed-dict-version":
            hint = "Before Python 3.12, a TypedDict inside a dataclass must come from typing_extensions."
        raise AgentError("invalid_config", "is not a type with a JSON form", hint=hint, native=exc) from None

    def validate(value: Any) -> Any:
        try:
            return validator(value)
        except pydantic.ValidationError as exc:
            raise Misfit(describe_errors(exc)) from None
        except Exception as exc:
            raise classify(exc, operation="run", phase="response", component="output") from None

    schema = dict(validator.schema)
    if str(schema.get("$ref")).startswith("#/$defs/"):  # A type that contains itself.
        schema |= schema["$defs"][schema.pop("$ref").removeprefix("#/$defs/")]
    return replace(_as_object(schema, validate), marked_schema=validator.marked_schema)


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
    fenced = text.partition("```")[2].rpartition("```")[0]
    for each in (text, fenced.removeprefix("json").removeprefix("JSON")):
        with contextlib.suppress(ValueError):
            return read_json(each)
    raise _NoJson("it is not JSON")


class Answers:
    """One run's answers, and the corrections that it has left. Validators and checks run once on each reply."""

    def __init__(
        self, output: Output | None, corrections: int, checks: Sequence[Callable[[Any], object]] = ()
    ) -> None:
        self._output, self._left, self._checks = output, corrections, checks
        self._accepted: dict[str, Any] = {}

    async def correction(self, text: str) -> Message | None:
        """Return what to tell the model if `text` will not do. Raises once the corrections are used up."""
        try:
            self._accepted = {text: await self._read(text)}
        except Misfit as misfit:
            if self._left <= 0:
                raise _invalid(misfit) from None
            self._left -= 1
            words = f"Your answer is not valid: {misfit}\nAnswer again"
            if self._output:
                words += f", with JSON that fits this schema:\n{dump_json(self._output.schema).decode()}"
            marks = {"correction": True} | ({"check": True} if isinstance(misfit, Rejected) else {})
            return Message("user", words if self._output else f"{words}.", marks, author="agentkit")
        return None

    async def value(self, answer: Any) -> Any:
        """Return what a runtime answered as the output type, checked. One that is not text is of that type already."""
        try:
            if not isinstance(answer, str):
                return await self._checked(answer)
            return self._accepted[answer] if answer in self._accepted else await self._read(answer)
        except Misfit as misfit:
            raise _invalid(misfit) from None

    async def _read(self, text: str) -> Any:
        return await self._checked(self._output.read(text) if self._output else text)

    async def _checked(self, value: Any) -> Any:
        for check in self._checks:
            try:
                verdict = check(value)
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
            except ToolError as exc:
                raise Rejected(str(exc)) from None
            except Exception as exc:
                raise classify(exc, operation="run", phase="response", component="output_check") from None
            if verdict is False:
                raise Rejected("it did not pass a check")
        return value


def _invalid(misfit: Misfit) -> AgentError:
    return AgentError(
        "integration",
        "the answer did not pass its check"
        if isinstance(misfit, Rejected)
        else "the answer does not fit the output type",
        detail="invalid_output",
        operation="run",
        phase="response",
        hint="Describe the fields, raise limits.output_retries, or take a stronger model.",
        native=str(misfit),
    )
