"""The real OpenCode, kept offline and pointed at a scripted model.

with ChatServer(shell("echo hi"), "Done.") as model:
    settings = {"command": program(), "env": environment(tmp_path / "home", model.url), "cwd": tmp_path}
"""

import json
import shutil

from tests.support.chat_server import Calls
from tests.support.real import missing

MODEL = "scripted/test"
_TURNED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE")


def program():
    return shutil.which("opencode") or missing("opencode")


def shell(command):
    """The model's reply that has OpenCode ask for permission to run a command."""
    return Calls(("bash", {"command": command, "description": "Run a command"}))


def config(model_url, **changes):
    """One model, which is asked for turns only (no titles), and a question before each command or edit."""
    model = {
        "tool_call": True,
        "modalities": {"input": ["text", "image"], "output": ["text"]},
        "limit": {"context": 200_000, "output": 4096},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model_url, "apiKey": "unused"},
        "models": {"test": model},
    }
    return {
        "model": MODEL,
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
        "permission": {"bash": "ask", "edit": "ask", "webfetch": "deny"},
        "agent": {"title": {"disable": True}},
        "share": "disabled",
        "autoupdate": False,
        "snapshot": False,
        "formatter": False,
        "lsp": False,
        **changes,
    }


def environment(home, model_url, **changes):
    """Variables to add to a minimal environment. OpenCode keeps all its files in `home`, which is made."""
    home.mkdir(parents=True, exist_ok=True)
    return {
        "HOME": str(home),
        **{f"XDG_{kind}_HOME": str(home / kind.lower()) for kind in ("CONFIG", "DATA", "CACHE", "STATE")},
        **{f"OPENCODE_DISABLE_{name}": "1" for name in _TURNED_OFF},
        "OPENCODE_PURE": "1",
        "OPENCODE_CONFIG_CONTENT": json.dumps(config(model_url, **changes)),
        "npm_config_offline": "true",  # It installs its plugin library in the background.
    }
