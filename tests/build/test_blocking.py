import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentkit import AgentBuilder, AgentError, Cancel, FunctionToolset
from agentkit.testing import ScriptedModel

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def echo():
    return AgentBuilder("a").with_model(ScriptedModel(lambda request: request.messages[-1].text, repeat=True))


def calling(function):
    model = ScriptedModel(ScriptedModel.call(function.__name__), lambda r: r.messages[-1].text, repeat=True)
    return AgentBuilder("a").with_model(model).with_tools(function)


def test_it_serves_call_after_call_and_leaves_no_thread():
    before = set(threading.enumerate())
    with echo().build_sync() as agent:
        assert [agent.run(word).output for word in "abc"] == ["a", "b", "c"]
        started = set(threading.enumerate()) - before
    agent.close()
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()
    for use in (lambda: agent.run("a"), lambda: agent.start("a"), agent.__enter__):
        with pytest.raises(AgentError) as caught:
            use()
        assert caught.value.kind == "closed"


def test_threads_share_one_agent():
    prompts = [str(number) for number in range(40)]
    with echo().build_sync() as agent, ThreadPoolExecutor(8) as pool:
        assert [result.output for result in pool.map(agent.run, prompts)] == prompts
        list(pool.map(lambda _: agent.close(), range(8)))


async def test_it_works_inside_a_running_loop():
    with echo().build_sync() as agent:
        assert [agent.run(word).output for word in "ab"] == ["a", "b"]


def test_a_run_streams_and_can_be_steered():
    with echo().build_sync() as agent, agent.start("one two") as run:
        assert [event.text for event in run if event.type == "text_delta"] == ["one ", "two"]
        assert run.result().output == "one two"

    async def hang():
        await asyncio.Event().wait()

    with calling(hang).build_sync() as agent, agent.start("go") as run:
        run.intervene(Cancel())
        assert list(run)[-1].reason == "cancelled"


def test_a_tool_sees_the_callers_context_variables():
    request = contextvars.ContextVar("request")

    def read():
        return request.get()

    with calling(read).build_sync() as agent:
        request.set("r1")
        assert agent.run("go").output == "r1"


def test_a_sync_tool_can_use_its_own_agent_and_an_async_one_is_refused():
    def nested():
        return agent.run("inner").output

    async def blocking():
        try:
            agent.run("inner")
        except AgentError as error:
            return error.kind

    for function, output in ((nested, "inner"), (blocking, "invalid_input")):
        with calling(function).build_sync() as agent:
            assert agent.run("go").output == output


def test_an_exit_in_a_tools_own_task_does_not_hang_the_caller():
    async def leave():
        sys.exit(1)

    async def outer():
        await asyncio.create_task(leave())

    with calling(outer).build_sync() as agent:
        assert "SystemExit" in agent.run("go").output


def test_a_failed_close_is_repeated():
    class Broken(FunctionToolset):
        async def aclose(self):
            raise OSError

    agent = echo().with_toolset(Broken()).build_sync()
    for _ in range(2):
        with pytest.raises(AgentError) as caught:
            agent.close()
        assert caught.value.operation == "close"


PRELUDE = """
import asyncio, os, signal, sys, threading
from agentkit import *
from agentkit.testing import ScriptedModel

signal.signal(signal.SIGINT, signal.default_int_handler)

class Resource(FunctionToolset):
    async def aclose(self):
        await asyncio.to_thread(print, "closed")

async def hang():
    try:
        print("ready")
        await asyncio.Event().wait()
    finally:
        print("stopped")

def block():
    print("ready")
    threading.Event().wait()

def builder(function):
    model = ScriptedModel(ScriptedModel.call(function.__name__), "done", repeat=True)
    return AgentBuilder("a").with_model(model).with_toolset(Resource(function))
"""


def script(code, *interrupt_at):
    """Run `code` in a child, with a Ctrl-C at each of the given lines. Return its lines and its status."""
    command = [sys.executable, "-u", "-c", PRELUDE + code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(40, child.kill)
        watchdog.start()
        try:
            lines = []
            for line in child.stdout:
                lines.append(line.strip())
                if lines[-1] in interrupt_at:
                    child.send_signal(signal.SIGINT)
            return lines, child.wait()
        finally:
            watchdog.cancel()
            child.kill()


@posix
@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("with builder(hang).build_sync() as a: a.run('go')", ["ready", "stopped", "closed"]),
        ("with builder(hang).build_sync() as a, a.start('go') as r: list(r)", ["ready", "stopped", "closed"]),
        ("builder(block).build_sync().run('go')", ["ready", "closed"]),
        (
            "class Slow(Resource):\n  async def tools(self, run): await hang()\n"
            "AgentBuilder('a').with_model(ScriptedModel()).with_toolset(Slow()).build_sync()",
            ["ready", "stopped", "closed"],
        ),
    ],
    ids=["run", "stream", "sync tool", "build"],
)
def test_ctrl_c_cleans_up(code, lines):
    assert script(code, "ready") == (lines, -signal.SIGINT)


@posix
def test_the_agent_still_works_after_ctrl_c():
    code = """
with builder(hang).build_sync() as agent:
    try:
        agent.run("go")
    except KeyboardInterrupt:
        print(agent.run("again").output)
"""
    assert script(code, "ready") == (["ready", "stopped", "done", "closed"], 0)


@posix
def test_a_second_ctrl_c_does_not_wait_for_cleanup():
    code = """
async def stubborn():
    try:
        await hang()
    finally:
        await asyncio.Event().wait()

try:
    builder(stubborn).with_limits(close_timeout=600).build_sync().run("go")
except KeyboardInterrupt:
    os._exit(7)
"""
    assert script(code, "ready", "stopped") == (["ready", "stopped"], 7)


def test_a_hung_sync_tool_does_not_hold_the_process_and_an_open_agent_is_closed():
    code = """
agent = builder(tool(name="stuck", timeout=0.01)(lambda: threading.Event().wait()))
model = ScriptedModel(ScriptedModel.call("stuck"), lambda request: request.messages[-1].text)
print("timed out" in agent.with_model(model).build_sync().run("go").output)
"""
    assert script(code) == (["True", "closed"], 0)


@posix
def test_a_forked_child_is_refused_and_leaves_the_parents_agent_open():
    code = """
with builder(hang).with_model(ScriptedModel("done")).build_sync() as agent:
    if not os.fork():
        signal.alarm(30)
        try:
            agent.run("go")
        except AgentError as error:
            print(error.hint)
        sys.exit()
    print(os.wait()[1], agent.run("go").output)
"""
    assert script(code) == (["Build one after the fork.", "0 done", "closed"], 0)
