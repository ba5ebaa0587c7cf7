"""The example in which the local model recalls, in a new process, what it was told before."""

import importlib.util
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import COMMAND
from tests.support.real import missing

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800), pytest.mark.xdist_group("models")]

EXAMPLE = Path(__file__).parents[2] / "docs/examples/remember"


def answer(command, folder):
    words = [*COMMAND, *shlex.split(command)[1:], "--json"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    printed = json.loads(done.stdout)
    error = printed.get("error", {})
    if error.get("phase") == "model_selection" and error["detail"] in (
        "model_not_found",
        "transport_failure",
    ):
        missing(f"a model from the Hugging Face hub ({error['message']})")
    assert done.returncode == 0, done.stderr
    return printed["output"]


def test_the_local_model_recalls_in_a_new_process_what_it_was_told(tmp_path):
    if not all(map(importlib.util.find_spec, ("xllamacpp", "lancedb"))):
        missing('llama.cpp and LanceDB: pip install ".[local,lance]"')
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("memory"))
    lines = (folder / "README.md").read_text().splitlines()
    tell, ask = (line for line in lines if line.startswith("agentkit run"))
    assert "4172" not in ask + (folder / "agent.yaml").read_text()
    answer(tell, folder)
    assert "4172" in answer(ask, folder)
