"""A function's parameters as a JSON Schema, with the validator that goes with it."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema

from agentkit.contracts.annotations import evaluate, signature, underlying
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.redaction import safe_name

_PLAIN: dict[Any, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema(coerce_numbers_to_str=True)),
    int: ("integer", core_schema.int_schema()),
    float: ("number", core_schema.float_schema()),
    bool: ("boolean", core_schema.bool_schema()),
}
_STYLES = {
    "GOOGLE": r"(?m)^\s*(Args|Arguments|Parameters|Params|Returns|Raises):\s*$",
    "NUMPYDOC": r"(?m)^\s*-{3,}\s*$",
    "REST": r"(?m)^\s*:(param|returns?|raises)\b",
}
_Fields = dict[str, tuple[Any, Any]]
_Validate = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Signature:
    """`validate` turns a call's arguments into the function's, or raises pydantic's `ValidationError`."""

    description: str
    schema: dict[str, Any]
    validate: _Validate
    context_names: tuple[str, ...]
    positional: dict[str, Any]


def read_signature(function: Callable[..., Any]) -> Signature:
    """Raises `invalid_config` for a parameter that no model could fill."""
    description, notes = _read_docstring(function)
    fields: _Fields = {}
    contexts, positional, takes_more = [], {}, False
    bound = getattr(function, "keywords", ())  # What a partial has fixed is not the model's to change.
    for name, parameter in signature(function).parameters.items():
        takes_more |= parameter.kind is parameter.VAR_KEYWORD and not bound
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) or name in bound:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional[name] = parameter.default
        annotation = _annotation(parameter, function)
        if _is_context(annotation):
            contexts.append(name)
        else:
            fields[name] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
    # Plain parameters are the common case, and take a tenth of the time without a pydantic model.
    plain = all(
        type(kind) is type and kind in _PLAIN and (d is ... or type(d) in _PLAIN)
        for kind, d in fields.values()
    )
    schema, validate = (_plain if plain else _modelled)(fields, takes_more)
    for name, note in notes.items():
        if name in schema["properties"]:
            schema["properties"][name].setdefault("description", note)
    return Signature(description, schema, validate, tuple(contexts), positional)


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    try:
        return evaluate(parameter.annotation, function)
    except Exception as exc:
        if re.match(r"['\"]?(\w+\.)?(Tool|Run)Context\b", str(parameter.annotation)):
            return RunContext
        raise AgentError(
            "invalid_config",
            f"the type of its parameter {safe_name(parameter.name)} cannot be evaluated",
            hint="Define or import that type at the top of the module, and not under TYPE_CHECKING.",
            native=exc,
        ) from None


def _is_context(annotation: Any) -> bool:
    kind = typing.get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, RunContext):
        return True
    return kind not in (list, dict, tuple, set) and any(map(_is_context, typing.get_args(annotation)[:1]))


def _plain(fields: _Fields, takes_more: bool) -> tuple[dict[str, Any], _Validate]:
    properties, checks = {}, {}
    for name, (kind, default) in fields.items():
        properties[name] = {"type": _PLAIN[kind][0]} | ({} if default is ... else {"default": default})
        checks[name] = core_schema.typed_dict_field(_PLAIN[kind][1], required=default is ...)
    schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": takes_more}
    if required := [name for name, (_, default) in fields.items() if default is ...]:
        schema["required"] = required
    check = core_schema.typed_dict_schema(checks, extra_behavior="allow" if takes_more else "forbid")
    return schema, SchemaValidator(check).validate_python


class Untitled(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _modelled(fields: _Fields, takes_more: bool) -> tuple[dict[str, Any], _Validate]:
    # Fields go by number, since a parameter may be called `json`, `copy` or `_x`, and a model's field may not.
    names = {f"field_{index}": name for index, name in enumerate(fields)}
    config = pydantic.ConfigDict(
        extra="allow" if takes_more else "forbid",
        alias_generator=names.__getitem__,
        coerce_numbers_to_str=True,
    )
    try:
        definitions: dict[str, Any] = {key: fields[name] for key, name in names.items()}
        model = pydantic.create_model("arguments", __config__=config, **definitions)
        schema = model.model_json_schema(schema_generator=Untitled)
    except Exception as exc:
        raise AgentError(
            "invalid_config",
            "one of its parameters has a type with no JSON form",
            hint="Use JSON types, dataclasses or pydantic models. Pass other objects through ToolContext.",
            native=exc,
        ) from None
    schema.pop("title", None)

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = model.model_validate_json(dump_json(arguments))
        except pydantic.ValidationError as exc:
            if exc.errors()[0]["type"] != "json_invalid":
                raise
            values = model.model_validate(arguments)  # A lone surrogate, which pydantic's parser refuses.
        given = values.model_fields_set
        # The function applies its own defaults, unless they are pydantic's `Field(...)`.
        wanted = [key for key, name in names.items() if key in given or _pydantic_default(fields[name][1])]
        return {names[key]: getattr(values, key) for key in wanted} | (values.model_extra or {})

    return schema, validate


def _pydantic_default(default: Any) -> bool:
    return default is ... or isinstance(default, FieldInfo)


def _read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    own = None if hasattr(function, "keywords") else function.__doc__
    text = inspect.cleandoc(own or underlying(function).__doc__ or "")
    style = "\n" in text and next((name for name, sign in _STYLES.items() if re.search(sign, text)), None)
    if not style:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text, docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return text, {}
    parts = [parsed.short_description, parsed.long_description]
    if parsed.returns and parsed.returns.description:
        parts.append(f"Returns: {parsed.returns.description}")
    return "\n\n".join(filter(None, parts)), {
        p.arg_name: p.description for p in parsed.params if p.description
    }
