"""This module decides where a provider's requests go, and which credentials may go with them."""

import base64
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from agentkit.authoring.families import Family
from agentkit.authoring.variables import env_file_hint
from agentkit.authoring.variables import environment as plugin_variables
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.redaction import add_secret, is_secret_name, safe_name
from agentkit.contracts.settings import Positive, Seconds, Settings

KeyFunction = Callable[[RunContext], str | Awaitable[str | None] | None]

_NOT_A_URL = "should be an http:// or https:// address, such as http://localhost:8000/v1"
_NOT_FOR_A_HEADER = "cannot go in a header: it holds a line break, or a character outside printable ASCII"


class HttpSettings(Settings):
    """These are the settings of every provider that speaks HTTP. Subclass them to add more."""

    base_url: str | None = Field(default=None, repr=False, description="The address of the API.")
    api_key: SecretStr | SkipJsonSchema[KeyFunction] | None = Field(
        default=None,
        repr=False,
        description="The key. In code it may be a function of the run's context. Empty sends none.",
    )
    headers: dict[str, SecretStr] = Field(default_factory=dict, description="Added to every request.")
    connect_timeout: Seconds = Field(default=10, description="Time to connect to the server.")
    idle_timeout: Seconds = Field(default=600, description="Time to wait for the next piece of a reply.")
    requests_per_minute: Positive | None = Field(
        default=None, description="Requests in any minute, by all runs together; more wait their turn."
    )
    tokens_per_minute: Positive | None = Field(
        default=None, description="Input plus output tokens in any minute; more wait their turn."
    )
    families: dict[str, Family] = Field(
        default_factory=dict,
        description="What a model takes, by its name or a glob, over the built-in table.",
    )

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None and _split(url) is None:
            raise PydanticCustomError("url", _NOT_A_URL)
        return url

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: object) -> object:
        if isinstance(key, SecretStr) and not _fits_header(key.get_secret_value().strip()):
            raise PydanticCustomError("header", _NOT_FOR_A_HEADER)
        return key

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise PydanticCustomError("header", "a name should be letters, digits and hyphens")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise PydanticCustomError("header", "Content-Length and Transfer-Encoding cannot be set")
            if not _fits_header(value.get_secret_value().strip()):
                problem = f"the value of {safe_name(name)} {_NOT_FOR_A_HEADER}"
                raise PydanticCustomError("header", "{problem}", {"problem": problem})
        return headers


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """A service is a vendor's defaults. `header_variables` maps a header to the variable that fills it.

    `request_path` is dropped from the end of a base URL, since people paste the whole address of an endpoint.
    `api_path`, such as `/api/v1`, completes one that has no path, or only the start of that one.
    `domains` are the endings of further hosts of the vendor's. With no `base_url`, users must give one.
    """

    base_url: str
    url_variable: str | None = None
    request_path: str | tuple[str, ...] = ""
    api_path: str = ""
    domains: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = "Authorization"
    key_prefix: str = "Bearer "
    needs_key: bool = True
    headers: Mapping[str, str] = field(default_factory=dict)
    header_variables: Mapping[str, str] = field(default_factory=dict)


class Endpoint:
    """An endpoint is a provider's settings, resolved once against its service's defaults and the environment.

    What the environment holds goes only to the service's own host, or to the one in its `url_variable`.
    With `environment=False`, no variable is read and no proxy is used.
    """

    def __init__(self, settings: HttpSettings, service: Service, *, environment: bool = True) -> None:
        variables: Mapping[str, str] = plugin_variables() if environment else {}
        named = variables.get(service.url_variable, "").strip() if service.url_variable else ""
        url = _split(settings.base_url or named or service.base_url)
        if not (settings.base_url or named or service.base_url):
            hint = "Set base_url" + (
                f", or the variable {service.url_variable}." if service.url_variable else "."
            )
            raise AgentError("invalid_config", "no address was given", hint=hint)
        if url is None:
            raise AgentError("invalid_config", f"{service.url_variable or 'base_url'} {_NOT_A_URL}")
        self.settings = settings
        self.host = url.hostname or ""
        self.is_vendor = _is_within(url, urlsplit(service.base_url)) or (
            url.scheme == "https" and self.host.endswith(service.domains)
        )
        """Whether this is the service's own host, and not another that speaks its protocol."""
        self.is_loopback = _is_loopback(self.host)
        """Whether the server is on this machine."""
        self.proxy = _proxy(url, variables)
        self._service = service
        path = _base_path(url.path.rstrip("/"), service)
        self._base = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
        self._query = url.query
        _hide_credentials(url)

        home = _split(named) if named else None
        trusted = self.is_vendor or (home is not None and _origin(home) == _origin(url))
        self._headers = self._fixed_headers(url, variables if trusted else {})
        key = settings.api_key
        self._key_function = key if callable(key) else None
        self.has_key = bool(key) or any(map(is_secret_name, self._headers))
        if self.is_vendor and service.needs_key and not self.has_key:
            where = "".join(f", or the variable {name}" for name in service.key_variables[:1])
            hint = (
                env_file_hint(service.key_variables)
                or f"Set api_key{where}. For another server, set base_url."
            )
            raise AgentError("invalid_config", "no API key was given", detail="missing_api_key", hint=hint)

    def url(self, path: str) -> str:
        """Return the address of `path`, which may have a query. Quote the names that you put in it."""
        query = ("&" if "?" in path else "?") + self._query if self._query else ""
        return self._base + path + query

    async def headers(self, run: RunContext | None) -> Mapping[str, str]:
        """Return the headers of one request. Without a run, a key function is not asked."""
        if self._key_function is None or run is None:
            return self._headers
        try:
            key: object = self._key_function(run)
            key = await key if inspect.isawaitable(key) else key
        except AgentError:
            raise
        except Exception as exc:
            message = f"the api_key function raised {safe_name(type(exc).__name__)}"
            raise AgentError("integration", message, phase="request", native=exc) from None
        key = key.get_secret_value() if isinstance(key, SecretStr) else key
        if not isinstance(key, str | None):
            raise AgentError("invalid_config", "the api_key function should return text", phase="request")
        return self._headers | self._key_header(key or "", "the api_key function's result", lasting=False)

    def _fixed_headers(self, url: SplitResult, variables: Mapping[str, str]) -> dict[str, str]:
        """Later sources win: the service, the environment, the URL, `api_key`, then `headers`."""
        service, key = self._service, self.settings.api_key
        headers = {
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": "agentkit",
        }
        headers |= {name.title(): value for name, value in service.headers.items()}
        for name, variable in service.header_variables.items():
            if value := _checked(variables.get(variable, ""), variable):
                headers[name.title()] = value
        for variable in service.key_variables if key is None else ():
            if found := self._key_header(variables.get(variable, ""), variable):
                headers |= found
                break
        if url.username or url.password:
            headers["Authorization"] = f"Basic {_basic(url)}"
        if isinstance(key, SecretStr):
            headers |= self._key_header(key.get_secret_value(), "api_key")
        for name, secret in self.settings.headers.items():
            if value := _checked(secret.get_secret_value(), "a header's value"):
                headers[name.title()] = value
                if is_secret_name(name):
                    add_secret(value.split()[-1])  # A server quotes the token without its "Bearer".
        return headers

    def _key_header(self, key: str, source: str, *, lasting: bool = True) -> dict[str, str]:
        key = _checked(key, source, lasting=lasting)
        return {self._service.key_header.title(): self._service.key_prefix + key} if key else {}


def _base_path(path: str, service: Service) -> str:
    endings = service.request_path
    for ending in (endings,) if isinstance(endings, str) else endings:
        if ending and path.endswith(ending):
            return path.removesuffix(ending)
    return service.api_path if f"{service.api_path}/".startswith(f"{path}/") else path


def _checked(secret: str, source: str, *, lasting: bool = True) -> str:
    secret = secret.strip()
    add_secret(secret, lasting=lasting)
    if not _fits_header(secret):
        raise AgentError("invalid_config", f"{source} {_NOT_FOR_A_HEADER}", hint="Copy it again.")
    return secret


def _fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _split(text: str) -> SplitResult | None:
    text = text.strip()
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return None
    return url if usable and text.isprintable() and not {" ", "\\"} & set(url.netloc) else None


def _origin(url: SplitResult) -> tuple[str, int, str]:
    return url.scheme, url.port or (443 if url.scheme == "https" else 80), url.hostname or ""


def _is_within(url: SplitResult, home: SplitResult) -> bool:
    """Regional hosts count, such as eu.api.openai.com."""
    return _origin(url)[:2] == _origin(home)[:2] and f".{url.hostname}".endswith(f".{home.hostname}")


def _basic(url: SplitResult) -> str:
    return base64.b64encode(unquote(f"{url.username or ''}:{url.password or ''}").encode()).decode()


def _hide_credentials(url: SplitResult) -> None:
    if secret := url.password or url.username:
        for form in (secret, unquote(secret), _basic(url)):
            add_secret(form)
    for name, value in parse_qsl(url.query):
        if is_secret_name(name) or name.lower() in ("sig", "signature", "code"):
            add_secret(value)


def _proxy(url: SplitResult, variables: Mapping[str, str]) -> str | None:
    def read(name: str) -> str:
        return variables.get(name, variables.get(name.upper(), "")).strip()

    name = f"{url.scheme}_proxy" if read(f"{url.scheme}_proxy") else "all_proxy"
    address = read(name)
    if not address or any(_exempts(entry, url) for entry in read("no_proxy").replace(",", " ").split()):
        return None
    proxy = _split(address if "://" in address else f"http://{address}")
    if proxy is None and address.lower().startswith("socks") and _is_loopback(url.hostname or ""):
        return None
    if proxy is None:
        hint = "Change it, or name the server's host in NO_PROXY."
        raise AgentError("invalid_config", f"{name.upper()} should be an http(s):// proxy", hint=hint)
    _hide_credentials(proxy)
    return proxy.geturl()


def _is_loopback(host: str) -> bool:
    return re.fullmatch(r"(.+\.)?localhost\.?|127(\.\d+){3}|::1|0\.0\.0\.0", host) is not None


def _exempts(entry: str, url: SplitResult) -> bool:
    """Whether an entry of NO_PROXY covers `url`: `*`, a domain with or without a port, or a network."""
    import ipaddress

    _, port, host = _origin(url)
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.lower().removesuffix(f":{port}").lstrip("*.").strip("[]")
        return entry == "*" or f".{host}".endswith(f".{domain}")
