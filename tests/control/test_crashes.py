import asyncio
import signal
import subprocess
import sys

import pytest

from agentkit import AgentError
from tests.control import victim
from tests.control.scenes import results

STEPS = [f"{where}-{number}" for number in range(3) for where in ("model", "policy", "before", "after")]


def crash(folder, step):
    assert subprocess.run([sys.executable, victim.__file__, folder, step]).returncode == -signal.SIGKILL


def effects(folder):
    return [line.split() for line in (folder / "effects").read_text().splitlines()]


@pytest.mark.parametrize("step", [*STEPS, "model-3"])
def test_a_run_killed_at_any_step_resumes_with_no_effect_twice(tmp_path, step):
    crash(tmp_path, step)
    with victim.builder(tmp_path).build_sync() as agent:
        result = agent.resume(conversation="c")
        assert agent.conversations.read("c") == list(result.messages)
    assert result.output == "Done."
    assert [number for number, _ in effects(tmp_path)] == [n for n in "012" if step != f"before-{n}"]
    unknown = ["outcome unknown" in text for text in results(result.messages)]
    assert unknown == [step in (f"before-{n}", f"after-{n}") for n in "012"]


def test_a_repeatable_call_that_was_cut_off_runs_again_with_the_same_key(tmp_path):
    crash(tmp_path, "after-1")
    with victim.builder(tmp_path, repeatable=True).build_sync() as agent:
        assert results(agent.resume(conversation="c").messages) == ["acted"] * 3
    done = effects(tmp_path)
    assert [number for number, _ in done] == list("0112") and done[1] == done[2]


async def test_two_that_race_to_resume_a_crashed_run_repeat_no_effect(tmp_path):
    crash(tmp_path, "model-1")
    async with victim.builder(tmp_path).build() as a, victim.builder(tmp_path).build() as b:
        ends = await asyncio.gather(
            a.resume(conversation="c"), b.resume(conversation="c"), return_exceptions=True
        )
    assert {end.kind if isinstance(end, AgentError) else end.output for end in ends} == {"Done.", "conflict"}
    assert sorted(number for number, _ in effects(tmp_path)) == list("012")
