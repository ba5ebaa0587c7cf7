import asyncio
import contextlib
import random
import re
import shutil
import sqlite3
import threading
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from agentkit.testing.opening import open_component

SAMPLE = Path(__file__).parents[2] / "fixtures" / "stores" / "sqlite-v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.db"


def opened(path, **settings):
    return open_component("store", {"use": "sqlite", "path": path, **settings})


def outsider(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


async def refusal(path):
    """The error of opening, which must change nothing."""
    before = contents(path.parent)
    with pytest.raises(AgentError) as caught:
        async with opened(path):
            pass
    assert contents(path.parent) == before
    return caught.value


async def test_the_files_are_private_whatever_their_name(tmp_path):
    path = tmp_path / "a" / "b" / "it's 100%41 ?mode=ro#é.db"
    async with opened(path) as store:
        await store.append("k", [b"a"], expected=0)
        modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm")}


async def test_closing_ends_the_thread_and_leaves_one_file(path):
    before = set(threading.enumerate())
    async with opened(path) as store:
        await store.append("k", [b"a"], expected=0)
    assert set(threading.enumerate()) <= before
    assert [*path.parent.iterdir()] == [path]
    with pytest.raises(AgentError) as caught:
        await store.read("k")
    assert caught.value.kind == "closed"


@pytest.mark.parametrize("name", ["", ":memory:", "{}", "{}/file/s.db", "a\0b"])
async def test_a_path_that_cannot_be_a_file_is_a_config_error(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(AgentError, match="path") as caught:
        async with opened(name.format(tmp_path)):
            pass
    assert caught.value.kind == "invalid_config"


async def test_another_programs_database_is_left_alone(path):
    with outsider(path) as db:
        db.execute("CREATE TABLE logs (line)")
    assert (await refusal(path)).detail == "foreign_database"


@pytest.mark.parametrize("data", [b"x", b"notes\n", b"SQLite format 3\0" + b"\xff" * 5000], ids=len)
async def test_a_file_that_is_no_database_is_left_alone(path, data):
    path.write_bytes(data)
    assert (await refusal(path)).detail == "corrupt_state"


async def test_a_newer_format_is_refused_untouched(path, tmp_path_factory):
    crashed = tmp_path_factory.mktemp("crashed")
    async with opened(path) as store:
        with outsider(path) as db:
            db.execute("PRAGMA user_version = 2")
        with pytest.raises(AgentError, match="newer"):
            await store.append("k", [b"a"], expected=0)
        shutil.copytree(path.parent, crashed, dirs_exist_ok=True)
    for each in (path, crashed / path.name):
        error = await refusal(each)
        assert (error.kind, error.detail) == ("unsupported", "newer_format")
    (crashed / path.name).write_bytes(b"")
    assert (await refusal(crashed / path.name)).detail == "corrupt_state"


async def test_a_changed_byte_is_noticed_and_spoils_only_its_log(path):
    async with opened(path) as store:
        await store.append("bad", [b"pay 100"], expected=0)
        await store.append("good", [b"fine"], expected=0)
    path.write_bytes(path.read_bytes().replace(b"pay 100", b"pay 900"))
    async with opened(path) as store:
        with pytest.raises(AgentError) as caught:
            await store.read("bad")
        assert caught.value.detail == "corrupt_state"
        assert (await store.read("good")).entries == [b"fine"]
        await store.truncate("bad", before=1)


async def test_a_read_that_fails_halfway_holds_no_lock(path):
    async with opened(path) as store:
        for key in "abc":
            await store.append(key, [b"x"], expected=0)
        with outsider(path) as db:
            db.execute("UPDATE logs SET key = CAST(x'62ff' AS TEXT) WHERE key = 'b'")
            with pytest.raises(AgentError) as caught:
                await store.keys("")
            assert caught.value.detail == "corrupt_state"
            db.execute("PRAGMA busy_timeout = 0")
            assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]


async def test_truncated_entries_are_gone_from_the_file_and_its_wal(path):
    chance, logs = random.Random(1), {f"{n:03}": [] for n in range(120)}
    async with opened(path) as store, opened(path):
        for _ in range(4):
            live = [key for key in logs if logs[key] is not None]
            for _ in range(5):
                sizes = {key: chance.choice([1, 3, 9, 20, 60, 700]) for key in live}
                new = {key: f"secret-{key}".encode() * size for key, size in sizes.items()}
                await asyncio.gather(
                    *(store.append(key, [new[key]], expected=len(logs[key])) for key in live)
                )
                logs |= {key: [*logs[key], new[key]] for key in live}
            for key in chance.sample(live, 25):
                await store.truncate(key, before=2**53)
                logs[key] = None
        kept = {key: entries for key, entries in logs.items() if entries}
        assert {key: (await store.read(key)).entries for key in kept} == kept
        on_disk = b"".join(contents(path.parent).values())
    assert {key.decode() for key in re.findall(rb"secret-(\d{3})", on_disk)} == kept.keys()


async def test_the_room_of_truncated_entries_is_used_again(path):
    sizes = []
    async with opened(path) as store:
        for n in range(5):
            await store.append("k", [b"x" * (3000 - n)] * 50, expected=50 * n)
            await store.truncate("k", before=2**53)
            sizes.append(path.stat().st_size)
    assert sizes[0] == sizes[-1]


async def test_a_lock_is_waited_for_while_the_loop_goes_on(path):
    async with opened(path) as store, opened(path) as other:
        with outsider(path) as db:
            db.execute("BEGIN IMMEDIATE")
            waiting = asyncio.ensure_future(store.append("k", [b"a"], expected=0))
            assert (await other.read("k")).end == 0
            assert not waiting.done()
        await waiting
        assert (await other.read("k")).end == 1


async def test_a_lock_that_stays_is_a_timeout(path):
    async with opened(path, busy_timeout=0.05) as store:
        with outsider(path) as db, pytest.raises(AgentError, match="busy_timeout") as caught:
            db.execute("BEGIN IMMEDIATE")
            await store.append("k", [b"a"], expected=0)
        assert caught.value.kind == "timeout"
        await store.append("k", [b"a"], expected=0)


async def test_closing_does_not_wait_for_a_lock(path):
    with contextlib.ExitStack() as stack:
        async with opened(path, busy_timeout="1h") as store:
            stack.enter_context(outsider(path)).execute("BEGIN IMMEDIATE")
            waiting = asyncio.ensure_future(store.append("k", [b"a"], expected=0))
            await asyncio.sleep(0)
        with pytest.raises(AgentError) as caught:
            await waiting
    assert caught.value.kind == "closed"


async def test_truncating_does_not_claim_success_while_a_reader_holds_the_entries(path):
    async with opened(path, busy_timeout=0.05) as store:
        await store.append("k", [b"secret"], expected=0)
        with outsider(path) as db, pytest.raises(AgentError, match="locked"):
            db.execute("BEGIN")
            db.execute("SELECT * FROM slots").fetchall()
            await store.truncate("k", before=1)
        await store.truncate("k", before=1)
        assert b"secret" not in b"".join(contents(path.parent).values())


async def test_a_truncation_that_waits_for_a_reader_holds_up_no_other_call(path):
    async with opened(path) as store:
        await store.append("k", [b"secret"], expected=0)
        with outsider(path) as db:
            db.execute("BEGIN")
            db.execute("SELECT * FROM slots").fetchall()
            truncating = asyncio.create_task(store.truncate("k", before=1))
            for position in range(3):
                await store.append("other", [b"x"], expected=position)
            assert not truncating.done()
        await truncating


async def test_the_sample_of_format_1_opens_and_goes_on(tmp_path):
    model = ScriptedModel("Tomorrow.")
    builder = AgentBuilder("sample").with_store("sqlite", path=shutil.copy(SAMPLE / "state.db", tmp_path))
    async with builder.with_model(model).build() as agent:
        assert await agent.conversations.list(user="u1") == ["orders"]
        assert await agent.conversations.read("deleted", user="u1") == []
        await agent.run("When will it come?", conversation="orders", user="u1")
    heard = model.requests[0].messages
    assert [each.role for each in heard] == ["user", "assistant", "tool", "assistant", "user"]
    assert [heard[0].text, heard[3].text] == ["Where is order 5521?", "It left 東京 today."]
