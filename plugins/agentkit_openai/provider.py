"""The provider's settings, and its models."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, SecretStr

from agentkit import AgentError, Delta, Host, Model, ModelRequest, ModelResponse, hookimpl
from agentkit.authoring import Endpoint, HttpClient, HttpSettings, Service, failure
from agentkit_openai.chunks import ChunkReader
from agentkit_openai.requests import encode_request

_OPENAI = Service(
    base_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    request_path="/chat/completions",
    key_variables=("OPENAI_API_KEY",),
    header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
)
_FEATURES = frozenset({"tools", "images", "documents", "output_schema"})
_AZURE = (".azure.com", ".azure.us", ".azure.cn")
# What a server that has no list of models answers when asked for it.
_NO_LIST = (
    "endpoint_not_found",
    "model_not_found",
    "capability_not_supported",
    "bad_request",
    "malformed_response",
)
# The `owned_by` of vLLM and Ollama, which mind the name even when they have only one model.
_STRICT_OWNERS = ("vllm", "library")


class OpenAISettings(HttpSettings):
    """Settings of the provider `openai`."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = Field(
        default=None,
        description="The field for the output allowance: max_completion_tokens for OpenAI and Azure, "
        "and max_tokens elsewhere, unless set.",
    )


@dataclass(frozen=True, slots=True, eq=False)
class ChatModel:
    """One model. `origin` is the key of its opaque data, so that no other provider is sent that."""

    name: str
    client: HttpClient = field(repr=False)
    origin: str = field(repr=False)
    max_tokens_field: str = "max_tokens"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    features: frozenset[str] = _FEATURES

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        body = encode_request(request, self)
        reader = ChunkReader(request, emit, self.origin)
        try:
            return await self.client.stream(_OPENAI.request_path, body, reader.reply, reader.read)
        except AgentError as error:
            if error.detail == "incomplete_response" and reader.foreign:  # Trying again would not help.
                raise failure("malformed_response", native=reader.foreign) from None
            raise

    async def probe(self) -> None:
        """Check the server and the key, and the model's name where the server's list can tell."""
        endpoint = self.client.endpoint
        try:
            listing = await self.client.fetch("/models")
        except AgentError as error:
            # A key that depends on the run cannot be tried without one.
            keyless = callable(endpoint.settings.api_key) and error.http_status in (401, 403)
            if keyless or error.detail in _NO_LIST:
                return
            raise
        entries = listing.get("data") if isinstance(listing, dict) else listing
        # Azure lists its catalogue, not the deployments that requests name.
        if not isinstance(entries, list) or endpoint.host.endswith(_AZURE):
            return
        owners = {str(each.get("id")): each.get("owned_by") for each in entries if isinstance(each, dict)}
        if len(owners) <= 1 and not any(owner in _STRICT_OWNERS for owner in owners.values()):
            return
        spellings = (self.name, f"{self.name}:latest", f"models/{self.name}", self.name.rpartition(":")[0])
        if owners.keys().isdisjoint(spellings):
            raise failure("model_not_found", native=f"The server lists: {', '.join(owners)}")


@dataclass(frozen=True, slots=True)
class ChatProvider:
    """Offers any name: only the server knows which it has."""

    client: HttpClient
    origin: str = field(repr=False)
    max_tokens_field: str

    async def model(self, name: str) -> Model:
        return ChatModel(name, self.client, self.origin, self.max_tokens_field)


@hookimpl
@contextlib.asynccontextmanager
async def agentkit_open_provider(settings: OpenAISettings, host: Host) -> AsyncIterator[ChatProvider]:
    endpoint = Endpoint(settings, _OPENAI)
    modern = endpoint.is_vendor or endpoint.host.endswith(_AZURE)
    allowance = settings.max_tokens_field or ("max_completion_tokens" if modern else "max_tokens")
    async with HttpClient(endpoint) as client:
        yield ChatProvider(client, f"openai:{host.name}@{endpoint.host}", allowance)


@contextlib.asynccontextmanager
async def open_chat_model(
    name: str,
    *,
    base_url: str,
    api_key: str | None,
    defaults: Mapping[str, Any] = {},
    features: frozenset[str] | None = None,
) -> AsyncIterator[Model]:
    """Yield a model on a server that the caller runs. No proxy and no key from the environment is used.

    `defaults` are fields of the body, sent unless the request's settings set them.
    """
    # A model on a CPU can read a long prompt for many minutes before its first word.
    settings = OpenAISettings(base_url=base_url, api_key=SecretStr(api_key or ""), idle_timeout=3600)
    async with HttpClient(Endpoint(settings, _OPENAI, environment=False)) as client:
        offered = _FEATURES if features is None else features
        yield ChatModel(name, client, f"openai:{name}", defaults=dict(defaults), features=offered)
