"""`agentkit plugins` lists the plugins that are installed, or the settings of one."""

from __future__ import annotations

import argparse
import enum
import json
import types
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from agentkit import AgentError
from agentkit.authoring import is_secret_name, mask, printable, safe_name
from agentkit.cli.plugin_commands import command_fault
from agentkit.cli.terminal import only_results, print_table
from agentkit.config.validation import models_in
from agentkit.contracts.errors import did_you_mean
from agentkit.contracts.hooks import GROUPS
from agentkit.hosting.discovery import installed
from agentkit.hosting.inventory import Installed, inventory
from agentkit.tools.options import ToolsetOptions

_TYPE_NAMES = {
    "str": "text",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "NoneType": "null",
    "Any": "any",
    "Path": "path",
    "SecretStr": "secret",
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "Sequence"), "list"),
    **dict.fromkeys(("dict", "Mapping"), "mapping"),
}


def plugins(args: argparse.Namespace) -> int:
    with only_results():
        found = [_tried(each, args.own_commands) for each in inventory(args.name)]
    debug = getattr(args, "debug", False)
    if args.name is None:
        rows = [
            (p.kind, p.name, p.entry.package, p.entry.version, p.state, _trouble(p, debug)) for p in found
        ]
        print_table(("KIND", "NAME", "PACKAGE", "VERSION", "STATE", "NOTE"), rows)
        return 0
    if not found:
        names = {name for kind in GROUPS for name in installed(kind)}
        raise AgentError(
            "invalid_input",
            f'no plugin is named "{safe_name(args.name)}"{did_you_mean(args.name, names)}',
            detail="plugin_not_found",
            hint="Install its package. `agentkit plugins` lists those installed.",
        )
    for index, each in enumerate(found):
        if index:
            print()
        _describe(each, debug)
    return 0 if any(each.plugin for each in found) else 1


def _tried(each: Installed, own_commands: Collection[str]) -> Installed:
    """Return the plugin, marked as broken if it is a command that cannot be added to a parser."""
    fault = command_fault(each.name, own_commands) if each.kind == "command" and each.plugin else None
    return replace(each, plugin=None, error=fault) if fault else each


def _trouble(plugin: Installed, debug: bool) -> str:
    if plugin.replaced_by:
        return f"This built-in gives way to {' and '.join(map(safe_name, plugin.replaced_by))}."
    if plugin.error is None:
        return ""
    return plugin.error.reveal() if debug else f"{plugin.error.message}. {plugin.error.hint or ''}"


def _describe(each: Installed, debug: bool) -> None:
    print(printable(f"{each.kind} {each.name} ({each.entry.package} {each.entry.version}): {each.state}"))
    if each.plugin is None:
        print(printable(_trouble(each, debug)))
    elif rows := list(_settings(each.plugin.schema)):
        print_table(("SETTING", "TYPE", "DEFAULT", "DESCRIPTION"), rows)
    else:
        print("It has no settings.")
    if each.plugin and each.kind == "toolset":
        print(f"Every toolset also takes: {', '.join(ToolsetOptions.model_fields)}.")


def _settings(
    model: type[pydantic.BaseModel], prefix: str = "", within: tuple[type, ...] = ()
) -> Iterator[tuple[str, str, str, str]]:
    """A row for each setting, followed by the rows of those nested in it."""
    model.model_rebuild(raise_errors=False)  # It may name a class that is defined after it.
    for name, field in model.model_fields.items():
        key = field.validation_alias if isinstance(field.validation_alias, str) else name
        yield prefix + key, _type(field.annotation), _default(key, field), field.description or ""
        for inner in dict.fromkeys(models_in(field.annotation)):
            if inner not in (model, *within):
                yield from _settings(inner, f"{prefix}{key}.", (model, *within))


def _type(annotation: Any) -> str:
    """A type, in the words of a config file."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0])
    if origin is Literal or isinstance(annotation, enum.EnumType):
        return " | ".join(map(_json, arguments or annotation))
    if origin in (Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(_type, arguments)))
    if not origin and any(models_in(annotation)):
        return "mapping"
    name: str = getattr(origin or annotation, "__name__", "Any")
    name = _TYPE_NAMES.get(name, name)
    if name in ("list", "mapping") and arguments:
        return f"{name}[{', '.join(_type(each) for each in arguments if each is not ...)}]"
    return name


def _default(key: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    try:
        value = field.get_default(call_default_factory=True)
        if isinstance(value, pydantic.BaseModel):
            return "see below"
        # A default may come from the environment, in a setting that is not typed as a secret.
        if value and isinstance(value, str) and is_secret_name(key):
            return "hidden"
        return mask(_json(value), outside=False)
    except Exception:
        return "computed"


def _json(value: Any) -> str:
    return json.dumps(
        to_jsonable_python(value, fallback=lambda each: type(each).__name__), ensure_ascii=False
    )
