"""This module holds the HTTP client of a provider.

Nothing that a server sends can hang it, flood it or escape unclassified.
"""

from __future__ import annotations

import asyncio
import functools
import io
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar
from urllib.parse import quote, urlsplit

from agentkit.authoring.bodies import well_formed
from agentkit.authoring.endpoints import Endpoint
from agentkit.authoring.failures import classify_failure, failure
from agentkit.authoring.pacing import Pacer
from agentkit.authoring.replies import ReplyBuilder, too_large
from agentkit.authoring.streams import EventParser
from agentkit.contracts.context import RunContext
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.contracts.models import ModelResponse
from agentkit.contracts.redaction import safe_name

if TYPE_CHECKING:
    import ssl

    import aiohttp

T = TypeVar("T")
OnEvent = Callable[[dict[str, Any]], None]
Sign = Callable[[str, str, Mapping[str, str], bytes], Awaitable[Mapping[str, str]]]

_ERROR_BYTES = 256 * 2**10
_BODY_BYTES = 32 * 2**20
# Seconds to wait for what is useful but not needed: an error's body or the usage after the finish reason,
# and the end of the body after its last event, without which the connection cannot be used again.
_AFTERWORD_WAIT = 3.0
_END_WAIT = 0.1
# After a longer wait for its turn, a request asks for its key again, since the key may have expired.
_KEY_FRESHNESS = 5.0
_PROXY_HINT = (
    "Check the address and password in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the host to NO_PROXY."
)

# What reading JSON of the wrong shape raises. Catching these spares each chunk a validation.
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


class Parser(Protocol):
    """A parser turns a reply's bytes into events, wherever they are cut. Once `done`, it is fed no more."""

    done: bool

    def feed(self, block: bytes) -> None: ...
    def end(self) -> None: ...


class HttpClient:
    """This is the client of one endpoint. It opens nothing before its first request; close it with `async with`.

    It follows no redirect, keeps no cookie and does not read `.netrc`. What it posts is held to the endpoint's
    rate limits. `sign(method, url, headers, body)` is awaited just before each request, and returns its headers.
    """

    def __init__(self, endpoint: Endpoint, *, sign: Sign | None = None) -> None:
        self.endpoint = endpoint
        self._sign = sign
        self._pacer = Pacer(endpoint.settings.requests_per_minute, endpoint.settings.tokens_per_minute)
        self._tls = _tls(endpoint)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether they use a connection again
        self._reuse = True
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        self._closed = True
        for session in self._sessions.values():
            await session.close()

    async def fetch(self, path: str, body: Any = None, *, run: RunContext | None = None) -> Any:
        """Return the JSON at `path`. With a `body`, post that as JSON."""

        async def read(response: aiohttp.ClientResponse, timer: asyncio.Timeout) -> Any:
            data = bytearray()
            await _read_into(data, response, _BODY_BYTES)
            if len(data) > _BODY_BYTES:
                raise AgentError("limit", "the service's reply is over 32 MiB", phase="response")
            try:
                value = load_json(data)
            except ValueError:
                raise failure("malformed_response", native=data.decode(errors="replace")) from None
            if isinstance(value, dict) and value.get("error"):
                raise classify_failure(value)
            return value

        return await self._exchange(path, None if body is None else dump_json(body), run, read)

    async def stream(
        self,
        path: str,
        body: bytes,
        reply: ReplyBuilder,
        on_event: OnEvent,
        *,
        parser: Callable[[OnEvent], Parser] = EventParser,
    ) -> ModelResponse:
        """Post `body`, pass each JSON object that comes back to `on_event`, and return the reply that it built.

        `on_event` need not check shapes: if it trips over one, that is a `malformed_response`. `parser` is for
        a reply that is neither server-sent events nor JSON.
        """
        if len(body) > reply.request.limits.request_bytes:
            raise too_large("request")

        read = functools.partial(self._read_events, reply, parser, on_event)
        try:
            await self._exchange(path, well_formed(body), reply.request.run, read, reply)
            return reply.response()
        except AgentError as error:
            if reply.usage.input_tokens or reply.usage.output_tokens:
                error.usage = reply.usage
            raise

    async def _read_events(
        self,
        reply: ReplyBuilder,
        new_parser: Callable[[OnEvent], Parser],
        on_event: OnEvent,
        response: aiohttp.ClientResponse,
        timer: asyncio.Timeout,
    ) -> None:
        parser = new_parser(on_event)
        clock, idle = asyncio.get_running_loop().time, self.endpoint.settings.idle_timeout
        # Bytes that add nothing to the reply are bounded too, be they one endless line or keep-alives. There
        # is room for a whole reply in one event, with its escapes.
        limit = reply.request.limits.response_bytes
        room = limit + min(5 * limit, 2**24) + 2**18
        fruitless, state, renew_at = 0, (0, reply.finish), clock() + idle / 100
        try:
            while block := await response.content.readany():
                parser.feed(block)
                if parser.done or reply.ended:
                    break
                if state != (state := (reply.size, reply.finish)):
                    fruitless = 0
                    if (now := clock()) > renew_at or reply.finish:  # Moving a timer costs more than a chunk.
                        timer.reschedule(now + (min(idle, _AFTERWORD_WAIT) if reply.finish else idle))
                        renew_at = now + idle / 100
                elif (fruitless := fruitless + len(block)) > room:
                    raise too_large("response")
                if len(block) >= 2**16:  # A compressed body can be read on and on without ever waiting.
                    await asyncio.sleep(0)
            else:
                try:
                    parser.end()
                except AgentError as error:  # A cut after the finish reason costs only the usage.
                    if not (reply.finish and error.detail == "incomplete_response"):
                        raise
        except _WRONG_SHAPE as exc:
            raise failure("malformed_response", native=exc) from None
        reply.ended |= parser.done
        if not response.content.is_eof():
            timer.reschedule(clock() + _END_WAIT)
            await _read_into(bytearray(), response, _ERROR_BYTES)

    async def _exchange(
        self,
        path: str,
        body: bytes | None,
        run: RunContext | None,
        read: Callable[[aiohttp.ClientResponse, asyncio.Timeout], Awaitable[T]],
        reply: ReplyBuilder | None = None,
    ) -> T | None:
        """Make one request, in its turn."""
        endpoint, turn = self.endpoint, None
        headers = await endpoint.headers(run)
        account = hash(tuple(headers.values()))
        model, allowance = (reply.request.model, reply.request.limits.output_tokens) if reply else (path, 0)
        if body is not None and self._pacer.may_hold:
            clock = asyncio.get_running_loop().time
            began = clock()
            turn = await self._pacer.wait(account, model, body, allowance or 0)
            if clock() - began > _KEY_FRESHNESS:
                headers = await endpoint.headers(run)
        try:
            return await self._send(path, body, headers, read, reply)
        except AgentError as error:
            if error.detail == "rate_limited" and error.retryable:
                self._pacer.slow_down(account, model, error.retry_after)
            if turn and error.http_status:  # A refusal costs no tokens.
                self._pacer.settle(turn, 0)
            if endpoint.proxy and endpoint.is_loopback and error.kind != "limit":
                _blame_proxy(error, endpoint.proxy, endpoint.host)
            raise
        finally:
            if turn and reply and (used := reply.usage.input_tokens + reply.usage.output_tokens):
                self._pacer.settle(turn, used)

    async def _send(
        self,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        read: Callable[[aiohttp.ClientResponse, asyncio.Timeout], Awaitable[T]],
        reply: ReplyBuilder | None,
    ) -> T | None:
        endpoint, method = self.endpoint, "GET" if body is None else "POST"
        url: Any = endpoint.url(path)
        if self._sign:
            from yarl import URL

            # aiohttp would turn %3A back into a colon, and so send another path than the one signed.
            url = URL(url).with_path(quote(urlsplit(url).path, "%/:@"), encoded=True, keep_query=True)
            headers = await self._sign(method, str(url), headers, body or b"")
        session = self._open()
        response, refusal = None, bytearray()
        timer = asyncio.timeout(endpoint.settings.idle_timeout)
        try:
            async with timer:
                response = await session.request(
                    method,
                    url,
                    # aiohttp warns of large bytes, which it would write in one go.
                    data=io.BytesIO(body) if body and len(body) >= 2**20 else body,
                    headers=headers,  # aiohttp would show a session's own to the proxy.
                    proxy=endpoint.proxy,
                    allow_redirects=False,
                )
                # llama.cpp offers to keep a connection, then drops it, and with it the next request.
                if response.headers.get("Server") == "llama.cpp":
                    self._reuse = False
                if 200 <= response.status < 300:
                    return await read(response, timer)
                timer.reschedule(asyncio.get_running_loop().time() + _AFTERWORD_WAIT)
                await _read_into(refusal, response, _ERROR_BYTES)
        except AgentError:
            raise
        except Exception as exc:
            if reply is not None and (reply.finish or reply.ended):
                return None
            if response is None or 200 <= response.status < 300:
                raise _broken(exc, answered=response is not None, idle=timer.expired()) from None
        finally:
            if response is not None:
                response.release()  # This closes a connection that was not read to its end.
        if response.status == 407:
            raise _proxy_refusal(407, refusal.decode(errors="replace"))
        error = classify_failure(
            bytes(refusal[:_ERROR_BYTES]), status=response.status, headers=response.headers
        )
        if error.detail == "authentication_rejected" and not (endpoint.has_key or self._sign):
            error.hint = "No key was sent: set api_key. One in the environment goes only to its own service."
        raise error

    def _open(self) -> aiohttp.ClientSession:
        if self._closed:
            raise AgentError("closed", "the provider is closed")
        if self._reuse not in self._sessions:
            import aiohttp

            self._sessions[self._reuse] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=not self._reuse, ssl=self._tls or True),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=self.endpoint.settings.connect_timeout),
            )
        return self._sessions[self._reuse]


async def _read_into(data: bytearray, response: aiohttp.ClientResponse, most: int) -> None:
    """Read to the end, or until `data` is longer than `most`."""
    while len(data) <= most and (block := await response.content.readany()):
        data += block


def _tls(endpoint: Endpoint) -> ssl.SSLContext | None:
    """The authorities that the environment names now. aiohttp's own were read when it was imported."""
    secure = endpoint.url("").startswith("https:") or (endpoint.proxy or "").startswith("https:")
    if not (secure and (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"))):
        return None
    import ssl

    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _blame_proxy(error: AgentError, proxy: str, host: str) -> None:
    """A proxy elsewhere cannot reach this machine's servers, and its refusal reads like one of theirs."""
    address = safe_name(urlsplit(proxy).netloc.rpartition("@")[2])
    advice = (
        f"The request went through the proxy {address}: add {safe_name(host)} to NO_PROXY to go directly."
    )
    error.hint = f"{advice} {error.hint or ''}".rstrip()


def _proxy_refusal(status: int, native: Exception | str) -> AgentError:
    detail = "permission_denied" if status in (401, 403, 407) else "transport_failure"
    message = "the proxy did not pass the request on"
    return failure(detail, message, hint=_PROXY_HINT, http_status=status, native=native)


def _broken(exc: Exception, *, answered: bool, idle: bool) -> AgentError:
    import aiohttp

    if idle:
        hint = "If the model is that slow, raise the provider's idle_timeout."
        return failure("remote_deadline_exceeded", "the service went silent", hint=hint)
    if answered:
        return failure("incomplete_response", native=exc)
    if isinstance(exc, aiohttp.ClientHttpProxyError):
        return _proxy_refusal(exc.status, exc)
    if isinstance(exc, aiohttp.ClientProxyConnectionError):
        return failure("transport_failure", "the proxy could not be reached", hint=_PROXY_HINT, native=exc)
    if isinstance(exc, aiohttp.ClientSSLError):
        hint = "Check that base_url should be https, and name a private authority's file in SSL_CERT_FILE."
        error = failure("transport_failure", "no secure connection could be made", hint=hint, native=exc)
        error.retryable = False
        return error
    return failure("transport_failure", native=exc)
