"""B9: children and their descendants end with their owner."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentkit import AgentError
from agentkit.authoring import start_child

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc"),
    pytest.mark.filterwarnings("error"),
]

HOST = SimpleNamespace(close_timeout=0.6)
PATIENT = SimpleNamespace(close_timeout=60)

# Prints the pid of a daemon that has left its parent, group and session, and ignores TERM.
DAEMON = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print(os.getpid(), flush=True)
        time.sleep(100)
    os._exit(0)
"""
STUBBORN = DAEMON + "time.sleep(100)"


def python(code):
    return [sys.executable, "-I", "-S", "-c", code]


def exists(pid):
    return Path(f"/proc/{pid}").exists()


def resources():
    children = [path.read_text().split() for path in Path("/proc/self/task").glob("*/children")]
    return (
        sorted(os.listdir("/proc/self/fd")),
        {pid for pids in children for pid in pids},
        threading.active_count(),
        len(asyncio.all_tasks()),
    )


async def test_a_well_behaved_child_talks_then_ends_on_closed_input_and_leaves_nothing():
    before = resources()
    async with start_child(["cat"], host=PATIENT) as child:
        child.stdin.write(b"x" * 200_000 + b"\n")
        await child.stdin.drain()
        assert len(await child.stdout.readline()) == 200_001
        assert child.returncode is None
    assert child.returncode == 0
    assert resources() == before


async def test_a_child_that_ignores_its_input_gets_term_even_with_writes_pending():
    async with start_child(["sleep", "100"], host=HOST) as child:
        child.stdin.write(b"x" * 1_000_000)
    assert child.returncode == -signal.SIGTERM


async def test_a_stubborn_child_and_its_daemon_are_killed():
    async with start_child(python(STUBBORN), host=HOST) as child:
        daemon = int(await child.stdout.readline())
    assert child.returncode == -signal.SIGKILL
    assert not exists(daemon) and not exists(child.pid)


async def test_a_daemon_ends_though_the_child_exited_long_before():
    async with start_child(python(DAEMON), host=HOST) as child:
        daemon = int(await child.stdout.readline())
        assert await child.wait() == 0
        assert exists(daemon)
    assert not exists(daemon)


async def test_no_time_left_still_kills():
    async with start_child(python(STUBBORN), host=SimpleNamespace(close_timeout=0)) as child:
        daemon = int(await child.stdout.readline())
    assert not exists(daemon)


@pytest.mark.parametrize("steps", range(12))
async def test_cancelling_at_every_await_of_the_start_leaves_nothing(steps):
    async def use():
        async with start_child(["sleep", "100"], host=PATIENT):
            await asyncio.Event().wait()

    before = resources()
    task = asyncio.create_task(use())
    for _ in range(steps):
        await asyncio.sleep(0)
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()
    assert resources() == before


async def test_cancelling_the_close_kills_at_once():
    daemon = asyncio.get_running_loop().create_future()

    async def use():
        async with start_child(python(STUBBORN), host=PATIENT) as child:
            daemon.set_result(int(await child.stdout.readline()))

    task = asyncio.create_task(use())
    pid = await daemon
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not exists(pid)


def test_descendants_end_when_the_host_is_killed_outright():
    program = f"""
import asyncio, types
from agentkit.authoring import start_child
async def main():
    async with start_child({python(STUBBORN)!r}, host=types.SimpleNamespace(close_timeout=9)) as child:
        print(child.pid, int(await child.stdout.readline()), flush=True)
        await asyncio.sleep(100)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as host:
        handles = [os.pidfd_open(int(pid)) for pid in host.stdout.readline().split()]
        host.kill()
    assert len(handles) == 2
    for handle in handles:
        assert select.select([handle], [], [], 20)[0]
        os.close(handle)


async def test_a_child_is_out_of_reach_of_the_terminals_ctrl_c():
    async with start_child(["cat"], host=HOST) as child:
        assert os.getsid(child.pid) != os.getsid(0)


async def test_the_child_ends_if_its_supervisor_is_killed():
    code = "import os, time; print(os.getppid(), flush=True); time.sleep(100)"
    async with start_child(python(code), host=HOST) as child:
        os.kill(int(await child.stdout.readline()), signal.SIGKILL)
        assert await child.stdout.read() == b""
        assert await child.wait() == -signal.SIGKILL


async def test_the_environment_is_minimal_plus_what_was_given(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "host-only")
    async with start_child(["sh", "-c", "pwd; env"], host=HOST, env={"GIVEN": "é 1"}, cwd=tmp_path) as child:
        lines = (await child.stdout.read()).decode().splitlines()
    assert lines[0] == str(tmp_path)
    assert {"GIVEN=é 1", f"PATH={os.environ['PATH']}"} <= set(lines)
    assert "host-only" not in str(lines)


async def test_standard_error_is_drained_and_its_end_kept():
    code = "import sys; sys.stderr.write('noise ' * 500_000 + 'last words'); sys.exit(3)"
    async with start_child(python(code), host=HOST) as child:
        assert await child.wait() == 3
        assert child.stderr_tail().endswith("noise last words")
        assert len(child.stderr_tail()) <= 16_384


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        (["no-such-program --password hunter2"], {}, '"no-such-program" was not found'),
        ([__file__], {}, "is not executable"),
        (["cat"], {"cwd": "/no/such/folder"}, "working folder"),
        ("cat file", {}, "must be a list"),
        ([], {}, "must be a list"),
        (["cat", "a\0"], {}, "NUL"),
        (["cat"], {"env": {"PORT": 80}}, '"PORT"'),
    ],
)
async def test_a_command_that_cannot_start_is_a_clear_error(command, options, words):
    before = resources()
    with pytest.raises(AgentError) as caught:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(start_child(command, host=HOST, **options))
    assert caught.value.kind == "invalid_config"
    assert words in caught.value.message and "hunter2" not in str(caught.value)
    assert resources() == before
