import asyncio

import pytest

from agentkit import AgentError, MemoryItem
from agentkit.testing.opening import open_component
from tests.plugins.postgres.relay import relayed

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("postgres-outages")]

ITEM = MemoryItem(namespace="n", id="a", content="green tea")
APPENDED = b"INSERT 0 1"


async def failure(call):
    with pytest.raises(AgentError) as caught:
        await call
    return caught.value.kind, caught.value.detail, caught.value.retryable


async def test_restarts_and_crashes_under_writes_lose_and_double_nothing(server, config):
    ends, progress, done = dict.fromkeys("abcdef", 0), asyncio.Condition(), False

    async def write(key):
        while not done:
            await store.append(key, [b"%d" % (ends[key] + n) for n in (0, 1)], expected=ends[key])
            item = MemoryItem(namespace="n", id=key, content="text", version=ends[key] + 2)
            await memory.put(item, expected=ends[key])
            ends[key] += 2
            async with progress:
                progress.notify_all()

    async def all_advance():
        before = dict(ends)
        async with progress:
            await progress.wait_for(lambda: all(ends[key] > before[key] + 10 for key in ends))

    async with open_component("store", config) as store, open_component("memory", config) as memory:
        async with asyncio.TaskGroup() as group:
            for key in ends:
                group.create_task(write(key))
            for end in (server.crash, server.stop, server.crash):
                await all_advance()
                await asyncio.to_thread(end)
                await asyncio.to_thread(server.start)
            await all_advance()
            done = True
        for key, end in ends.items():
            assert (await store.read(key, limit=10**6)).entries == [b"%d" % n for n in range(end)]
            assert (await memory.get("n", key)).version == end


async def test_connections_that_died_in_the_pool_do_not_fail_the_next_call(server, config):
    async with open_component("store", config) as store:
        await asyncio.gather(*(store.append(key, [b"0"], expected=0) for key in "abcde"))
        server.restart()  # Blocks the loop, so the pool cannot notice.
        await store.append("a", [b"1"], expected=1)
        assert await failure(store.append("b", [b"0"], expected=0)) == ("conflict", None, False)
        assert (await store.read("a")).entries == [b"0", b"1"]


async def test_a_server_that_is_down_is_a_failure_that_can_pass(server, config):
    down = ("integration", "transport_failure", True)
    config |= {"timeout": 1.5}
    async with open_component("store", config) as store:
        await asyncio.to_thread(server.stop)
        calls = (
            store.probe(),
            store.append("k", [b"a"], expected=0),
            open_component("store", config).__aenter__(),
        )
        assert await asyncio.gather(*map(failure, calls)) == [down] * 3
        await asyncio.to_thread(server.start)
        await store.probe()
        await store.append("k", [b"a"], expected=0)


@pytest.mark.parametrize("truncated", [False, True])
async def test_an_append_whose_reply_is_lost_is_resolved_or_reported(server, config, truncated):
    async with (
        relayed(server, config) as (relay, far),
        open_component("store", far) as store,
        open_component("store", config) as other,
    ):
        relay.lose_reply = APPENDED
        append = asyncio.ensure_future(store.append("k", [b"mine"], expected=0))
        await relay.lost.wait()
        await other.append("k", [b"next"], expected=1)
        await other.truncate("k", before=int(truncated))
        relay.flowing.set()
        if truncated:
            assert await failure(append) == ("integration", "outcome_unknown", True)
        else:
            await append
        page = await other.read("k")
        assert (page.entries, page.end) == ([b"mine", b"next"][truncated:], 2)


async def test_a_put_whose_reply_is_lost_is_no_conflict(server, config):
    async with relayed(server, config) as (relay, far), open_component("memory", far) as memory:
        relay.lose_reply = APPENDED
        put = asyncio.ensure_future(memory.put(ITEM, expected=0))
        await relay.lost.wait()
        relay.flowing.set()
        await put
        assert await memory.list("n") == [ITEM]


async def test_a_silent_server_ends_a_call_at_the_timeout(server, config):
    async with (
        relayed(server, config | {"timeout": 1.5}) as (relay, far),
        open_component("store", far) as store,
    ):
        relay.flowing.clear()
        assert await failure(store.read("k")) == ("timeout", "store_busy", True)
        relay.flowing.set()
        assert (await store.read("k")).end == 0


async def test_closing_ends_calls_that_wait_for_the_server_or_the_pool(server, config):
    async with relayed(server, config | {"pool_size": 1}) as (relay, far):
        async with open_component("store", far) as store:
            relay.flowing.clear()
            calls = asyncio.gather(failure(store.read("k")), failure(store.keys("")))
            await asyncio.sleep(0)
        assert await calls == [("closed", None, False)] * 2
