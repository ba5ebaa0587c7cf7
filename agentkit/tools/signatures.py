"""This module turns a function's parameters into a JSON Schema, with the validator that goes with it."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator, core_schema

from agentkit.contracts.annotations import evaluate, signature, underlying
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.redaction import safe_name
from agentkit.tools.docstrings import read_docstring
from agentkit.tools.typed_dicts import acceptable

_PLAIN: dict[Any, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema(coerce_numbers_to_str=True)),
    int: ("integer", core_schema.int_schema()),
    float: ("number", core_schema.float_schema()),
    bool: ("boolean", core_schema.bool_schema()),
}
_Fields = dict[str, tuple[Any, Any]]
_Validate = Callable[[dict[str, Any]], dict[str, Any]]
_Form = tuple[dict[str, Any], _Validate, Callable[[], dict[str, Any]]]


class Signature(NamedTuple):
    """A signature is a function's parameters as a tool has them.

    `validate` turns a call's arguments into the function's, or raises pydantic's `ValidationError`.
    """

    description: str
    schema: dict[str, Any]
    validate: _Validate
    marked_schema: Callable[[], dict[str, Any]]
    names: tuple[str, ...]
    context_names: tuple[str, ...]
    positional: dict[str, Any]

    def as_given(self, values: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """Return validated `values` under the schema's names, without those that only a default filled in."""
        keys = dict(zip(self.names, self.schema["properties"], strict=False))
        keys = keys if len(self.names) == len(self.schema["properties"]) else {}
        named = {keys.get(name, name): value for name, value in values.items()}
        # An argument under a second alias cannot be told from a default, and must not be hidden.
        return {k: v for k, v in named.items() if k in arguments or not arguments.keys() <= named.keys()}


def read_signature(function: Callable[..., Any]) -> Signature:
    """Raises `invalid_config` for a parameter that no model could fill."""
    layers = _layers(function)
    description, notes = read_docstring(_docstring(layers))
    fields: _Fields = {}
    contexts, positional, takes_more = [], {}, False
    # What a partial has fixed is not the model's to change.
    bound = {name for layer in layers if isinstance(layer, functools.partial) for name in layer.keywords}
    for name, parameter in signature(function).parameters.items():
        takes_more |= parameter.kind is parameter.VAR_KEYWORD and not bound
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) or name in bound:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional[name] = parameter.default
        annotation = _annotation(parameter, layers[-1])
        if typing.get_origin(annotation) is Annotated:
            notes.update((name, note) for note in annotation.__metadata__ if isinstance(note, str))
        if _is_context(annotation):
            contexts.append(name)
        else:
            fields[name] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
    # Plain parameters are the common case, and take a tenth of the time without a pydantic model.
    plain = all(
        type(kind) is type and kind in _PLAIN and (d is ... or type(d) in _PLAIN)
        for kind, d in fields.values()
    )
    schema, validate, marked = (_plain if plain else _modelled)(fields, takes_more)
    for name, note in notes.items():
        if name in schema["properties"]:
            schema["properties"][name].setdefault("description", note)
    return Signature(description, schema, validate, marked, tuple(fields), tuple(contexts), positional)


def _layers(function: Any) -> list[Any]:
    """`function`, then what each partial or decorator wraps. A method comes last, for its class's names."""
    layers = [function]
    while not inspect.ismethod(function):
        function = (
            function.func
            if isinstance(function, functools.partial)
            else getattr(function, "__wrapped__", None)
        )
        if function is None or any(function is layer for layer in layers):
            break
        layers.append(function)
    return layers


def _docstring(layers: list[Any]) -> str:
    # A decorator copies what it wraps, and the docstring of a bare partial describes `partial` itself.
    texts = [
        layer.__doc__
        for layer in layers
        if layer.__doc__ not in (functools.partial.__doc__, layers[-1].__doc__)
    ]
    return next(filter(None, [*texts, underlying(layers[-1]).__doc__, layers[-1].__doc__]), "")


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if parameter.annotation is parameter.empty:
        if parameter.name == "self":
            hint = "Give the method of an object, as in Shop().find, not of its class."
            raise AgentError("invalid_config", "it is a method with no object", hint=hint)
        return Any
    try:
        if inspect.isclass(function):
            function = function.__init__
        return evaluate(parameter.annotation, function)
    except Exception as exc:
        if re.match(
            r"['\"]?(None \| |(\w+\.)?Optional\[['\"]?)?(\w+\.)?(Tool|Run)Context\b",
            str(parameter.annotation),
        ):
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
    if kind is Annotated:
        return _is_context(annotation.__origin__)
    return kind in (typing.Union, types.UnionType) and any(map(_is_context, typing.get_args(annotation)))


def _plain(fields: _Fields, takes_more: bool) -> _Form:
    properties, checks = {}, {}
    for name, (kind, default) in fields.items():
        properties[name] = {"type": _PLAIN[kind][0]} | ({} if default is ... else {"default": default})
        checks[name] = core_schema.typed_dict_field(_PLAIN[kind][1], required=default is ...)
    schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": takes_more}
    if required := [name for name, (_, default) in fields.items() if default is ...]:
        schema["required"] = required
    check = core_schema.typed_dict_schema(checks, extra_behavior="allow" if takes_more else "forbid")
    return schema, SchemaValidator(check).validate_python, dict


def _modelled(fields: _Fields, takes_more: bool) -> _Form:
    from agentkit.tools.validating import Validator

    # Fields go by number, since a parameter may be called `json`, `copy` or `_x`, and a model's field may not.
    names = {f"agentkit_parameter_{index}": name for index, name in enumerate(fields)}
    config = pydantic.ConfigDict(
        extra="allow" if takes_more else "forbid",
        alias_generator=lambda key: names.get(key, key),  # Dataclasses and TypedDicts inherit it.
        coerce_numbers_to_str=True,
    )
    try:
        # A bare annotation keeps a default that it has itself, as `Annotated[int, Field(default=20)]` does.
        definitions: dict[str, Any] = {
            key: acceptable(kind) if default is ... else (acceptable(kind), default)
            for key, (kind, default) in zip(names, fields.values(), strict=True)
        }
        validator = Validator(pydantic.create_model("arguments", __config__=config, **definitions))
    except Exception as exc:
        if len(fields) > 1:  # One at a time, to name the one at fault.
            for name, field in fields.items():
                _modelled({name: field}, takes_more)
        hint = "Use JSON types, dataclasses or pydantic models. Pass other objects through ToolContext."
        if getattr(exc, "code", None) == "typed-dict-version":
            hint = "Before Python 3.12, import TypedDict from typing_extensions."
        message = f"the type of its parameter {', '.join(map(safe_name, fields))} has no JSON form"
        raise AgentError("invalid_config", message, hint=hint, native=exc) from None
    validator.schema.pop("title", None)

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        values = validator(arguments)
        given = values.model_fields_set
        # The function applies its own defaults, unless they are pydantic's `Field(...)`.
        wanted = [key for key, name in names.items() if key in given or _pydantic_default(fields[name][1])]
        return {names[key]: getattr(values, key) for key in wanted} | (values.model_extra or {})

    return validator.schema, validate, validator.marked_schema


def _pydantic_default(default: Any) -> bool:
    return default is ... or isinstance(default, FieldInfo)
