"""A loopback server for the three embedding protocols, and a way to reach an embedder as a plugin does."""

import contextlib
from types import SimpleNamespace

from aiohttp import web

import agentkit
from agentkit.testing import ScriptedModel


class EmbeddingServer:
    """Each step of `script` is a status, a whole body or a list of vectors. After those, `embed` answers."""

    def __init__(self, embed):
        self.embed, self.script, self.batches = embed, [], []
        self.before = None  # Awaited before each reply.

    @contextlib.asynccontextmanager
    async def serving(self):
        app = web.Application()
        for path in ("/v1/embeddings", "/api/embed", "/v1beta/models/{model}:batchEmbedContents"):
            app.router.add_post(path, self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        body = await request.json()
        texts = body.get("input") or [each["content"]["parts"][0]["text"] for each in body["requests"]]
        self.batches.append(texts)
        if self.before:
            await self.before()
        reply = self.script.pop(0) if self.script else [self.embed(text) for text in texts]
        if isinstance(reply, int):
            return web.json_response({"error": "no"}, status=reply, headers={"Retry-After": "0"})
        if isinstance(reply, dict):
            return web.json_response(reply)
        if request.path == "/v1/embeddings":
            return web.json_response(
                {"data": [{"index": i, "embedding": v} for i, v in enumerate(reply)][::-1]}
            )
        return web.json_response({"embeddings": reply if "input" in body else [{"values": v} for v in reply]})


@contextlib.asynccontextmanager
async def embedder_of(name, **settings):
    found = []

    @agentkit.hookimpl
    @contextlib.asynccontextmanager
    async def open_toolset(host):
        found.append(await host.embedder(name))
        yield agentkit.FunctionToolset()

    builder = (
        agentkit.AgentBuilder("a").with_model(ScriptedModel()).with_provider(name.split(":")[0], **settings)
    )
    builder.with_plugin("asker", SimpleNamespace(agentkit_open_toolset=open_toolset)).with_toolset("asker")
    async with builder.build():
        yield found[0]
