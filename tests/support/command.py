"""Running the `agentkit` command as a user does."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "agentkit"]


def agentkit(*words, input="", env=None, cwd=None):
    return subprocess.run(
        [*COMMAND, *map(str, words)],
        input=input,
        capture_output=True,
        text=isinstance(input, str),
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=100,
    )


def start_agentkit(*words, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, words)], **pipes | options)


def agent_file(folder, url, key="sk-test-0123456789abcdef", **keys):
    """Write the config of an agent whose model is at `url`."""
    provider = {"use": "openai", "base_url": url, "api_key": key}
    config = {"model": "work:test", "providers": {"work": provider}, "limits": {"retries": 0}} | keys
    path = folder / "agent.json"
    path.write_text(json.dumps(config, indent=1))
    return path
