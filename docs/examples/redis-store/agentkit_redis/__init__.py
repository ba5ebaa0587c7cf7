"""A store that keeps its logs in Redis or Valkey."""

import contextlib
import re
from collections.abc import AsyncIterator
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_core import PydanticCustomError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

import agentkit
from agentkit.authoring import Seconds
from agentkit_redis.failures import classified
from agentkit_redis.store import RedisStore

# The client lets a URL override any option, among them the decoding and retries that the store relies on.
_URL_OPTIONS = {"db", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}


class Settings(agentkit.Settings):
    url: SecretStr = Field(
        description="redis://user:password@host:port/db, or rediss:// for TLS, or unix:///path."
    )
    namespace: str = Field(
        default="agentkit", pattern=r"^[A-Za-z0-9_.:-]+$", description="Keeps apart stores in one database."
    )
    timeout: Seconds = Field(default=10, description="Time to connect, and to wait for a reply.")
    connections: int = Field(default=16, gt=0, description="Calls at once; others wait.")

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        if not _usable(url.get_secret_value().strip()):
            raise PydanticCustomError(
                "url",
                "should be like redis://:password@host:6379/0, with the password percent-encoded, "
                f"and no options but {', '.join(sorted(_URL_OPTIONS))}",
            )
        return url


def _usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    options = parse_qs(parts.query)
    allowed = _URL_OPTIONS if parts.scheme == "rediss" else {"db"}
    if parts.fragment or options.keys() - allowed or not options.get("db", ["0"])[0].isdecimal():
        return False
    if url.startswith("unix://"):
        return bool(parts.path)
    # The client would take a missing host as localhost, and a misspelt database as 0.
    located = parts.hostname and port != 0 and re.fullmatch(r"/?[0-9]*", parts.path)
    return url.startswith(("redis://", "rediss://")) and bool(located)


@agentkit.hookimpl
@contextlib.asynccontextmanager
async def agentkit_open_store(settings: Settings, host: agentkit.Host) -> AsyncIterator[agentkit.StateStore]:
    url = settings.url.get_secret_value()
    if password := urlsplit(url).password:
        host.add_secret(password)
        host.add_secret(unquote(password))
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=settings.connections,
        timeout=settings.timeout,
        socket_timeout=settings.timeout,
        socket_connect_timeout=settings.timeout,
        # An append that is sent again after a lost reply would conflict with itself.
        retry=Retry(NoBackoff(), 0),
    )
    async with contextlib.aclosing(Redis.from_pool(pool)) as client:
        with classified():
            await client.ping()
        yield RedisStore(client, settings.namespace)
