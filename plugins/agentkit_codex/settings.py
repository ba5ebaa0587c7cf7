"""How to start Codex, and what its threads may do."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, field_validator

import agentkit
from agentkit.authoring import is_secret_name


class Settings(agentkit.Settings):
    """Codex, with its own login and `config.toml`."""

    command: tuple[str, ...] = Field(
        default=("codex",), min_length=1, repr=False, description="The program, or a list that starts it."
    )
    args: tuple[str, ...] = Field(default=(), repr=False, description="Its arguments. No shell reads them.")
    env: dict[str, str] = Field(
        default_factory=dict, repr=False, description="Added to its minimal environment, such as CODEX_HOME."
    )
    cwd: Path | None = Field(default=None, description="Its working folder; by default the config's.")
    model: str | None = Field(default=None, description="A model, in place of the one in Codex's config.")
    sandbox: Literal["read-only", "workspace-write", "danger-full-access"] | None = Field(
        default=None, description="What commands may touch; by default as in Codex's config."
    )
    approval_policy: Literal["untrusted", "on-request", "never"] = Field(
        default="untrusted", description="When Codex asks. The agent's approval policy gives the answer."
    )

    @field_validator("command", "args", "env", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: _text(item) for name, item in value.items()}
        return [_text(item) for item in value] if isinstance(value, list | tuple) else value

    @field_validator("command", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path | SecretStr) else value

    def command_line(self) -> list[str]:
        words = [*self.command, *self.args]
        return words if "app-server" in words else [*self.command, "app-server", *self.args]

    def secrets(self) -> Iterator[str]:
        words = self.command_line()
        yield from (
            v for k, v in itertools.pairwise(words) if re.fullmatch(r"--?[\w-]+", k) and is_secret_name(k)
        )
        # Both --name=value and the name="value" that follows -c.
        pairs = [word.removeprefix("--config=").partition("=")[::2] for word in words]
        yield from (v.strip("\"'") for k, v in pairs if v and is_secret_name(k.rpartition(".")[2]))
        yield from (value for name, value in self.env.items() if is_secret_name(name))


def _text(value: Any) -> Any:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, Path) else value
