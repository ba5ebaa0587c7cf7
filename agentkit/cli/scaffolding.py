"""`agentkit new` writes a project.

Its files are those in `templates/common` and, over those, the ones in `templates/<kind>`.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sysconfig
from pathlib import Path
from string import Template

from agentkit import AgentError
from agentkit.contracts.hooks import GROUPS
from agentkit.hosting.discovery import installed

_TEMPLATES = Path(__file__).with_name("templates")
_SUMMARIES = {
    "agent": "An agent that answers questions about dates.",
    "provider": "An agentkit provider whose models repeat what they are told.",
    "toolset": "An agentkit toolset that measures how long a text takes to read.",
    "store": "An agentkit store that keeps conversations in SQLite.",
    "memory": "An agentkit memory that finds items by their words.",
    "runtime": "An agentkit runtime that answers from a table.",
    "middleware": "An agentkit middleware that refuses prompts with blocked phrases.",
    "command": "An agentkit command that lists the tools of an agent.",
}
_MODELS = """\
model:  # The first one that is available is used.
  - local:Qwen/Qwen3-1.7B-GGUF
  - local:HuggingFaceTB/SmolLM2-1.7B-Instruct"""
_MODEL_NOTE = """\
The model in `agent.yaml` is downloaded once and runs on this computer, which needs the extra `local` of
`agentkit-builder`. For another, edit the file or add an option such as `--model openai:gpt-5-mini`."""
_OFFLINE_NOTE = "The agent in `agent.yaml` answers offline, with no key and no server."
# What the project's README installs, or a new environment has. An agent's command must replace none of them.
_COMMANDS = ("activate", "agentkit", "pip", "pytest", "python")


def new(args: argparse.Namespace) -> None:
    kind, name = args.kind, args.name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9._-]{0,38}[A-Za-z0-9])?", name):
        raise AgentError(
            "invalid_input",
            "NAME should be up to 40 ASCII letters, digits, hyphens, underscores and dots, "
            "from a letter to a letter or digit",
            hint="Give a name such as my-plugin, not a path: the folder is made in the current one.",
        )
    if os.path.lexists(name):
        raise _exists(name)
    # With the kind at its end, no name is a keyword, or hides a library that the plugin itself will import.
    package = re.sub(r"[-_.]+", "_", name).lower().removesuffix(f"_{kind}") + f"_{kind}"
    if kind == "command" and name in args.own_commands:
        message = f'the project would clash with the built-in command "{name}"'
        raise AgentError("invalid_input", message, hint="Choose another name.")
    _refuse_if_taken(kind, name, package)
    _write(Path(name), _render(kind, name, package))
    print(f'Made the {kind} {name}. Next:\n\n  cd {name}\n  pip install -e ".[test]"\n  pytest')


def _exists(name: str) -> AgentError:
    return AgentError("invalid_input", f'"{name}" already exists', hint="Choose another name, or move it.")


def _refuse_if_taken(kind: str, name: str, package: str) -> None:
    """Installing the project must not break what is installed."""
    if kind == "agent" and (name.lower() in _COMMANDS or Path(sysconfig.get_path("scripts"), name).exists()):
        taken = f'the command "{name}"'
    elif kind != "agent" and any(not entry.gives_way for entry in installed(kind).get(name, ())):
        taken = f'the installed {kind} plugin "{name}"'
    elif (spec := importlib.util.find_spec(package)) and spec.origin:  # A plain folder has no origin.
        taken = f"the module {package}"
    elif any(importlib.metadata.distributions(name=package)):
        taken = f"the installed package {package}"
    else:
        return
    raise AgentError("invalid_input", f"the project would clash with {taken}", hint="Choose another name.")


def _render(kind: str, name: str, package: str) -> dict[str, str]:
    """Return each file's text, by its path in the project."""
    if kind == "agent":
        entry_point = f'[project.scripts]\n"{name}" = "{package}:main"\n\n'
        entry_point += (
            f'[tool.hatch.build.targets.wheel.force-include]\n"agent.yaml" = "{package}/agent.yaml"'
        )
    else:
        entry_point = f'[project.entry-points."{GROUPS[kind]}"]\n"{name}" = "{package}"'
    values = {
        "kind": kind,
        "name": name,
        "package": package,
        "distribution": package.replace("_", "-"),
        "summary": _SUMMARIES[kind],
        "version": importlib.metadata.version("agentkit-builder").partition("+")[0],
        "entry_point": entry_point,
        "models": _MODELS,
        "model_note": _OFFLINE_NOTE if kind in ("provider", "runtime") else _MODEL_NOTE,
    }
    templates = {
        file.relative_to(folder).with_suffix("").as_posix(): file.read_text(encoding="utf-8")
        for folder in (_TEMPLATES / "common", _TEMPLATES / kind)
        for file in folder.rglob("*.tmpl")
    }
    return {
        path.replace("gitignore", ".gitignore").replace("package", package): Template(text).substitute(values)
        for path, text in templates.items()
    }


def _write(folder: Path, files: dict[str, str]) -> None:
    """Write all of the files, or none."""
    try:
        folder.mkdir()
        try:
            for path, text in files.items():
                (folder / path).parent.mkdir(exist_ok=True)
                (folder / path).write_text(text, encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise _exists(folder.name) from None
    except OSError as exc:
        message = f'cannot write "{folder}": {os.strerror(exc.errno or 0)}'
        hint = "Run this in a folder that you can write to, on a disk with room."
        raise AgentError("integration", message, hint=hint, native=exc) from None
