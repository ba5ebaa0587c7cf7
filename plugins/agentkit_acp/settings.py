"""Which agent to start, and how long to wait for it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr, field_validator

import agentkit
from agentkit.authoring import Seconds, is_secret_name

_Command = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [str(value)] if isinstance(value, str | Path) else value,
        json_schema_input_type=str | list[str],
    ),
]


class Settings(agentkit.Settings):
    """A program that speaks the Agent Client Protocol on its standard input and output."""

    command: _Command = Field(
        min_length=1, repr=False, description="The program, or a list of it and its first arguments."
    )
    args: tuple[str, ...] = Field(default=(), repr=False, description="Its arguments. No shell reads them.")
    env: dict[str, str] = Field(
        default_factory=dict, repr=False, description="Added to its minimal environment."
    )
    cwd: Path | None = Field(default=None, description="Its working folder; by default the config's.")
    connect_timeout: Seconds = Field(default=50, description="Time for it to start, and to open a session.")

    @field_validator("command", "args", "env", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: _text(item) for name, item in value.items()}
        return [_text(item) for item in value] if isinstance(value, list | tuple) else value

    def secrets(self) -> Iterator[str]:
        words = (*self.command, *self.args)
        options = [*itertools.pairwise(words), *(word.partition("=")[::2] for word in words)]
        yield from (v for k, v in options if re.fullmatch(r"--?[\w-]+", k) and is_secret_name(k))
        yield from (value for name, value in self.env.items() if is_secret_name(name))


def _text(value: Any) -> Any:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, Path) else value
