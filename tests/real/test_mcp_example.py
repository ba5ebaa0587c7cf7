"""The example in which the local model uses the reference filesystem server."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError, ToolResult
from tests.support.mcp_reference import offline_npm_project
from tests.support.real import missing

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800), pytest.mark.xdist_group("models")]

EXAMPLE = Path(__file__).parents[2] / "docs/examples/mcp"


async def test_the_local_model_answers_from_a_file_that_the_server_reads(tmp_path):
    if not importlib.util.find_spec("xllamacpp"):
        missing('llama.cpp: pip install ".[local]"')
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    offline_npm_project(folder)
    question = (folder / "README.md").read_text().split('"')[1]
    try:
        agent = await AgentBuilder.from_file(folder / "agent.yaml").build()
    except AgentError as error:
        if error.phase == "model_selection" and error.detail in ("model_not_found", "transport_failure"):
            missing(f"a model from the Hugging Face hub ({error.message})")
        raise
    async with agent:
        assert [tool.name for tool in agent.tools] == ["read_text_file"]
        result = await agent.run(question)
    results = [part for message in result.messages for part in message.parts if isinstance(part, ToolResult)]
    assert any("The printer is in room 214." in part.content for part in results)
    assert "214" in result.output
