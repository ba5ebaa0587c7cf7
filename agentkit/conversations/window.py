"""The window is how many earlier runs an agent's settings let a model see. Tokens are estimated here too."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import Field, field_validator
from pydantic_core import PydanticCustomError

from agentkit.contracts.messages import File, Message, ToolResult, encode_once, message_size
from agentkit.contracts.settings import Count, Settings
from agentkit.conversations.compaction import Placed, shortened

_BYTES_PER_TOKEN, _TOKENS_PER_FILE = 4, 1500


class HistorySettings(Settings):
    """These settings say what a run is shown of its conversation."""

    name: str | None = Field(
        default=None, pattern=r"\S", description="Agents that give one name share conversations."
    )
    runs: Count | None = Field(default=None, description="Show at most this many earlier runs.")
    tokens: Count | None = Field(
        default=None, description="Show as many earlier runs as fit in about this many tokens."
    )
    summarize: bool = Field(default=False, description="Keep a summary of the runs that no longer fit.")
    replay: Literal["acted", "completed", "stopped"] = Field(
        default="acted",
        description="acted: also show unfinished runs in which a tool had started. "
        "stopped: those, and runs that were stopped in the middle of a reply.",
    )
    compact: bool | float = Field(
        default=True,
        description="true: compact after a context overflow. "
        "A share such as 0.8: also before a request would fill that much of the window.",
    )

    @field_validator("compact")
    @classmethod
    def _is_a_share(cls, value: bool | float) -> bool | float:
        if not (isinstance(value, bool) or 0 < value <= 1):
            raise PydanticCustomError("share", "should be true, false, or a share of the window such as 0.8")
        return value

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        # A team member's identity hashes the repr, so a setting newer than 0.1.0 counts only when it is set.
        return (
            (name, value) for name, value in super().__repr_args__() if name != "compact" or value is not True
        )

    @property
    def shrinks(self) -> bool:
        return self.summarize or self.runs is not None or self.tokens is not None


def within(run: Sequence[Placed], most_tokens: int | None) -> Sequence[Placed]:
    """A run that alone is over the bound loses its results, and then all but its prompt and answer, if that helps."""
    if most_tokens is None or weigh(run) <= most_tokens:
        return run
    cleared = [(at, shortened(message, 0)) for at, message in run]
    answered = run[-1][1].role == "assistant" and len(run) > 1
    for smaller in (cleared, [run[0], run[-1]] if answered else cleared):
        if weigh(smaller) <= most_tokens:
            return smaller
    return run


def newest_that_fit(runs: Sequence[Sequence[Placed]], most_runs: int | None, most_tokens: int | None) -> int:
    """How many runs, counted from the last, are within both bounds."""
    count = len(runs) if most_runs is None else min(len(runs), most_runs)
    if most_tokens is not None:
        for taken in range(count):
            most_tokens -= weigh(runs[-1 - taken])
            if most_tokens < 0:
                return taken
    return count


def weigh(messages: Sequence[Placed]) -> int:
    return estimate_tokens([message for _, message in messages])


def estimate_tokens(messages: Sequence[Message]) -> int:
    """Each model counts differently, so this is a rule of thumb."""
    return sum(encode_once(messages, _tokens))


def _tokens(message: Message) -> int:
    files = [
        f
        for p in message.parts
        for f in (p.files if isinstance(p, ToolResult) else (p,))
        if isinstance(f, File)
    ]
    opaque = [file for file in files if not file.media_type.startswith("text/")]
    text = message_size(message) - sum(len(file.data or b"") for file in opaque)
    return 4 + text // _BYTES_PER_TOKEN + _TOKENS_PER_FILE * len(opaque)
