"""A family is a group of models that take the same requests. This module finds a model's, in the family table."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from agentkit.authoring.family_table import GROUPS, Row
from agentkit.contracts.settings import Count, Positive, Real, Settings

Effort = Literal["none", "minimal", "low", "default", "medium", "high"]

_RANKS = {"none": 0, "minimal": 1, "low": 2, "default": 2, "medium": 3, "high": 4}
_VERSION = r"(?P<major>\d)(?:[-.](?P<minor>\d{1,2}))?(?!\d)"


class Family(Settings):
    """A family says what a model takes. The defaults suit a model of which nothing is known."""

    like: str | None = Field(default=None, description="Another model's name, whose row is the start.")
    maker: str | None = Field(default=None, description="Who made it, such as openai, anthropic or google.")
    sampling: Literal["always", "unless_reasoning", "never"] = Field(
        default="always", description="When it takes temperature and top_p."
    )
    most_temperature: Real = Field(default=2, description="The highest temperature that it takes.")
    reasons: bool = Field(default=False, description="Whether it reasons when no effort is set.")
    efforts: tuple[Effort, ...] | None = Field(
        default=None, description="The values of reasoning that it takes; unless set, all."
    )
    thinking: Literal["effort", "budget"] = Field(
        default="effort", description="Whether it is told an effort or a number of tokens."
    )
    least_budget: Count = Field(default=0, description="The fewest tokens that it can be told to think for.")
    thinking_off: str = Field(
        default="disabled", description="Claude's type of thinking for the effort none."
    )
    alternating: bool = Field(default=False, description="Whether the user and the model must take turns.")
    late_system: bool = Field(
        default=True, description="Whether a system message may follow another message."
    )
    user_after_result: bool = Field(
        default=True, description="Whether a user may speak after a tool's result."
    )
    forced_tools: bool = Field(default=True, description="Whether it can be made to call a tool.")
    chat_tools: bool = Field(
        default=True, description="Whether it takes tools over Chat Completions while it reasons."
    )
    output_schema: bool = Field(default=False, description="Whether it takes a schema over the Messages API.")
    schema_with_tools: bool = Field(
        default=False, description="Whether it takes a schema beside tools over Gemini's API."
    )
    cache_points: bool = Field(default=False, description="Whether it takes cache points on Bedrock.")
    effort_field: str | None = Field(
        default=None, description="Where it takes an effort on Bedrock, such as reasoning.effort."
    )
    const: bool = Field(default=True, description="Whether a schema may use const.")
    property_names: str | None = Field(default=None, description="The pattern of a tool's parameter names.")
    most_unions: Count | None = Field(
        default=None, description="The most nullable or union fields in an output schema that it enforces."
    )
    most_optional: Count | None = Field(
        default=None, description="The most optional fields in such a schema."
    )
    search_billing: Literal["query", "prompt"] = Field(
        default="query", description="What Google bills a web search by."
    )
    max_output_tokens: Positive | None = Field(default=None, description="The largest allowance to send.")
    context_tokens: Positive | None = Field(default=None, description="Its window.")

    def effort(self, asked: str | None) -> str | None:
        """Return the nearest effort that the model takes, the higher of two as near, or None if it takes none."""
        if asked is None or self.efforts is None:
            return asked
        return min(
            self.efforts, key=lambda each: (abs(_RANKS[each] - _RANKS[asked]), -_RANKS[each]), default=None
        )

    def samples(self, effort: object) -> bool:
        """Return whether the model takes `temperature` and `top_p` beside the effort that is sent."""
        if self.sampling != "unless_reasoning":
            return self.sampling == "always"
        return not self.reasons if effort is None else effort == "none"


def family_of(model: str, overrides: Mapping[str, Family] = {}, *, host: str | None = None) -> Family:
    """Return what `model` takes on the service `host`. It goes by the name, so building needs no request.

    `overrides` is the provider's setting `families`, whose keys are names or globs.
    """
    own: dict[str, Any] = {}
    for pattern, given in overrides.items():
        if pattern == model or fnmatch.fnmatchcase(model.lower(), pattern.lower()):
            own |= given.model_dump(exclude_unset=True)
    name = (own.get("like") or model).lower()
    facts: dict[str, Any] = {}
    for group, rows in GROUPS.items():
        for row in rows if re.search(group, name) else ():
            if row.host in (None, host) and _fits(row, name):
                facts |= row.facts
    return Family.model_construct(**facts | own)


def _fits(row: Row, name: str) -> bool:
    """A name that matches with no version, such as an alias for the latest, counts as new."""
    if not (found := re.search(row.match.replace("{v}", _VERSION), name)):
        return False
    if row.since is None or found["major"] is None:
        return True
    return [int(found["major"]), int(found["minor"] or 0)] >= [*map(int, row.since.split("."))]
