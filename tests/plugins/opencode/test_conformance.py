import asyncio
import itertools

import pytest
from aiohttp import web

from agentkit.testing import RuntimeSuite
from tests.support.chat_server import event


class ScriptedServer:
    """Answers every prompt with a greeting, in the events that `opencode serve` would send."""

    def __init__(self):
        self.listeners, self.ids = set(), itertools.count()

    async def handle(self, request):
        await request.read()
        if request.path == "/event":
            return await self.stream(request)
        if request.path.endswith("/prompt_async"):
            self.answer(request.path.split("/")[2])
        return web.json_response({"healthy": True, "id": f"ses{next(self.ids)}"})

    def answer(self, session):
        info = {"id": f"msg{next(self.ids)}", "role": "assistant", "sessionID": session, "time": {}}
        info |= {"providerID": "scripted", "modelID": "test"}
        part = {"id": f"prt{next(self.ids)}", "messageID": info["id"], "type": "text", "text": "Hello."}
        for kind, facts in [
            ("session.status", {"status": {"type": "busy"}}),
            ("message.updated", {"info": info}),
            ("message.part.updated", {"part": part}),
            ("message.updated", {"info": info | {"finish": "stop"}}),
            ("session.idle", {}),
        ]:
            for queue in self.listeners:
                queue.put_nowait({"type": kind, "properties": facts | {"sessionID": session}})

    async def stream(self, request):
        self.listeners.add(queue := asyncio.Queue())
        queue.put_nowait({"type": "server.connected", "properties": {}})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await response.prepare(request)
            while True:
                await response.write(event(await queue.get()))
        except ConnectionError:
            return response
        finally:
            self.listeners.remove(queue)


class TestConformance(RuntimeSuite):
    @pytest.fixture
    async def config(self):
        server = web.Server(ScriptedServer().handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield {"use": "opencode", "url": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        await runner.cleanup()
