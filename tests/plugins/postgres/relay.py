import asyncio
import contextlib


class Relay:
    """Stands between a client and the test's server, as a network that can fail."""

    def __init__(self, port):
        self._port, self._sessions = port, []
        self.lose_reply = None  # The next reply that holds these bytes cuts its connection instead.
        self.lost = asyncio.Event()
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def serve(self, from_client, to_client):
        self._sessions.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if self.lose_reply and self.lose_reply in data:
                    self.lose_reply = None
                    self.flowing.clear()
                    self.lost.set()
                    return
                await self.flowing.wait()
                writer.write(data)

    async def finish(self):
        self.flowing.set()
        await asyncio.gather(*self._sessions)


@contextlib.asynccontextmanager
async def relayed(server, config):
    relay = Relay(server.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        try:
            yield relay, config | {"url": config["url"].replace(f":{server.port}/", f":{port}/")}
        finally:
            await relay.finish()
