"""This module lists the keywords of the builder's methods, for type checkers and editors.

`build()` checks their values.
"""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from pydantic import SecretBytes, SecretStr

from agentkit.contracts.stores import SearchMode, StateStore

Duration = float | str | timedelta


class LimitKeywords(TypedDict, total=False):
    """These are the keywords that set limits."""

    turns: int
    tool_calls: int | None
    parallel_tools: int
    tokens: int | None
    output_tokens: int | None
    cost: float | None
    timeout: Duration
    request_bytes: int
    response_bytes: int
    tool_result_bytes: int
    retries: int
    output_retries: int
    concurrent_runs: int
    open_timeout: Duration
    close_timeout: Duration


class ModelKeywords(TypedDict, total=False):
    """These are the keywords that set how a model is asked to answer."""

    temperature: float | None
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str]
    max_tokens: int | None
    parallel_tool_calls: bool | None
    reasoning: Literal["none", "minimal", "low", "medium", "high"] | None
    extra: Mapping[str, Any]
    prices: Mapping[str, Mapping[str, float | None]]
    tool_choice: str | None
    context_tokens: int | None
    hosted_tools: Sequence[str | Mapping[str, Any]] | None


class HistoryKeywords(TypedDict, total=False):
    """These are the keywords that set what a model is shown of a conversation."""

    name: str | None
    runs: int | None
    tokens: int | None
    summarize: bool
    compact: bool | float
    replay: Literal["acted", "completed", "stopped"]


class RecallKeywords(TypedDict, total=False):
    """These are the keywords that set how long-term memory is recalled."""

    scopes: Sequence[Literal["user", "agent"]]
    limit: int
    search: bool | SearchMode
    tools: bool


class AuditKeywords(TypedDict, total=False):
    """These are the keywords that set how journals are kept."""

    directory: str | os.PathLike[str] | None
    store: StateStore | str | Mapping[str, Any] | bool | None
    key: str | bytes | os.PathLike[str] | SecretStr | SecretBytes | None
    content: bool
