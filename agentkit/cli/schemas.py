"""`agentkit schema` prints the JSON Schema of config files, with the settings of the installed plugins."""

from __future__ import annotations

import argparse
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentkit import Limits, ModelSettings
from agentkit.audit.auditor import AuditSettings
from agentkit.authoring import safe_name
from agentkit.cli.terminal import note, only_results, print_json
from agentkit.config.agent import SECTIONS
from agentkit.conversations.recall import RecallSettings
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.inventory import inventory
from agentkit.teams.config import BusSettings, Role, TeamLimits
from agentkit.teams.files import AS_FOR_AN_AGENT, EFFECTS, EVERYTHING, KINDS, PARTIES, WHOLESALE
from agentkit.tools.options import ToolsetOptions

Json = dict[str, Any]

_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"type": ["string", "array", "null"], "items": _TEXT}
_VARIABLE: Json = {"type": "string", "pattern": r"\$\{"}
_PLAIN_KEYS: dict[str, tuple[Json, str]] = {
    "$schema": (_TEXT, "Where an editor finds this schema."),
    "name": (_TEXT, "The agent's name. By default, the file's."),
    "description": (_TEXT, "What the agent is for, as people and other agents are told."),
    "instructions": (
        {
            "type": ["string", "object"],
            "properties": {"file": _TEXT},
            "minProperties": 1,
            "additionalProperties": False,
        },
        "What the model is told first: text, or {file: PATH}.",
    ),
    "extends": (_TEXTS, "Config files that this one is laid over."),
    "env_file": (_TEXTS, "Files of variables, such as .env. The environment wins."),
    "model": (_TEXTS, "provider:model, or a list of them; the first usable one is chosen at build."),
    "fallback": (_TEXTS, "Models that serve when the chosen one fails during a run."),
    "output": ({"type": ["string", "object"]}, "The answer's type: an import, or a JSON Schema."),
    "output_check": (_TEXTS, "Functions that check each answer, each as module:name."),
    "tools": (_TEXTS, "Functions to offer, each as module:name."),
    "tool_selection": (_TEXTS, "Offer only these tools."),
    "mcpServers": (
        {"type": ["object", "string", "null"]},
        "MCP servers as other clients write them, or such a file.",
    ),
    "approval": (_TEXT, "allow, deny, ask, or the import of a function."),
    "plugins": (
        {"type": ["object", "null"], "additionalProperties": _TEXT},
        "Plugins that are not installed.",
    ),
}
_SECTIONS: dict[str, tuple[type[pydantic.BaseModel], str]] = {
    "model_settings": (ModelSettings, "How the model is asked to answer."),
    "limits": (Limits, "What one run may use."),
    "history": (HistorySettings, "What a run is shown of its conversation."),
    "recall": (RecallSettings, "What a run is told from long-term memory."),
    "audit": (AuditSettings, "A signed journal of each run."),
}
_KINDS = {
    "provider": "Where models come from.",
    "toolset": "Sources of tools.",
    "middleware": "Wrappers around runs, model calls and tool calls.",
    "store": "Where conversations are kept.",
    "memory": "Where long-term memory is kept.",
    "runtime": "What carries out runs, in place of the built-in loop.",
}


class _ForFiles(GenerateJsonSchema):
    """A generator of schemas for config files.

    A setting that only code can give is left open, and any setting may be a variable.
    """

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_field_schema(self, schema: Any) -> Json:
        field = super().model_field_schema(schema)
        if field.get("type") in ("integer", "number", "boolean", "array") or field.keys() & {"anyOf", "enum"}:
            notes: Json = {key: field.pop(key) for key in ("default", "description") if key in field}
            return {"anyOf": [*field.get("anyOf", [field]), _VARIABLE], **notes}
        return field


def schema(args: argparse.Namespace) -> None:
    with only_results():
        document = config_schema()
    print_json(document, indent=2)


def config_schema() -> Json:
    definitions: Json = {}
    keys = {key: {**form, "description": what} for key, (form, what) in _PLAIN_KEYS.items()}
    for key, (model, what) in _SECTIONS.items():
        keys[key] = _settings(model, key, definitions) | {"description": what}
    for key in ("recall", "audit"):  # true turns these on with their defaults.
        keys[key]["type"] = ["object", "boolean", "null"]
    known = _plugin_settings(definitions)
    for kind, what in _KINDS.items():
        names = known.get(kind, {})
        entry = _component(names)
        if kind in SECTIONS:
            by_name = {name: {"if": _has_use(), "then": entry, "else": ref} for name, ref in names.items()}
            entry = {"type": ["object", "array", "string", "null"], "items": entry}
            entry |= {"properties": by_name, "additionalProperties": _component(names)}
        keys[SECTIONS.get(kind, kind)] = entry | {"description": what}
    definitions["member"] = _member(keys, definitions)
    team = {key: keys[key] for key in ("$schema", *AS_FOR_AN_AGENT)} | _team_keys(definitions)
    # Every key stays at the top, where editors look for completions. `agents` decides which of them fit.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "agentkit config file",
        **_only(
            team | keys | {"limits": {"description": "What one run, or one message to a team, may use."}}
        ),
        "if": {
            "anyOf": [
                {"required": ["agents"]},
                {"required": ["extends", "policy"]},
                {"required": ["extends", "entry"]},
            ]
        },
        "then": _only(dict.fromkeys(team, True) | {"limits": team["limits"]}),
        "else": _only(dict.fromkeys(keys, True) | {"limits": keys["limits"]}),
        "$defs": definitions,
    }


def _only(keys: Json) -> Json:
    return {
        "type": "object",
        "properties": keys,
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
    }


def _member(keys: Json, definitions: Json) -> Json:
    role = _settings(Role, "role", definitions)["properties"]
    for key in ("delegate", "handoff"):
        role[key]["anyOf"].append(_TEXT)
    path = _TEXT | {"description": "An agent's own file."}
    return _only(keys | role | {"file": path}) | {"type": ["object", "string"]}


def _team_keys(definitions: Json) -> Json:
    member, condition, rule = ({"$ref": f"#/$defs/{name}"} for name in ("member", "condition", "rule"))
    conditions = {"anyOf": [condition, {"type": "array", "items": condition}]}
    tests = dict.fromkeys(PARTIES, _TEXTS) | dict.fromkeys(("all", "any", "not", "when"), conditions)
    kind = {"anyOf": [{"enum": KINDS}, _VARIABLE]}
    tests["kind"] = {"anyOf": [kind, {"type": "array", "items": kind}]}
    definitions["condition"] = _only(tests)
    labels = {"priority": {"type": ["integer", "string"]}, "name": _TEXT}
    body = _only(tests | labels)
    bodies = {"anyOf": [body, {"type": "array", "items": body}, {"enum": EVERYTHING}]}
    effects = {"effect": {"anyOf": [{"enum": EFFECTS}, _VARIABLE]}} | dict.fromkeys(EFFECTS, bodies)
    definitions["rule"] = {"anyOf": [_only(tests | labels | effects), {"enum": list(WHOLESALE)}, _VARIABLE]}
    rules = {"type": ["array", "null"], "items": rule}
    return {
        "agents": {
            "type": ["object", "array", "string"],
            "items": member,
            "additionalProperties": member,
            "description": "A team's members: each an agent's keys, or the path of its file.",
        },
        "policy": {
            "anyOf": [rule, rules, _only({"rules": rules})],
            "description": "Who may send what to whom: allow_all, or rules.",
        },
        "entry": _TEXT | {"description": "The member that the command line asks. By default, the first."},
        "limits": _settings(TeamLimits, "team", definitions),
        "bus": _settings(BusSettings, "bus", definitions) | {"type": ["object", "boolean", "null"]},
    }


def _plugin_settings(definitions: Json) -> dict[str, dict[str, Json]]:
    """Add each plugin's settings to `definitions`, and return references to them by kind and name."""
    known: dict[str, dict[str, Json]] = {}
    for each in inventory():
        if each.plugin is None or each.kind not in _KINDS:
            continue
        key = f"{each.kind}.{each.name}"
        try:
            settings = _settings(each.plugin.schema, key, definitions)
        except Exception:
            note(f"The settings of {safe_name(key)} have no JSON Schema, and are left out.")
            continue
        common = _settings(ToolsetOptions, key, definitions)["properties"] if each.kind == "toolset" else {}
        settings["properties"] |= common | {"use": _TEXT, "settings": {"type": "object"}}
        if required := settings.pop("required", None):
            settings |= {"if": {"not": {"required": ["settings"]}}, "then": {"required": required}}
        definitions[key] = settings | {"type": ["object", "string", "null"]}
        known.setdefault(each.kind, {})[each.name] = {"$ref": f"#/$defs/{key}"}
    return known


def _settings(model: type[pydantic.BaseModel], key: str, definitions: Json) -> Json:
    found = model.model_json_schema(ref_template=f"#/$defs/{key}.{{model}}", schema_generator=_ForFiles)
    definitions |= {f"{key}.{name}": inner for name, inner in found.pop("$defs", {}).items()}
    found.pop("title", None)
    return {"properties": {}} | found | {"type": ["object", "null"]}


def _component(plugins: dict[str, Json]) -> Json:
    """A plugin's name, or a mapping whose `use` decides which settings it takes."""
    name = {"anyOf": [{"enum": list(plugins)}, _TEXT]} if plugins else _TEXT
    cases = [{"if": _has_use(name), "then": ref} for name, ref in plugins.items()]
    mapping = {"type": ["object", "null"], "properties": {"use": name}} | ({"allOf": cases} if cases else {})
    return {"if": _TEXT, "then": name, "else": mapping}


def _has_use(name: str | None = None) -> Json:
    return {"type": "object", "required": ["use"], "properties": {"use": {"const": name} if name else {}}}
