"""This module holds the provider, its settings and its models."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, SecretStr

from agentkit import (
    AgentError,
    Delta,
    Embedder,
    File,
    Host,
    Limits,
    Message,
    Model,
    ModelRequest,
    ModelResponse,
    hookimpl,
)
from agentkit.authoring import (
    Endpoint,
    FittedRequest,
    HttpClient,
    HttpSettings,
    encode_once,
    environment,
    failure,
    family_of,
    load_json,
)
from agentkit_openai.chunks import ChunkReader, broken_call
from agentkit_openai.dialects import FEATURES, Dialect, Target, service
from agentkit_openai.hosted import HOSTED
from agentkit_openai.requests import encode_request

if TYPE_CHECKING:
    from agentkit_openai.response_events import EventReader

_OPENAI = Dialect(
    vendor="openai",
    service=replace(
        service("https://api.openai.com", "OPENAI"),
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    ),
)
# What holds where OpenAI's own software answers, and not on every server that copies its protocol.
OWN_HOST: Mapping[str, Any] = {
    "max_tokens_field": "max_completion_tokens",
    "schema_with_tools": True,
    "call_ids": r"(?s).{1,40}",
}
_AZURE = (".azure.com", ".azure.us", ".azure.cn")
# What a server that has no list of models answers when asked for it.
_NO_LIST = (
    "endpoint_not_found",
    "model_not_found",
    "capability_not_supported",
    "bad_request",
    "malformed_response",
)
# What Azure answers for a deployment, a region or a dated API that has no Responses.
_NO_RESPONSES = (
    r"(?i)OperationNotSupported|operation is unsupported|model (is )?not supported"
    r"|responses api is (not|enabled only)"
    r'|"choices"'  # from a gateway that knows only Chat Completions
)
# The `owned_by` of vLLM and Ollama, which mind the name even when they have only one model.
_STRICT_OWNERS = ("vllm", "library")


class OpenAISettings(HttpSettings):
    """These are the settings of the provider `openai` and of its presets."""

    api: Literal["responses", "chat"] | None = Field(
        default=None,
        description="The protocol: responses for OpenAI and Azure, and chat elsewhere, unless set.",
    )
    schema_with_tools: bool | None = Field(
        default=None,
        description="Whether the server still calls tools under an output schema: true for OpenAI and Azure, "
        "and false elsewhere, unless set.",
    )
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = Field(
        default=None,
        description="The field for the output allowance: max_completion_tokens for OpenAI, Azure and Groq, "
        "and max_tokens elsewhere, unless set.",
    )


@dataclass(slots=True, eq=False)
class OpenAIModel:
    """This is one model behind either of OpenAI's protocols.

    `origin` is the key of its opaque data, so that no other provider is sent that.
    """

    asks_again = True
    name: str
    client: HttpClient = field(repr=False)
    origin: str = field(repr=False)
    dialect: Dialect = field(repr=False)
    api: str = "chat"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    chat: OpenAIModel | None = field(default=None, repr=False)
    """The same model over Chat Completions, for what a deployment cannot do over Responses."""
    _chat_only: bool = field(default=False, repr=False)
    _llamacpp: bool | None = field(default=None, repr=False)
    target: Target = field(init=False, repr=False)

    def __post_init__(self) -> None:
        family = family_of(self.name, self.client.endpoint.settings.families, host=self.vendor)
        self.target = Target(self.name, self.origin, self.dialect, self.defaults, self.hosted, family)

    @property
    def context_tokens(self) -> int | None:
        return self.target.family.context_tokens

    @property
    def max_output_tokens(self) -> int | None:
        return self.target.family.max_output_tokens

    @property
    def features(self) -> frozenset[str]:
        return self.dialect.features

    @property
    def vendor(self) -> str:
        return self.dialect.vendor

    @property
    def schema_with_tools(self) -> bool:
        return self.dialect.schema_with_tools

    @property
    def reports_cost(self) -> bool:
        return self.dialect.reports_cost

    @property
    def hosted(self) -> bool:
        """Whether a vendor runs the server."""
        return self.client.endpoint.is_vendor and self.dialect.service.needs_key

    async def complete(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ModelResponse:
        if self.chat and (self._chat_only or _needs_chat(request)):
            return await self.chat.complete(request, emit)
        fitted = FittedRequest(
            request,
            self.target.family,
            grammar=self.target.open_server,
            hosted=HOSTED if self.api == "responses" else (),
        )
        request, reader = fitted.request, None
        try:
            reader, body = await self._prepare(request, emit)
            return fitted.restore(await self._send(reader, body))
        except AgentError as error:
            said = error.reveal()
            if (reader and reader.reply.has_text) or error.usage:
                raise
            if self.chat and (error.detail == "endpoint_not_found" or re.search(_NO_RESPONSES, said)):
                response = await self.chat.complete(request, emit)
                self._chat_only = True
            elif self.api == "responses" and re.search(
                "(?i)invalid_encrypted_content|container is expired", said
            ):
                response = await self._send(*await self._prepare(request, emit, reasoning=False))
                marked = replace(response.message, metadata={"reasoning_restart": self.origin})
                response = replace(response, message=marked)
            elif error.detail == "malformed_response" and '"tool_use_failed"' in said:
                told = replace(request, messages=(*request.messages, _fault(said)))
                try:
                    response = await self._send(*await self._prepare(told, emit))
                except AgentError as again:
                    raise (error if again.detail == "bad_request" else again) from None
            else:
                raise
        return fitted.restore(response)

    async def _prepare(
        self, request: ModelRequest, emit: Callable[[Delta], None], *, reasoning: bool = True
    ) -> tuple[ChunkReader | EventReader, bytes]:
        """Return the reader for a request's reply, and its body."""
        if self.api == "chat":
            return ChunkReader(request, emit, self.origin), encode_request(request, self.target)
        from agentkit_openai.response_events import EventReader
        from agentkit_openai.response_requests import encode_response_request, response_fields

        llamacpp = request.output_schema is not None and await self._is_llamacpp(request)
        fields = response_fields(request, self.target, llamacpp=llamacpp)
        body = encode_response_request(fields, request, self.target, reasoning=reasoning)
        # llama.cpp calls a reply complete even when the allowance has cut it.
        cut_at = None if self.hosted else fields.get("max_output_tokens")
        return EventReader(request, emit, self.origin, cut_at, fields.get("tools") or (), body), body

    async def _send(self, reader: ChunkReader | EventReader, body: bytes) -> ModelResponse:
        path = "/chat/completions" if self.api == "chat" else "/responses"
        try:
            response = await self.client.stream(path, body, reader.reply, reader.read)
        except AgentError as error:
            if error.detail == "incomplete_response" and reader.foreign:  # Trying again would not help.
                raise failure("malformed_response", native=reader.foreign) from None
            # Groq reports the model's broken tool call as a fault of the request.
            if error.detail == "bad_request" and '"tool_use_failed"' in error.reveal():
                broken = broken_call(error.reveal())
                broken.usage = error.usage
                raise broken from None
            raise
        if self.api == "responses" and reader.reply.finish is None:  # A bare [DONE] does not end one.
            raise failure("incomplete_response")
        if self.reports_cost or response.usage.cost is None:
            return response
        # Another server's `cost` may be in any currency.
        return replace(response, usage=replace(response.usage, cost=None))

    async def _is_llamacpp(self, request: ModelRequest) -> bool:
        """Ask a server of unknown make, once, who owns its models."""
        if self.hosted or self.vendor != "openai":
            return self.vendor == "llamacpp"
        if self._llamacpp is None:
            try:
                listing = await self.client.fetch("/models", run=request.run)
            except AgentError as error:
                self._llamacpp = None if error.retryable else False
            else:
                self._llamacpp = any(each.get("owned_by") == "llamacpp" for each in _entries(listing))
        return bool(self._llamacpp)

    async def probe(self) -> None:
        """Check the server and the key, and the model's name where the server can tell."""
        endpoint, path = self.client.endpoint, self.dialect.probe_path
        try:
            if path is None:
                request = ModelRequest([Message("user", "Hi")], limits=Limits(output_tokens=16))
                await self.complete(request, lambda delta: None)
                return
            listing = await self.client.fetch(path)
        except AgentError as error:
            # A key that depends on the run cannot be tried without one.
            keyless = callable(endpoint.settings.api_key) and error.http_status in (401, 403)
            # A model that reasons can refuse so small an allowance.
            if keyless or error.detail in (_NO_LIST if path else ("bad_request",)):
                return
            raise
        # Azure lists its catalogue, not the deployments that requests name.
        if path != "/models" or endpoint.host.endswith(_AZURE):
            return
        owners = {str(each.get("id")): each.get("owned_by") for each in _entries(listing)}
        if len(owners) <= 1 and not any(owner in _STRICT_OWNERS for owner in owners.values()):
            return
        spellings = (self.name, f"{self.name}:latest", f"models/{self.name}", self.name.rpartition(":")[0])
        if owners.keys().isdisjoint(spellings):
            raise failure("model_not_found", native=f"The server lists: {', '.join(owners)}")


def _needs_chat(request: ModelRequest) -> bool:
    """Whether the request has something that only Chat Completions takes."""
    return bool(request.settings.stop) or any(encode_once(request.messages, _has_audio))


def _has_audio(message: Message) -> bool:
    return any(isinstance(part, File) and part.media_type.startswith("audio/") for part in message.parts)


def _fault(refusal: str) -> Message:
    """Tell the model why Groq could not use its tool call."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        error = load_json(refusal[refusal.index("{") :])
        error = error.get("error", error)
        refusal = f"{error['message']}\nYou wrote: {error.get('failed_generation', '')}"
    return Message("user", f"Your tool call was not valid: {refusal[:2000]}\nTry again.")


def _entries(listing: object) -> list[dict[str, Any]]:
    entries = listing.get("data") if isinstance(listing, dict) else listing
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


@dataclass(slots=True, eq=False)
class OpenAIProvider:
    """This provider offers a model of any name, since only the server knows which it has."""

    client: HttpClient
    origin: str = field(repr=False)
    dialect: Dialect = field(repr=False)
    api: str | None
    """None on Azure, where it depends on the model."""

    async def model(self, name: str) -> Model:
        if self.api:
            return self._model(name, self.api)
        chat = self._model(name, "chat")
        family, preset = chat.target.family, bool(self.dialect.service.domains)
        if family.chat_tools and not (preset and family.maker in (None, "openai")):
            return chat
        return replace(self._model(name, "responses"), chat=chat)

    def _model(self, name: str, api: str) -> OpenAIModel:
        # Encrypted or signed reasoning is of use only to the model that made it.
        bound = api == "responses" or self.dialect.routes
        origin = f"{self.origin}/{api}/{name}" if bound else self.origin
        return OpenAIModel(name, self.client, origin, self.dialect, api)

    async def embedder(self, name: str) -> Embedder:
        from agentkit.authoring import BatchEmbedder

        async def ask(texts: list[str]) -> object:
            body = {"model": name, "input": texts, "encoding_format": "float"}
            entries = (await self.client.fetch("/embeddings", body))["data"]
            if all(entry.get("index") is None for entry in entries):
                return [entry["embedding"] for entry in entries]
            # Servers that are built on protocol buffers leave out an index of 0.
            entries.sort(key=lambda entry: entry.get("index", 0))
            if [entry.get("index", 0) for entry in entries] != list(range(len(entries))):
                raise failure("malformed_response", "the embedder's reply repeats or skips an index")
            return [entry["embedding"] for entry in entries]

        # A token is at least a byte, so the bytes keep a request under a service's cap on tokens.
        texts, size = (128, 250_000) if self.dialect.vendor in ("openai", "azure") else (32, 16_000)
        texts = texts if self.client.endpoint.is_vendor else 32
        identity = f"openai:{name}@{self.client.endpoint.host}"
        return BatchEmbedder(identity, ask, max_texts=texts, max_bytes=size)


@contextlib.asynccontextmanager
async def open_provider(
    dialect: Dialect, settings: OpenAISettings, host: Host
) -> AsyncIterator[OpenAIProvider]:
    """Yield a provider for the service that `dialect` describes."""
    home = dialect.service
    if callable(settings.api_key):  # Azure takes an expiring token only here, and takes a key here too.
        home = replace(home, key_header="Authorization", key_prefix="Bearer ")
    endpoint = Endpoint(settings, home)
    api: str | None = settings.api or ("responses" if dialect is _OPENAI and endpoint.is_vendor else "chat")
    if dialect is _OPENAI and (endpoint.is_vendor or endpoint.host.endswith(_AZURE)):
        dialect = replace(dialect, vendor="openai" if endpoint.is_vendor else "azure", **OWN_HOST)
    address = settings.base_url or environment().get(home.url_variable or "", "")
    if dialect.vendor == "azure" and not (
        settings.api or re.search("/chat/completions|/deployments/", address)
    ):
        api = None
    if given := settings.model_dump(include={"max_tokens_field", "schema_with_tools"}, exclude_none=True):
        dialect = replace(dialect, **given)
    async with HttpClient(endpoint) as client:
        yield OpenAIProvider(client, f"openai:{host.name}@{endpoint.host}", dialect, api)


@hookimpl
@contextlib.asynccontextmanager
async def agentkit_open_provider(settings: OpenAISettings, host: Host) -> AsyncIterator[OpenAIProvider]:
    async with open_provider(_OPENAI, settings, host) as provider:
        yield provider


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
    dialect = replace(_OPENAI, vendor="local", features=FEATURES if features is None else features)
    async with HttpClient(Endpoint(settings, dialect.service, environment=False)) as client:
        yield OpenAIModel(name, client, f"openai:{name}", dialect, defaults=dict(defaults))
