import contextlib
import random
import time
from multiprocessing import forkserver, resource_tracker

import pytest

from agentkit import AgentError
from tests.plugins.lance import victims
from tests.plugins.lance.opening import files, item, open_memory, open_store
from tests.support.durability import DurabilitySuite


@pytest.mark.timeout(300)
class TestRuns(DurabilitySuite):
    preload = ("lancedb",)

    @pytest.fixture
    def config(self, tmp_path):
        return {"use": "lance", "path": str(tmp_path / "data")}


@pytest.fixture(scope="module", autouse=True)
def _no_helper_processes_left():
    """multiprocessing would keep two for good, which other tests would take for leaks."""
    yield
    forkserver._forkserver._stop()
    resource_tracker._resource_tracker._stop()


@pytest.fixture
def start():
    started = []

    def start(name, *args):
        ours, theirs = victims.context.Pipe(duplex=False)
        started.append(victims.context.Process(target=victims.run, args=(name, theirs, *args)))
        started[-1].start()
        theirs.close()
        return started[-1], ours

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.mark.timeout(300)
async def test_kills_while_compacting_and_erasing_lose_nothing(tmp_path, start):
    chance, end, ids = random.Random(5), 0, set()
    for _ in range(15):
        process, pipe = start("write_for_ever", tmp_path)
        said = [pipe.recv()]
        time.sleep(chance.uniform(0, 0.2))  # Chooses where the kill lands.
        process.kill()
        process.join()
        assert process.exitcode == -9
        with contextlib.suppress(EOFError):
            while True:
                said.append(pipe.recv())
        end = max(value for kind, value in said if kind == "end")
        ids |= {value for kind, value in said if kind == "item"}
        async with open_store(tmp_path) as store, open_memory(tmp_path) as memory:
            page = await store.read("k", limit=10**6)
            assert page.end in (end, end + 2) and page.start <= page.end // 2
            assert page.entries == [b"%d" % position for position in range(page.start, page.end)]
            assert ids <= {found.id for found in await memory.search("n/", "tea", limit=10**6)}


async def test_four_processes_that_start_together_share_a_new_folder(tmp_path, start):
    barrier = victims.context.Barrier(4)
    for process, _ in [start("compete", tmp_path / "new", barrier, name) for name in "abcd"]:
        process.join()
        assert process.exitcode == 0
    async with open_store(tmp_path / "new") as store, open_memory(tmp_path / "new") as memory:
        written = [f"{name}.{number}".encode() for name in "abcd" for number in range(15)]
        assert sorted((await store.read("k")).entries) == sorted(written)
        assert (await memory.get("n/", "count")).version == 60


async def seed(path):
    async with open_store(path) as store, open_memory(path) as memory:
        await store.append("k", [b"before"], expected=0)
        await memory.put(item("a", "before"), expected=0)


async def test_a_full_disk_is_named_and_destroys_nothing(tmp_path, start):
    await seed(tmp_path)
    process, pipe = start("fill", tmp_path, random.Random(1).randbytes(200_000).hex())
    assert [pipe.recv(), pipe.recv()] == ["storage_full"] * 2
    process.join()
    async with open_store(tmp_path) as store, open_memory(tmp_path) as memory:
        assert (await store.read("k")).entries == [b"before", b"after"]
        assert (await memory.get("n/", "a")).content == "before"


DAMAGE = {
    "cut data": ("data/*", lambda data: data[: len(data) // 2]),
    "lost data": ("data/*", None),
    "changed bytes": ("data/*", lambda data: data.replace(b"before", b"behold")),
    "garbled manifests": ("_versions/*.manifest", lambda data: b"?" * len(data)),
    "empty manifests": ("_versions/*.manifest", lambda data: b""),
    "lost manifests": ("_versions/*", None),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_corrupt_file_is_named_and_left_as_it_is(tmp_path, damage):
    await seed(tmp_path)
    pattern, change = DAMAGE[damage]
    for file in tmp_path.glob(f"*.lance/{pattern}"):
        file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    before = files(tmp_path)
    with pytest.raises(AgentError) as of_store:
        async with open_store(tmp_path) as store:
            await store.read("k")
    with pytest.raises(AgentError) as of_memory:
        async with open_memory(tmp_path) as memory:
            await memory.get("n/", "a")
    assert of_store.value.detail == of_memory.value.detail == "corrupt_state"
    assert files(tmp_path) == before
