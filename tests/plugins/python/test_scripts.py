import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agentkit import AgentBuilder, Cancel, tool
from agentkit.testing import ScriptedModel, ToolsetSuite
from tests.control.scenes import first, results
from tests.run.scenes import call, failure


class TestContract(ToolsetSuite):
    @pytest.fixture
    def config(self):
        return {"use": "python", "calls": {"run_python": {"code": "1 + 1"}}}


class Shop:
    def __init__(self, code, **settings):
        self.calls = []

        @tool(name="get-price")
        async def price(item: str, count: int = 1) -> dict:
            self.calls.append(item)
            if item == "moon":
                raise ValueError("a private reason")
            return {"euros": len(item) * count}

        @tool(approval="ask")
        def pay(euros: int) -> str:
            self.calls.append(euros)
            return "paid"

        model = ScriptedModel(call("run_python", code=code), "Done")
        self.builder = AgentBuilder().with_model(model, owned=False).with_tools(price, pay)
        self.builder.with_toolset("python", **settings)

    async def told(self):
        async with self.builder.build() as agent:
            return results((await agent.run("Go")).messages)[0]


async def test_a_script_calls_tools_side_by_side_and_returns_its_prints_and_its_value():
    code = """
import asyncio
look = get_price
prices = await asyncio.gather(look("pen"), get_price("ink", count=2))
print("Summing")
{"total": sum(each["euros"] for each in prices)}
"""
    assert await Shop(code).told() == 'Summing\n{"total":9}'


@pytest.mark.parametrize("approve", [True, False])
async def test_an_approval_suspends_the_script_which_resumes_elsewhere_and_repeats_no_call(tmp_path, approve):
    code = """
import asyncio
euros = (await get_price("pen"))["euros"]
print("Paying")
try:
    print(await asyncio.gather(pay(euros), get_price("ink")))
except RuntimeError as error:
    print(error)
await get_price("nib")
"""
    shop = Shop(code)
    shop.builder.with_store("sqlite", path=tmp_path / "db")
    async with shop.builder.build() as agent:
        [pending] = (await failure(agent.run("Go", conversation="c"))).pending
    assert (pending.name, pending.arguments, shop.calls) == ("pay", {"euros": 3}, ["pen", "ink"])
    async with shop.builder.build() as agent:
        [told] = results((await agent.resume(conversation="c", decisions={pending.id: approve})).messages)
    middle = "['paid', {'euros': 3}]" if approve else "Error: denied. This call is not allowed."
    assert (told, shop.calls) == (f'Paying\n{middle}\n{{"euros":3}}', ["pen", "ink", *[3] * approve, "nib"])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('before')\nwhile True: pass", "before\n.*TimeoutError"),
        ("while True:\n    await get_price('a')\n    sum(range(200_000))", "TimeoutError"),
        ("x = 'a' * 10**9", "MemoryError"),
        ("def (", "SyntaxError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("await get_price('moon')", "RuntimeError: Error: the tool failed with ValueError.$"),
        ("await get_price('a', 1, 2)", "too many arguments"),
        ("await get_price(count='x')", "Invalid arguments"),
        ("await pay(1)", "NameError.*The tools in this script: get_price.$"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "too large"),
        ("x = [1]\nfor _ in range(60): x = {1: x, 2: x}\nawait get_price(x)", "too large"),
        ("class A: pass\na = A()\na.x = ['x' * 10**5] * 10**4\na", "too large"),
        ("x = []\nfor _ in range(5000): x = [x]\nx", "too deeply nested"),
        ("1 << 10**7", "too large"),
        ("await run_python('1')", "NameError"),
        ("get_price('pen')", "not awaited"),
        ("import socket", "ModuleNotFoundError"),
        ("import os\nos.environ", "not supported"),
        ("for n in range(20_000): print(n)", r"^0\n.{19000,20100}\n19999$"),
    ],
)
async def test_a_script_that_goes_wrong_gets_a_short_error_and_the_run_goes_on(code, expected):
    told = await Shop(code, timeout=0.5, memory="32MiB", tools="get-*").told()
    assert re.search(expected, told, re.DOTALL), told[:500]


async def test_a_script_cannot_read_a_file(tmp_path):
    (secret := tmp_path / "secret").write_text("swordfish")
    assert "PermissionError" in await Shop(f"open({str(secret)!r}).read()").told()


async def test_a_cancelled_run_ends_its_busy_script(caplog):
    async with (
        Shop("await get_price('a')\nwhile True: pass", timeout="1h").builder.build() as agent,
        agent.start("Go") as run,
    ):
        await first(run, "tool_finished")
        await asyncio.sleep(0.05)
        await run.intervene(Cancel())
        assert not (await failure(run.result())).supplementary


HOST = """
import asyncio, signal
from agentkit import AgentBuilder, ToolCall
from agentkit.testing import ScriptedModel

async def main():
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # A worker inherits this.
    model = ScriptedModel(ToolCall("", "run_python", {"code": "while True: pass"}))
    async with AgentBuilder().with_model(model).with_toolset("python", timeout=60).build() as agent:
        await agent.run("Go")

asyncio.run(main())
"""


def busy_child(host):
    """Wait for a child of `host` that has computed for a fifth of a second, and return its id."""
    while host.poll() is None:
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                fields = file.read_text(errors="replace").rpartition(")")[2].split()
                if int(fields[1]) == host.pid and int(fields[11]) > os.sysconf("SC_CLK_TCK") / 5:
                    return int(file.parent.name)
        time.sleep(0.02)
    pytest.fail("the host ended early")


def is_running(pid):
    """One that has ended may stay as a zombie, where nothing adopts it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux ends a script with its host.")
def test_a_busy_script_ends_when_its_host_is_killed():
    with subprocess.Popen([sys.executable, "-c", HOST]) as host:
        try:
            worker = busy_child(host)
        finally:
            host.kill()
    deadline = time.monotonic() + 5
    while is_running(worker):
        if time.monotonic() > deadline:
            os.kill(worker, signal.SIGKILL)
            pytest.fail("the worker has outlived its host")
        time.sleep(0.02)


async def test_scripts_that_wait_hold_no_worker():
    everybody = asyncio.Barrier(40)

    async def meet() -> int:
        return await everybody.wait()

    model = ScriptedModel(
        lambda r: r.messages[-1].text if len(r.messages) > 1 else call("run_python", code="await meet()"),
        repeat=True,
    )
    async with AgentBuilder().with_model(model).with_tools(meet).with_toolset("python").build() as agent:
        done = await asyncio.gather(*(agent.run("Go") for _ in range(40)))
    assert sorted(int(each.output) for each in done) == list(range(40))


async def test_a_sandbox_that_cannot_start_fails_the_build(monkeypatch, tmp_path):
    monkeypatch.setenv("MONTY_BIN", str(tmp_path / "absent"))
    assert "sandbox cannot start" in (await failure(Shop("1").told())).message


def test_the_process_exits_cleanly():
    done = subprocess.run([sys.executable, "-m", "tests.benchmarks.scripts", "once"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"2\n", b"")


async def test_the_time_before_a_call_is_counted_once():
    code = """
from datetime import datetime, timedelta
end = datetime.now() + timedelta(milliseconds=2200)
while datetime.now() < end: sum(range(200_000))
await get_price("pen")
sum(each for each in range(9999))
"""
    assert await Shop(code, timeout=4).told() == "49985001"
