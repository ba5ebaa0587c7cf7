import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from agentkit import AgentError, MemoryItem
from agentkit.testing.opening import open_component
from tests.plugins.postgres.embedding import Letters, embedding

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("postgres-opening")]

SAMPLE = Path(__file__).parents[2] / "fixtures/stores/postgres-v1.sql"
STARTER = """
import asyncio, sys
import asyncpg
from agentkit.testing.opening import open_component

async def start(kind, schema):
    async with open_component(kind, {"use": "postgres", "url": sys.argv[1], "schema_name": schema}) as opened:
        if kind == "store":
            await opened.append(sys.argv[2], [b"here"], expected=0)

async def main():
    await asyncio.gather(*(start(kind, f"crowd{n}") for n in range(3) for kind in ("store", "memory")))

print("ready", flush=True)
sys.stdin.read()
asyncio.run(main())
"""


async def refusal(config, kind="store", builder=None):
    with pytest.raises(AgentError) as caught:
        async with open_component(kind, config, builder):
            pass
    return caught.value


def item(id, content, **fields):
    return MemoryItem(namespace="n", id=id, content=content, **fields)


async def test_many_processes_make_the_schema_together(config):
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-c", STARTER, config["url"]]
        children = [stack.enter_context(subprocess.Popen([*command, name], **pipes)) for name in "abcde"]
        assert [child.stdout.readline() for child in children] == [b"ready\n"] * 5
        for child in children:
            child.stdin.close()
        assert [child.wait() for child in children] == [0] * 5
    for n in range(3):
        async with open_component("store", config | {"schema_name": f"crowd{n}"}) as store:
            assert await store.keys("") == [*"abcde"]


async def test_a_wrong_password_is_named_and_not_shown(server, config):
    error = await refusal(config | {"url": server.url.replace(server.password, "wrong%2Fsecret")})
    assert (error.detail, error.retryable) == ("authentication_rejected", False)
    shown = error.reveal() + AgentError("internal", native="wrong/secret wrong%2Fsecret").reveal()
    assert "Fsecret" not in shown
    assert "/secret" not in shown


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("url", "mysql://u:hunter22@127.0.0.1:{port}/db"),
        ("url", "postgresql://u:hunter22/x@127.0.0.1:{port}/db"),
        ("url", "postgresql://u:x@hunter22@127.0.0.1:{port}/db"),
        ("url", "{url}-absent"),
        ("url", "{url}?sslmode=perhaps"),
        ("url", "{url}?no_such_option=1"),
        ("url", "{url}?channel_binding=require"),
        ("schema_name", 'a"; DROP SCHEMA public; --'),
        ("schema_name", "pg_mine"),
        ("pool_size", "0"),
    ],
)
async def test_a_bad_setting_is_named(server, config, setting, value):
    error = await refusal(config | {setting: value.format(url=server.url, port=server.port)})
    assert error.kind == "invalid_config"
    assert setting in error.message
    assert "hunter22" not in error.reveal()


async def test_sqlalchemys_spelling_works(server, config):
    url = server.url.replace("postgresql:", "postgresql+asyncpg:")
    async with open_component(
        "store", config | {"url": f"{url}?connect_timeout=5&ssl=disable&keepalives=1"}
    ) as store:
        assert await store.keys("") == []
    assert (await refusal(config | {"url": f"{url}?ssl=require"})).detail == "tls_failed"


async def test_a_user_needs_only_its_own_schema_and_no_more_connections_than_the_pool(server, config):
    password = "p@ss/w:rd?#"
    server.sql(f"CREATE USER modest PASSWORD '{password}' CONNECTION LIMIT 20")
    login = f"modest:{quote(password, safe='')}"
    config |= {"url": server.url.replace(f"{server.user}:{server.password}", login), "schema_name": "Mine"}
    assert (await refusal(config)).detail == "permission_denied"
    server.sql('CREATE SCHEMA "Mine" AUTHORIZATION modest')
    error = await refusal(config | {"embedder": "fake:8"}, "memory", embedding())
    assert error.detail == "missing_dependency"
    async with open_component("memory", config | {"pool_size": 2}) as memory:
        await asyncio.gather(*(memory.put(item(str(n), "tea"), expected=0) for n in range(20)))
        assert len(await memory.search("n", "tea", limit=30)) == 20
        assert server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'modest'") == "2"


async def test_a_newer_format_is_refused_untouched_even_once_open(server, config):
    s = config["schema_name"]
    async with open_component("store", config) as store, open_component("memory", config) as memory:
        await store.append("k", [b"a"], expected=0)
        server.sql(f"UPDATE {s}.formats SET version = 2", "english")
        everything = f"TABLE {s}.formats; TABLE {s}.logs; TABLE {s}.entries; TABLE {s}.items"
        before = server.sql(everything, "english")
        errors = await asyncio.gather(
            store.append("k", [b"b"], expected=1),
            store.append("new", [b"b"], expected=0),
            store.truncate("k", before=1),
            memory.put(item("a", "tea"), expected=0),
            memory.probe(),
            refusal(config),
            refusal(config, "memory"),
            return_exceptions=True,
        )
    assert {(error.kind, error.detail) for error in errors} == {("unsupported", "newer_format")}
    assert server.sql(everything, "english") == before


@pytest.mark.parametrize("table", ["entries", "formats"])
async def test_another_programs_tables_are_left_alone(server, config, table):
    s = config["schema_name"]
    server.sql(f"CREATE SCHEMA {s}; CREATE TABLE {s}.{table} (theirs text)", "english")
    assert (await refusal(config)).detail == "foreign_database"
    assert server.sql(f"SELECT tablename FROM pg_tables WHERE schemaname = '{s}'", "english") == table


async def test_a_missing_entry_is_reported(server, config):
    async with open_component("store", config) as store:
        await store.append("k", [b"a", b"b", b"c"], expected=0)
        server.sql(f"DELETE FROM {config['schema_name']}.entries WHERE position = 1", "english")
        with pytest.raises(AgentError, match="corrupt_state"):
            await store.read("k")


async def test_the_table_records_its_embedder(config):
    vectors = config | {"embedder": "fake:64"}
    async with open_component("memory", vectors, embedding()) as memory:
        for each in (item("a", "car"), item("b", "tea", updated_at=1.0)):
            await memory.put(each, expected=0)
        assert (await memory.search("n", "automobile"))[0].id == "a"
        assert await memory.search("n", "automobile", mode="keyword") == []
    for other in (config, config | {"embedder": "fake:32"}):
        assert (await refusal(other, "memory", embedding())).detail == "embedder_mismatch"
    impostor = Letters(32)
    impostor.name = "letters-64"
    async with open_component("memory", vectors, embedding(impostor)) as memory:
        with pytest.raises(AgentError, match="embedder_mismatch"):
            await memory.put(item("c", "text"), expected=0)


@pytest.mark.parametrize(
    ("content", "query"),
    [
        ("green\0tea \ud83d cup \udc00", "\udc00tea\0"),
        ("Zoë's CAFÉ", "cafe"),
        ("was running", "runs"),
        ("東京に住んでいます", "東京"),
        ("हिन्दी बोलती है", "हिन्दी"),
        pytest.param(" ".join(f"w{n}" for n in range(200_000)), "w7", id="many words"),
    ],
)
async def test_any_text_is_kept_and_found(server, config, content, query):
    own = item("\0\ud800", content, metadata={"\0": "\ud800"})
    async with open_component("memory", config | {"url": server.url}) as memory:
        for each in (own, item("other", "something else")):
            await memory.put(each, expected=0)
        found = await memory.search("n", query) == await memory.search("n", content) == [own]
        assert found


async def test_the_sample_of_format_1_opens(server):
    server.sql("CREATE DATABASE sample")
    server.sql(SAMPLE.read_text(encoding="utf-8"), "sample")
    config = {"use": "postgres", "url": server.url.removesuffix("postgres") + "sample"}
    async with open_component("store", config) as store:
        await store.append("k", [b"new"], expected=3)
        await store.append("later", [b"other"], expected=0)
        page = await store.read("k")
        assert (page.entries, page.start, page.end) == ([b"\0\xff", b"last", b"new"], 1, 4)
    async with open_component("memory", config | {"embedder": "fake:8"}, embedding()) as memory:
        kept = item("a", "Zoë drinks green tea", kind="preference", metadata={"n": 1}, updated_at=1.5)
        for mode in ("keyword", "vector"):
            assert await memory.search("n", "tea", mode=mode) == [kept]
