"""What a durable store must survive: `kill -9`, other processes, a full disk and damage.

Subclass `DurabilitySuite` with the fixture `config`, whose `path` is a file or folder inside `tmp_path`.
Each scenario runs in a fresh interpreter, which imports everything once and then forks its writers.
"""

import asyncio
import importlib
import itertools
import json
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from agentkit.testing.opening import open_component, with_component


class DurabilitySuite:
    preload = ()
    """Slow imports to do before forking. They must start no thread."""
    start_method = "fork"
    """Use "spawn" for a library that does not survive a fork."""
    kills = 50

    def test_no_returned_run_is_lost_to_kill_9(self, config):
        self._play("kill_writers", config, self.kills)

    def test_four_processes_that_start_together_share_one_store(self, config):
        self._play("four_writers", config)

    def test_a_full_disk_is_a_classified_error_and_loses_nothing(self, config):
        self._play("fill_disk", config)

    @pytest.mark.asyncio
    async def test_damaged_files_are_a_classified_error_and_are_left_alone(self, config):
        async with agent_on(config) as agent:
            await agent.run("hello", conversation="c")
        path = Path(config["path"])
        files = [file for file in (path, *path.rglob("*")) if file.is_file() and file.stat().st_size]
        whole = {file: file.read_bytes() for file in files}
        damaged = {file: random.Random(0).randbytes(len(data)) for file, data in whole.items()}
        for file, data in damaged.items():
            file.write_bytes(data)
        try:
            async with agent_on(config) as agent:
                await agent.run("again", conversation="c")
        except AgentError as exc:
            assert (exc.kind, exc.detail) == ("integration", "corrupt_state"), exc.reveal()
        else:
            raise AssertionError("the damage went unnoticed")
        assert [file for file in files if file.read_bytes() != damaged[file]] == []
        for file, data in whole.items():
            file.write_bytes(data)
        async with agent_on(config) as agent:
            assert await answers(agent, "c") == ["re: hello"]

    def _play(self, scenario, config, *arguments):
        job = json.dumps([scenario, self.preload, self.start_method, config, *arguments], default=str)
        command = [sys.executable, "-m", __spec__.name, job]
        root = Path(__file__).parents[2]
        with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True, process_group=0) as stage:
            try:
                errors = stage.communicate()[1]
            except BaseException:
                os.killpg(stage.pid, signal.SIGKILL)
                raise
        assert stage.returncode == 0, errors


def agent_on(config):
    model = ScriptedModel(lambda request: f"re: {request.messages[-1].text}", repeat=True)
    return with_component(AgentBuilder("durable"), "store", config).with_model(model).build()


async def answers(agent, conversation):
    return [each.text for each in await agent.conversations.read(conversation) if each.role == "assistant"]


def _child(function, *arguments):
    asyncio.run(function(*arguments))


def _start(processes, function, *arguments):
    process = processes.Process(target=_child, args=(function, *arguments), daemon=True)
    process.start()
    return process


def _finish(*children):
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


async def _check(config, returned):
    """Every answer that a run returned is stored once and in order, and the conversation can go on."""
    async with agent_on(config) as agent:
        for conversation, expected in returned.items():
            assert [text for text in await answers(agent, conversation) if text in expected] == expected
            await agent.run("still there?", conversation=conversation)


async def _write_for_ever(config, conversation, life, report):
    async with agent_on(config) as agent:
        for n in itertools.count():
            result = await agent.run(f"{life}.{n} " + "x" * (n * 997 % 6000), conversation=conversation)
            report.send(result.output)


def kill_writers(processes, config, kills):
    """Each writer opens what the last one left, and takes up a conversation that was cut off."""
    chance, returned = random.Random(0), {}
    for life in range(kills):
        reports, report = processes.Pipe(duplex=False)
        conversation = f"c{life // 5}"
        writer = _start(processes, _write_for_ever, config, conversation, life, report)
        report.close()
        outputs = returned.setdefault(conversation, [])
        outputs += [reports.recv() for _ in range(chance.randint(1, 3))]
        time.sleep(chance.uniform(0, 0.01))  # Only varies where the kill lands.
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        try:
            while True:
                outputs.append(reports.recv())
        except (EOFError, OSError):
            reports.close()
    _finish(_start(processes, _check, config, returned))


async def _write_beside_others(config, name, barrier):
    barrier.wait(100)
    async with agent_on(config) as agent, open_component("store", config) as store:
        for n in range(10):
            await agent.run(f"{name}.{n}", conversation=name)
            await agent.run("brief", conversation=f"{name} scratch")
            await agent.conversations.delete(f"{name} scratch")
            while True:
                end = (await store.read("shared", start=2**53)).end
                try:
                    await store.append("shared", [f"{name}.{n}".encode()] * 2, expected=end)
                    break
                except AgentError as exc:
                    assert exc.kind == "conflict", exc.reveal()


async def _check_shared(config, names):
    async with open_component("store", config) as store:
        entries = [*(await store.read("shared")).entries]
    assert entries[::2] == entries[1::2]
    assert sorted(entries[::2]) == [f"{name}.{n}".encode() for name in names for n in range(10)]
    await _check(config, {name: [f"re: {name}.{n}" for n in range(10)] for name in names})


def four_writers(processes, config):
    barrier = processes.Barrier(4)
    _finish(*[_start(processes, _write_beside_others, config, name, barrier) for name in "abcd"])
    _finish(_start(processes, _check_shared, config, "abcd"))


async def _write_until_full(config):
    returned, chance = [], random.Random(0)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with agent_on(config) as agent:
        returned.append((await agent.run("first", conversation="c")).output)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**18, before[1]))
        try:
            for power in range(4, 20):
                returned.append((await agent.run(chance.randbytes(2**power).hex(), conversation="c")).output)
        except AgentError as exc:
            assert exc.kind == "integration", exc.reveal()
            assert exc.detail in ("storage_full", "storage_failure") and exc.hint, exc.reveal()
        else:
            raise AssertionError("the disk never filled")
        assert (await answers(agent, "c"))[: len(returned)] == returned
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        returned.append((await agent.run("there is room again", conversation="c")).output)
    await _check(config, {"c": returned})


def fill_disk(processes, config):
    _finish(_start(processes, _write_until_full, config))


async def _warm_up():
    async with agent_on({"use": "memory"}) as agent:
        await agent.run("hello", conversation="c")


if __name__ == "__main__":
    scenario, preload, start_method, *arguments = json.loads(sys.argv[1])
    for module in preload:
        importlib.import_module(module)
    asyncio.run(_warm_up())
    globals()[scenario](multiprocessing.get_context(start_method), *arguments)
