"""The agent that a command line names."""

from __future__ import annotations

import argparse
from typing import Any

from agentkit.build.builder import AgentBuilder
from agentkit.hosting.config import Given


def load_builder(args: argparse.Namespace) -> AgentBuilder[Any]:
    """`--model` replaces the file's models, and keeps their settings."""
    builder = AgentBuilder.from_file(args.file)
    if getattr(args, "model", None) is not None:
        builder._config.set("fallback", None)
        builder._config.set("model", args.model)
        builder._config.values["model"] = Given(args.model, ("--model",))
    return builder
