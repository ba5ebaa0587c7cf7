"""The agent that a command line names."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentkit.build.builder import AgentBuilder
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.config import AgentConfig, ComponentConfig, Given
from agentkit.hosting.host import user_folder
from agentkit.run.loop import Loop

_NEEDED = ("name", "store", "history.name")


def load_builder(args: argparse.Namespace) -> AgentBuilder[Any]:
    """`--model` replaces the file's models, and keeps their settings.

    A command ends, and a conversation should not, so the default store here is a file in the user's data folder.
    """
    builder = AgentBuilder.from_file(args.file)
    if getattr(args, "model", None) is not None:
        builder._config.set("fallback", None)
        builder._config.set("model", args.model)
        builder._config.values["model"] = Given(args.model, ("--model",))
    words = Given(
        {"path": (chosen_data_folder(args) or user_folder("data")) / "conversations.db"}, ("store",)
    )
    builder._config.defaults["store"] = ComponentConfig("store", "sqlite", "sqlite", words)
    return builder


def chosen_data_folder(args: argparse.Namespace) -> Path | None:
    """The data folder, if an option or a variable moves it: another shell would not find it unaided."""
    if given := getattr(args, "data", None):
        return Path(os.path.expanduser(given)).absolute()
    return user_folder("data") if os.environ.get("AGENTKIT_DATA") or os.environ.get("XDG_DATA_HOME") else None


def store_only(config: AgentConfig) -> AgentConfig:
    """The same agent's conversations, with no model, key or server needed to reach them."""
    bare = AgentConfig(plugins=config.plugins, defaults=config.defaults)
    bare.values = {key: config.values[key] for key in ("name", "history") if key in config.values}
    if isinstance(history := bare.get("history").value, dict):
        # A key that is not known stays, to be reported: it may be a misspelt `name`.
        unused = HistorySettings.model_fields.keys() - {"name"}
        kept = {key: value for key, value in history.items() if key not in unused}
        bare.values["history"] = replace(bare.get("history"), value=kept)
    bare.components = {place: each for place, each in config.components.items() if each.kind == "store"}
    bare.problems = [
        p for p in config.problems if p.detail != "bad_variable" or p.message.startswith(_NEEDED)
    ]
    bare.add("runtime", Loop(), {})
    return bare
