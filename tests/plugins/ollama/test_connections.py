import pytest

from tests.plugins.ollama.wire import done
from tests.support.chat_server import Raw


@pytest.mark.parametrize(("software", "connections"), [("nginx", 1), ("llama.cpp", 3)])
async def test_a_connection_is_used_again_unless_its_server_is_known_to_drop_it(
    serve, builder, software, connections
):
    server = await serve(*[Raw(done(content="Hello"), headers={"Server": software})] * 3)
    async with builder(server.url).build() as agent:
        for _ in range(3):
            await agent.run("Hi")
    assert len({request.port for request in server.requests}) == connections
