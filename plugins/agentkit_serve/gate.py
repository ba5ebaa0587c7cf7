"""The gate is what every request passes: it finds the caller, holds the request to the limits, and logs it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import io
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentkit import AgentError
from agentkit.authoring import run_blocking, safe_name
from agentkit_serve.callers import CALLER, Caller
from agentkit_serve.errors import busy, error_response, too_many
from agentkit_serve.settings import ServeSettings

Authenticate = Callable[[Request], Caller | Awaitable[Caller | None] | None]

_log, _access = logging.getLogger("agentkit.serve"), logging.getLogger("agentkit.serve.access")
_HEADERS = {
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'; sandbox",
}


class Allowance:
    """How much of something each caller holds, and all of them together."""

    def __init__(self, what: str, setting: str, each: int, total: int) -> None:
        self._what, self._setting, self._each, self._total = what, setting, each, total
        self._held: dict[Hashable, int] = {}
        self._sum = 0

    def take(self, who: Hashable, amount: int = 1) -> None:
        if self._held.get(who, 0) + amount > self._each:
            raise too_many(self._what, f"{self._setting}_per_caller")
        if self._sum + amount > self._total:
            raise busy(f"has too many {self._what}")
        self._held[who] = self._held.get(who, 0) + amount
        self._sum += amount

    def take_for(self, holder: contextlib.ExitStack, who: Hashable, amount: int) -> None:
        """Take an amount until `holder` closes."""
        self.take(who, amount)
        holder.callback(self.give_back, who, amount)

    def give_back(self, who: Hashable, amount: int = 1) -> None:
        self._sum -= amount
        if left := self._held.pop(who, 0) - amount:
            self._held[who] = left


class Gate:
    """ASGI middleware. A path needs a caller unless `is_open` says that anybody may GET it."""

    def __init__(
        self,
        app: ASGIApp,
        authenticate: Authenticate,
        settings: ServeSettings,
        is_open: Callable[[str], bool],
    ) -> None:
        self._app, self._authenticate, self._is_open = app, authenticate, is_open
        self._limits = limits = settings.limits
        self._is_async = any(map(inspect.iscoroutinefunction, (authenticate, type(authenticate).__call__)))
        public = urlsplit((settings.public_url or "").lower())
        self._origins = {*settings.origins, f"{public.scheme}://{public.netloc}"}
        self._requests = Allowance("open requests", "requests", limits.requests_per_caller, limits.requests)
        most = max(limits.bytes_per_caller, limits.body_bytes), max(limits.bytes, limits.body_bytes)
        self._bytes = Allowance("bytes under way", "bytes", *most)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0

        async def send_in_time(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, given = message["status"], list(message.get("headers", ()))
                names = {name for name, _ in given}
                message["headers"] = given + [each for each in _HEADERS.items() if each[0] not in names]
            try:
                async with asyncio.timeout(self._limits.stall):
                    await send(message)
            except TimeoutError:
                raise ConnectionAbortedError from None

        try:
            await self._serve(scope, receive, send_in_time)
        except ConnectionAbortedError:
            pass
        except Exception as exc:
            if not isinstance(exc, AgentError):
                _log.error("%s", (exc := _failure(exc)))
            if not status:
                await error_response(exc)(scope, receive, send_in_time)
        finally:
            if _access.isEnabledFor(logging.INFO):  # A route's pattern has no id that a client chose.
                route, caller = getattr(scope.get("route"), "path", "-"), scope.get(CALLER)
                user, took = safe_name(caller.user) if caller else "-", (time.monotonic() - began) * 1000
                _access.info("%s %s %d %.0f ms %s", safe_name(scope["method"]), route, status, took, user)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if scope["method"] in ("GET", "HEAD") and self._is_open(path):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        self._check_origin(headers)
        caller = scope[CALLER] = await self._find_caller(scope)
        who = caller.tenant, caller.user

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        with contextlib.ExitStack() as held:
            self._requests.take_for(held, who, 1)
            hold = functools.partial(self._bytes.take_for, held, who)
            unread = [{"type": "http.request", "body": await self._read_body(headers, receive, hold)}]
            with _traced(headers):
                await self._app(scope, replay, send)

    async def _read_body(self, headers: Headers, receive: Receive, hold: Callable[[int], None]) -> bytes:
        """A body that states its length is counted whole at once, so that none is refused when half read."""
        counted = 0

        def count_up_to(size: float) -> None:
            nonlocal counted
            if size > self._limits.body_bytes:
                raise self._too_large()
            if size > counted:
                hold(int(size) - counted)
                counted = int(size)

        if (length := headers.get("content-length", "")).isdecimal():
            count_up_to(float(length))
        body = io.BytesIO(bytes(counted))  # One that grows would leave holes in the heap.
        try:
            async with asyncio.timeout(self._limits.stall):
                while (message := await receive())["type"] == "http.request":
                    count_up_to(body.tell() + len(chunk := message.get("body", b"")))
                    body.write(chunk)
                    if not message.get("more_body"):
                        body.truncate()
                        return body.getvalue()
        except TimeoutError:
            raise AgentError("invalid_input", "the request's body did not arrive in time") from None
        raise ConnectionAbortedError

    def _too_large(self) -> AgentError:
        message = f"the request's body is over {self._limits.body_bytes:,} bytes"
        hint = "Send less, or raise the server's limits.body_bytes."
        return AgentError("limit", message, detail="body_too_large", operation="serve", hint=hint)

    def _check_origin(self, headers: Headers) -> None:
        """A browser sends cookies for another site's page too, and an app's own login may use them."""
        origin = headers.get("origin", "").lower()
        is_own = origin.partition("://")[2] == headers.get("host", "-").lower()
        if origin and not (
            is_own or origin in self._origins or headers.get("sec-fetch-site") == "same-origin"
        ):
            hint = "Name that origin in the server's setting origins."
            raise AgentError(
                "denied", "a page of another origin may not use this API", operation="serve", hint=hint
            )

    async def _find_caller(self, scope: Scope) -> Caller:
        request = Request(scope)
        try:
            found = (
                self._authenticate(request)
                if self._is_async
                else await run_blocking(self._authenticate, request)
            )
            found = await found if inspect.isawaitable(found) else found
        except HTTPException as exc:
            if exc.status_code == 403:
                raise AgentError("denied", "this caller may not use the server", operation="serve") from None
            found = None
        if found is None:
            hint = 'Send a valid token in the header Authorization, as "Bearer TOKEN".'
            raise AgentError("denied", "the request has no known caller", detail="unauthenticated", hint=hint)
        if not isinstance(found, Caller):
            raise TypeError("authenticate should return a Caller or None")
        return found


def _failure(exc: Exception) -> AgentError:
    message = f"the server failed with {safe_name(type(exc).__name__)}"
    return AgentError("internal", message, detail="server_failed", operation="serve", native=exc)


@contextlib.contextmanager
def _traced(headers: Headers) -> Iterator[None]:
    """Make the spans of a run that starts here children of the client's, if anything traces at all."""
    if "traceparent" not in headers or "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # The app that this one is mounted in may have begun a span of its own for the request.
    has_span = trace.get_current_span().get_span_context().is_valid
    token = context.attach(
        context.get_current() if has_span else TraceContextTextMapPropagator().extract(headers)
    )
    try:
        yield
    finally:
        context.detach(token)
