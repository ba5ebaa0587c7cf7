"""The five plugins that start a program read its settings alike."""

import importlib
from pathlib import Path

import pytest
from pydantic import SecretStr, ValidationError


@pytest.fixture(params=["mcp", "cli", "acp", "opencode", "codex"])
def settings(request):
    return importlib.import_module(f"agentkit_{request.param}").Settings


def test_a_command_is_a_program_or_a_list(settings):
    assert settings(command="run me").command == ("run me",)
    assert settings(command=Path("tool")).command == ("tool",)
    assert settings(command=[Path("tool"), SecretStr("word")]).command == ("tool", "word")
    for empty in ("", []):
        with pytest.raises(ValidationError, match="should name a program"):
            settings(command=empty)


def test_values_named_like_credentials_are_secrets(settings):
    made = settings(
        command=["tool", "--token", "one"],
        args=[
            "--api-key=two",
            "-e",
            "GH_TOKEN=three",
            '--config=a.password="four"',
            "--mode=x",
            "keys.dir=y",
            *("--header", "X-Auth-Token: six", "--header", "Accept: all"),
        ],
        env={"SECRET": SecretStr("five"), "DB_PASS": "seven", "HOME": "/home", "PWD": "/home"},
    )
    assert set(made.secrets()) == {"one", "two", "three", "four", "five", "six", "seven"}
    assert "five" not in repr(made) and "two" not in repr(made)
