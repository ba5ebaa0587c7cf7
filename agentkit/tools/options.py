"""This module holds the schemas of the settings that choose and name an agent's tools."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field

from agentkit.contracts.settings import Settings

Policy = Annotated[
    Literal["allow", "deny", "ask"] | None,
    pydantic.WrapValidator(lambda value, check: value if callable(value) else check(value)),
]


class ToolsetOptions(Settings):
    """These are the options that every toolset takes, whatever its plugin."""

    prefix: str | None = Field(default=None, description='Put before each name: "gh" gives gh_search.')
    include: tuple[str, ...] | None = Field(
        default=None, description="Offer only these tools: names or globs."
    )
    exclude: tuple[str, ...] = Field(default=(), description="Never offer these tools: names or globs.")
    optional: bool = Field(default=False, description="If it fails, log that and go on without it.")
    approval: Policy = Field(default=None, description="The approval policy of its tools.")


class Selection(Settings):
    """The schema of the key `tool_selection`."""

    tool_selection: tuple[str, ...] | None = Field(default=None)
