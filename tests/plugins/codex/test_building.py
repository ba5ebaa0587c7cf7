"""Builds that fail, which need no Codex."""

import sys

import pytest

from agentkit import AgentBuilder, AgentError


async def failure_of(builder):
    with pytest.raises(AgentError) as caught:
        await builder.build()
    return caught.value


async def test_a_missing_program_fails_the_build(tmp_path):
    error = await failure_of(AgentBuilder("a").with_runtime("codex", command=tmp_path / "codex"))
    assert (error.kind, error.detail) == ("invalid_config", "command_not_started")


async def test_tools_are_refused_before_anything_starts(tmp_path):
    def add(a: int) -> int:
        return a

    command = [sys.executable, "-c", "open('started', 'w')"]
    error = await failure_of(
        AgentBuilder("a").with_runtime("codex", command=command, cwd=tmp_path).with_tools(add)
    )
    assert "tools" in str(error)
    assert not (tmp_path / "started").exists()


async def test_the_output_of_a_program_that_exits_is_masked_and_only_revealed():
    script = "import os, sys; print('banner'); sys.exit(f'last words {os.environ[\"MY_KEY\"]} {sys.argv}')"
    settings = {"args": ["-c", 'a.bearer_token="plum-plum-plum"'], "env": {"MY_KEY": "pear-pear-pear"}}
    error = await failure_of(
        AgentBuilder("a").with_runtime("codex", command=[sys.executable, "-c", script], **settings)
    )
    assert error.kind == "integration"
    assert "status 1" in str(error) and "last words" not in str(error)
    assert "last words" in error.reveal()
    assert "pear-pear" not in error.reveal() and "plum-plum" not in error.reveal()
