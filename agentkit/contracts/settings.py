"""This module defines the base of every settings schema, and the schemas of limits and model settings."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, WithJsonSchema
from pydantic_core import PydanticCustomError

# pydantic reads every installed package's entry points for its first schema, and fails once if any of them
# is malformed. Let that one failure be this one.
with contextlib.suppress(Exception):
    pydantic.create_model("First")

_NEWER = ("tool_choice", "context_tokens", "hosted_tools")
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticCustomError("number", "should be a number, not true or false")
    return value


def as_seconds(value: Any) -> Any:
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if not isinstance(value, str):
        return _not_a_flag(value)
    with contextlib.suppress(ValueError):
        return float(value)
    term = r"\s*(\d{1,12}(?:\.\d+)?|\.\d+)\s*([a-z]+)"
    text = value.strip().lower()
    if re.fullmatch(f"(?:{term}){{1,5}}", text):
        with contextlib.suppress(KeyError):
            terms = re.findall(term, text)
            return sum(
                float(count) * _UNITS[unit if unit in _UNITS else unit.removesuffix("s")]
                for count, unit in terms
            )
    raise PydanticCustomError("duration", "should be a number of seconds, or a time such as 30s, 2m or 1h30m")


Seconds = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False),
    BeforeValidator(as_seconds),
    WithJsonSchema({"type": ["number", "string"]}),
]
"""A time above zero: seconds, or text such as `30s` or `2m`."""

Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]


class Settings(pydantic.BaseModel):
    """This is the base of a plugin's settings. They are frozen, and unknown keys are refused.

    A relative `Path` starts at the config file's folder, and a `SecretStr` is stripped and masked.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
    )

    @pydantic.model_validator(mode="after")
    def _tidy_values(self, info: pydantic.ValidationInfo) -> Any:
        context = info.context or {}

        def folder(path: Path) -> Path | None:
            found: Path | None = context.get("folders", {}).get(path, context.get("folder"))
            return found

        vars(self).update({name: _tidy(value, folder) for name, value in vars(self).items()})
        return self


def _tidy(value: Any, folder_of: Callable[[Path], Path | None], depth: int = 6) -> Any:
    """Whatever needs no change stays the same object."""
    if type(value) is pydantic.SecretStr:
        text = value.get_secret_value()
        return value if text == text.strip() else pydantic.SecretStr(text.strip())
    if isinstance(value, Path) and (folder := folder_of(value)) is not None:
        path = value.expanduser()
        # A file saved on Windows says `.\docs`.
        if "\\" in str(path) and not (folder / path).exists():
            path = Path(str(path).replace("\\", "/"))
        return value if folder / path == value else folder / path
    items: dict[Any, Any]
    if type(value) in (list, tuple, dict):
        items = value if type(value) is dict else dict(enumerate(value))
    elif isinstance(value, pydantic.BaseModel) and not isinstance(value, Settings):
        items = vars(value)
    else:
        return value
    tidied = ((key, old, _tidy(old, folder_of, depth - 1)) for key, old in items.items() if depth)
    if not (changed := {key: new for key, old, new in tidied if new is not old}):
        return value
    if isinstance(value, pydantic.BaseModel):
        return value.model_copy(update=changed)
    return items | changed if type(value) is dict else type(value)((items | changed).values())


class Limits(Settings):
    """Limits say what one run may use, and how long an agent may take to open and close."""

    turns: Count = Field(default=50, description="Model calls in a run, not counting retries.")
    tool_calls: Count | None = Field(default=None, description="Tool calls in a run.")
    parallel_tools: Positive = Field(default=16, description="Tools of one run that work at the same time.")
    tokens: Count | None = Field(default=None, description="Input plus output tokens in a run.")
    output_tokens: Positive | None = Field(default=None, description="Output tokens of one model call.")
    cost: Real | None = Field(default=None, ge=0, description="US dollars for a run.")
    timeout: Seconds = Field(
        default=3600, le=86400, description="Working time of a run; waiting is not counted."
    )
    request_bytes: Positive = Field(default=32 * 2**20, description="Size of one request to a model.")
    response_bytes: Positive = Field(default=32 * 2**20, description="Size of one reply from a model.")
    tool_result_bytes: Positive = Field(
        default=2**18, description="Text of one tool result; more is cut, with a note."
    )
    retries: Count = Field(default=2, description="Extra attempts at a model call whose failure can pass.")
    output_retries: Count = Field(
        default=2, description="Corrections asked for when typed output is invalid."
    )
    concurrent_runs: Positive = Field(default=1000, description="Runs at once; others wait.")
    open_timeout: Seconds = Field(
        default=60, description="Time for a component to open; progress restarts it."
    )
    close_timeout: Seconds = Field(default=10, description="Time for all closing together.")


class Price(Settings):
    """A price is in US dollars for a million tokens."""

    input: Real = Field(ge=0)
    output: Real = Field(ge=0)
    cached: Real | None = Field(
        default=None, ge=0, description="Input read from a cache; by default as input."
    )
    cache_write: Real | None = Field(
        default=None, ge=0, description="Input written to one; by default as input."
    )


HostedType = Literal["web_search", "code_execution", "image_generation"]


class HostedTool(Settings):
    """A hosted tool is one that the model's service runs itself."""

    type: HostedType
    domains: tuple[str, ...] = Field(default=(), description="For web_search: the only sites to search.")
    options: dict[str, Any] = Field(default_factory=dict, description="The service's own fields of the tool.")

    @pydantic.model_validator(mode="after")
    def _check_domains(self) -> Self:
        if self.domains and self.type != "web_search":
            raise PydanticCustomError("domains", "only web_search takes domains")
        return self


def _as_hosted_tools(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    return [
        {"type": each} if isinstance(each, str) else each
        for each in ([value] if isinstance(value, str) else value)
    ]


class ModelSettings(Settings):
    """These settings say how a model is asked to answer. None leaves the choice to the provider."""

    temperature: Real | None = Field(default=None, ge=0, le=2, description="Randomness of the answer.")
    top_p: Real | None = Field(default=None, ge=0, le=1, description="Share of probability to sample from.")
    seed: int | None = Field(default=None, description="Makes sampling repeatable, where the service can.")
    stop: Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)] = Field(
        default=(), description="Text that ends the answer."
    )
    max_tokens: Positive | None = Field(
        default=None, description="The same as the limit output_tokens; the lower wins."
    )
    parallel_tool_calls: bool | None = Field(
        default=None, description="Whether one turn may call several tools."
    )
    reasoning: Literal["none", "minimal", "low", "medium", "high"] | None = Field(
        default=None, description="How much the model thinks before it answers."
    )
    extra: dict[str, Any] = Field(default_factory=dict, description="Added to the request's body as it is.")
    prices: dict[str, Price] = Field(
        default_factory=dict, description="Prices by model, in place of the table's."
    )
    tool_choice: str | None = Field(
        default=None,
        min_length=1,
        description="auto, none, required or a tool's name. A forced choice holds for a run's first turn.",
    )
    context_tokens: Positive | None = Field(
        default=None,
        description="The model's window, where the provider or the price table does not know it.",
    )
    hosted_tools: Annotated[
        tuple[HostedTool, ...] | None,
        BeforeValidator(_as_hosted_tools, json_schema_input_type=list[HostedType | HostedTool] | None),
    ] = Field(
        default=None, description="Tools that the service runs: web_search, code_execution, image_generation."
    )

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """A team member's identity hashes this text, so a setting newer than 0.1.0 shows only when it is set."""
        return (
            (name, value)
            for name, value in super().__repr_args__()
            if value is not None or name not in _NEWER
        )
