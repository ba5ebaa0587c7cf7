"""A loopback stand-in for the Hugging Face hub, with a second port as its file server."""

import asyncio
import contextlib
import hashlib

from aiohttp import web


class HubServer:
    """Serves `repositories`: name -> {path: bytes}, or name -> the status that refuses it."""

    def __init__(self):
        self.repositories = {}
        self.requests = []  # (server, path, headers)
        self.cut_after = None  # Bytes of the next download to send before hanging up.
        self.hold = None  # An event that downloads wait for, half way.
        self.corrupt = False
        self.ranges = True
        self.page_size = 1000
        self.url = self.files_url = ""

    @property
    def downloads(self):
        return [(path, headers.get("Range")) for server, path, headers in self.requests if server == "files"]

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_get("/api/models/{owner}/{repo}/tree/main", self._list)
        app.router.add_get("/{owner}/{repo}/resolve/main/{path:.+}", self._resolve)
        app.router.add_get("/blobs/{owner}/{repo}/{path:.+}", self._send)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        for _ in range(2):
            await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url, self.files_url = (f"http://127.0.0.1:{port}" for _, port in runner.addresses)
        try:
            yield self
        finally:
            await runner.cleanup()

    def _files(self, request, server):
        self.requests.append((server, request.match_info.get("path"), request.headers))
        return self.repositories.get("{owner}/{repo}".format_map(request.match_info), 401)

    async def _list(self, request):
        if isinstance(files := self._files(request, "hub"), int):
            return web.Response(status=files)
        entries = [{"type": "directory", "path": "notes", "size": 0}] + [
            {
                "type": "file",
                "path": path,
                "size": len(data),
                "lfs": {"oid": hashlib.sha256(data).hexdigest()},
            }
            for path, data in files.items()
        ]
        start = int(request.query.get("cursor", 0))
        end = start + self.page_size
        link = {"Link": f'<{request.url.update_query(cursor=end)}>; rel="next"'} if end < len(entries) else {}
        return web.json_response(entries[start:end], headers=link)

    async def _resolve(self, request):
        self._files(request, "hub")
        raise web.HTTPFound(
            f"{self.files_url}/blobs{request.rel_url.raw_path.replace('/resolve/main', '', 1)}"
        )

    async def _send(self, request):
        data = self._files(request, "files")[request.match_info["path"]]
        if self.corrupt:
            data = data[::-1]
        response = web.StreamResponse()
        if self.ranges and (start := request.http_range.start):
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            data = data[start:]
        response.content_length = len(data)
        await response.prepare(request)
        cut, self.cut_after = self.cut_after, None
        await response.write(data[: cut or len(data) // 2])
        await (self.hold.wait() if self.hold else asyncio.sleep(0))
        if cut:
            request.transport.close()
        else:
            await response.write(data[len(data) // 2 :])
        return response
