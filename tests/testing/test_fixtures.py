import os
import subprocess
import sys

from tests.support.chat_server import ChatServer

AGENT = "model: work:test\nproviders: {work: {use: openai, base_url: '${CHAT_URL}'}}"


def run_pytest(folder, source, *options, **variables):
    (folder / "test_app.py").write_text(source)
    (folder / "agent.yaml").write_text(AGENT)
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "agentkit_pytest", *options]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_the_plugin_does_nothing_unasked(tmp_path):
    source = """
import os, sys
def test_it():
    assert "agentkit" not in sys.modules and "AGENTKIT_FORBID_REAL_MODELS" not in os.environ
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_agents_are_closed_and_only_marked_tests_reach_a_model(tmp_path):
    source = """
import pytest
from agentkit import AgentError
kept = []
def test_blocking(build_agent, scripted_model):
    kept.append(build_agent("agent.yaml", scripted_model("Hi")))
    assert kept[0].run("x").output == "Hi"
@pytest.mark.asyncio
async def test_async(build_async_agent, scripted_model):
    kept.append(await build_async_agent("agent.yaml", scripted_model("Hi")))
    assert (await kept[1].run("x")).output == "Hi"
@pytest.mark.asyncio
async def test_closed():
    for agent in kept:
        with pytest.raises(AgentError, match="closed"):
            await agent.run("x")
@pytest.mark.allow_real_models
def test_allowed(build_agent):
    assert build_agent("agent.yaml").run("x").output == "Real"
def test_forbidden(build_agent):
    with pytest.raises(AgentError, match="real_model_forbidden"):
        build_agent("agent.yaml")
"""
    options = ("-p", "pytest_asyncio.plugin", "-o", "forbid_real_models=true")
    with ChatServer("Real") as server:
        assert "5 passed" in run_pytest(tmp_path, source, *options, CHAT_URL=server.url)


def test_passing_tests_are_recorded_then_replayed(tmp_path):
    source = """
import pytest
@pytest.mark.parametrize("prompt", ["a/b", "a:b"])
def test_good(build_agent, model_cassette, prompt):
    assert build_agent("agent.yaml").run(prompt.replace(":", "colon")).output == "Real"
def test_bad(build_agent, model_cassette):
    assert build_agent("agent.yaml").run("x").output == "Other"
"""
    with ChatServer(default="Real") as server:
        output = run_pytest(tmp_path, source, "--record-models", "--forbid-real-models", CHAT_URL=server.url)
    assert "1 failed, 2 passed" in output
    assert [file.name[:13] for file in (tmp_path / "cassettes/test_app").iterdir()] == ["test_good-a-b"] * 2
    output = run_pytest(tmp_path, source.replace("colon", "changed"), "--forbid-real-models", "--tb=short")
    assert "2 failed, 1 passed" in output and "test_bad.json does not exist" in output
    assert "How the request differs" in output and '"text": "acolonb"' in output
