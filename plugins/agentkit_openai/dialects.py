"""This module describes how the services that speak OpenAI's protocols differ."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from agentkit.authoring import Family, Service

FEATURES = frozenset({"tools", "images", "documents", "output_schema"})


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Dialect:
    """A dialect is one service's way of speaking the protocols. The defaults are what nearly every server takes."""

    vendor: str
    service: Service
    features: frozenset[str] = FEATURES
    schema_with_tools: bool = False
    reports_cost: bool = False
    max_tokens_field: str = "max_tokens"
    probe_path: str | None = "/models"
    """Any path but /models checks only the key. With None, the probe asks the model for a few tokens."""
    renamed: Mapping[str, str | None] = field(default_factory=dict)
    """Chat fields that go by another name, or with None, that the service refuses."""
    call_ids: str | None = None
    """The pattern of the call ids that Chat Completions takes. With None, it takes any that is not empty."""
    reasoning: Literal["effort", "object", "thinking", "template"] = "effort"
    """How Chat Completions is told the setting `reasoning`."""
    needs_reasoning: bool = False
    """Whether every assistant message must have `reasoning_content`, even one that another model wrote."""
    strict_turns: bool = False
    """Whether an empty assistant message is refused, and a user's straight after a tool's."""
    pdf_as_url: bool = False
    fetches_files: bool = False
    """Whether a file's data may be a URL."""
    routes: bool = False
    """Whether its models have different makers, who refuse each other's signed reasoning."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Target:
    """A target is what a request's body depends on in the model that it is for.

    `origin` is the key of the model's opaque data, so that no other provider is sent that. `defaults` are
    fields of the body, and `hosted` says whether a vendor runs the server.
    """

    name: str
    origin: str
    dialect: Dialect
    defaults: Mapping[str, Any]
    hosted: bool
    family: Family

    @property
    def open_server(self) -> bool:
        """Whether this may be a server such as llama.cpp, which runs an open model."""
        known = self.hosted or self.family.maker in ("openai", "anthropic")
        return not known and self.dialect.vendor in ("openai", "llamacpp", "vllm", "local")


def service(base_url: str, prefix: str, *, path: str = "/v1", needs_key: bool = True) -> Service:
    """A service whose variables are `prefix`_BASE_URL and `prefix`_API_KEY."""
    return Service(
        base_url=base_url,
        url_variable=f"{prefix}_BASE_URL",
        api_path=path,
        request_path=("/chat/completions", "/responses"),
        key_variables=(f"{prefix}_API_KEY",),
        needs_key=needs_key,
    )


def call_id(id: str, pattern: str | None) -> str:
    """Return `id`, or if it does not fit `pattern`, nine letters and digits that always stand for it."""
    if re.fullmatch(pattern, id) if pattern else id:
        return id
    digest = hashlib.sha256(id.encode(errors="surrogatepass")).digest()
    return base64.b64encode(digest, b"Aa").decode()[:9]
