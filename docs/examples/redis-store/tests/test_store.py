import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel, StoreSuite


def building(**settings):
    return AgentBuilder().with_model(ScriptedModel("ok")).with_store("redis", **settings).build()


async def error_of(call):
    with pytest.raises(AgentError) as caught:
        await call
    return caught.value


class TestRedis(StoreSuite):
    @pytest.fixture
    def config(self, server):
        return {"use": "redis", "url": server.url, "namespace": "test"}

    async def test_logs_survive_a_killed_server(self, component, server):
        await component.append("log", [b"a", b"b"], expected=0)
        await component.truncate("log", before=1)
        server.kill()
        error = await error_of(component.read("log"))
        assert (error.detail, error.retryable) == ("transport_failure", True)
        server.start()
        page = await component.read("log")
        assert (page.entries, page.start, page.end) == ([b"b"], 1, 2)

    async def test_one_append_may_hold_more_than_lua_can_unpack(self, component):
        entries = [b"%d" % number for number in range(20_001)]
        await component.append("log", entries, expected=0)
        assert (await component.read("log", limit=30_000)).entries == entries

    async def test_a_full_server_refuses_appends_and_still_deletes(self, component, server):
        await component.append("log", [b"a"], expected=0)
        server.command("CONFIG", "SET", "maxmemory", 1)
        assert (await error_of(component.append("log", [b"b"], expected=1))).detail == "storage_full"
        await component.truncate("log", before=1)
        page = await component.read("log")
        assert (page.entries, page.end) == ([], 1)

    @pytest.mark.parametrize("name", ["{test}:log:log", "{test}:bounds", "{test}:keys"])
    @pytest.mark.parametrize("damage", [["DEL"], ["SET", "text"]])
    async def test_a_lost_or_replaced_key_is_reported(self, component, server, name, damage):
        await component.append("log", [b"a"], expected=0)
        server.command(damage[0], name, *damage[1:])
        assert (await error_of(component.read("log"))).detail == "corrupt_state"
        assert (await error_of(component.append("log", [b"b"], expected=1))).detail == "corrupt_state"


async def test_namespaces_are_apart(server):
    for namespace, before in [("a", 0), ("a:log", 0), ("a", 2)]:
        model = ScriptedModel("ok")
        builder = AgentBuilder().with_model(model).with_store("redis", url=server.url, namespace=namespace)
        async with builder.build() as agent:
            await agent.run("Hello", conversation="c")
        assert len(model.requests[0].messages) == before + 1


async def test_a_wrong_password_fails_the_build_and_is_not_shown(server):
    error = await error_of(building(url=server.url.replace("horse", "zebra")))
    assert error.detail == "authentication_rejected"
    assert "zebra" not in error.reveal() + repr(error)


async def test_the_documented_acl_serves_its_namespace_only(server):
    rules = ["on", ">app-password", "~{mine}:*", "+@connection", "+@scripting", "+@read", "+@write"]
    server.command("ACL", "SETUSER", "app", *rules)
    url = f"redis://app:app-password@127.0.0.1:{server.port}"
    async with building(url=url, namespace="mine") as agent:
        assert (await agent.run("Hello", conversation="c")).output == "ok"
    async with building(url=url, namespace="theirs") as agent:
        assert (await error_of(agent.run("Hello", conversation="c"))).detail == "permission_denied"


async def test_a_stalled_server_times_out(server):
    server.command("CLIENT", "PAUSE", 60_000)
    assert (await error_of(building(url=server.url, timeout=0.1))).detail == "remote_deadline_exceeded"


@pytest.mark.parametrize(
    "shape",
    [
        "127.0.0.1:{port}",
        "http://:hunter22@127.0.0.1:{port}",
        "redis://:hunter22/x@127.0.0.1:{port}",
        "redis://:hunter22@127.0.0.1:{port}/main",
        "redis://:hunter22@127.0.0.1:{port}?decode_responses=yes",
    ],
)
async def test_a_bad_url_is_refused_and_not_shown(server, shape):
    error = await error_of(building(url=shape.format(port=server.port)))
    assert error.kind == "invalid_config"
    assert "url: should be like redis://" in error.message
    assert "hunter22" not in error.reveal()
