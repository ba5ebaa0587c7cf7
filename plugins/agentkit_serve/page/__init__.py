"""This package is the web page: static files that anybody may load, and that use only the public API."""

from __future__ import annotations

import functools
import gzip
import hashlib
from collections.abc import Awaitable, Callable
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from agentkit_serve.page.callback import ROUTE, is_callback, to_the_page
from agentkit_serve.protocols import ProtocolHost

__all__ = ["add_page", "is_callback"]

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
# With no trusted types, the browser refuses to parse any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def add_page(host: ProtocolHost) -> None:
    """Each file has a route of its own, so no request names a path on the disk.

    They are under one mount, so that other requests pass them all in one step.
    """
    files = dict(_endpoints())
    host.app.add_route("/", files.pop("index.html"), include_in_schema=False)
    host.app.mount(
        "/page", Router([Route(f"/{name}", each) for name, each in files.items()], redirect_slashes=False)
    )
    host.open_paths.update(["/", *(f"/page/{name}" for name in files)])
    host.app.add_route(ROUTE, to_the_page, include_in_schema=False)


@functools.cache
def _endpoints() -> dict[str, Callable[[Request], Awaitable[Response]]]:
    folder = resources.files(__name__).joinpath("static")
    files = {each.name: each.read_bytes() for each in folder.iterdir() if _kind(each.name) in _TYPES}
    # Or else the browser learns of each module only from the one that imports it.
    links = [
        f'<link rel="modulepreload" href="page/{name}">' for name in sorted(files) if _kind(name) == "js"
    ]
    files["index.html"] = files["index.html"].replace(b"</head>", f"{''.join(links)}</head>".encode())
    return {name: _serving(data, _TYPES[_kind(name)]) for name, data in files.items()}


def _kind(name: str) -> str:
    return name.rpartition(".")[2]


def _serving(data: bytes, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    packed, tag = gzip.compress(data, mtime=0), f'W/"{hashlib.sha256(data).hexdigest()[:20]}"'
    headers = {"etag": tag, "cache-control": "no-cache", "vary": "accept-encoding"}
    headers["content-security-policy"] = _POLICY

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(packed, media_type=media_type, headers=headers | {"content-encoding": "gzip"})
        return Response(data, media_type=media_type, headers=headers)

    return serve
