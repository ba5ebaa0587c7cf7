"""Provider `local` with real models. The first run downloads about 3.7 GB into the user's cache."""

import contextlib
import importlib.util
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError, ToolCall, ToolResult
from agentkit.testing import ProviderSuite
from tests.support.real import missing

pytestmark = [pytest.mark.real, pytest.mark.timeout(1800), pytest.mark.xdist_group("models")]

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
QUICKSTART = Path(__file__).parents[2] / "docs/examples/quickstart/agent.yaml"


@contextlib.asynccontextmanager
async def built(builder):
    if not importlib.util.find_spec("xllamacpp"):
        missing('llama.cpp: pip install ".[local]"')
    try:
        agent = await builder.build()
    except AgentError as error:
        if error.detail not in ("model_not_found", "transport_failure"):
            raise
        missing(f"a model from the Hugging Face hub ({error.message})")
    async with agent:
        yield agent


async def test_the_quick_start_answers_from_its_documents_by_calling_a_tool():
    async with built(AgentBuilder.from_file(QUICKSTART)) as agent:
        result = await agent.run("How long is the warranty?")
    parts = [part for message in result.messages for part in message.parts]
    assert "search_files" in [part.name for part in parts if isinstance(part, ToolCall)]
    assert any("7 years" in repr(part) for part in parts if isinstance(part, ToolResult))
    assert "7 years" in result.output


async def test_a_converted_model_streams_a_sensible_answer_and_repeats_it():
    question = "What is the capital of France?"
    async with built(AgentBuilder("geography").with_model(SMALL)) as agent:
        async with agent.start(question) as run:
            pieces = [event.text async for event in run if event.type == "text_delta"]
            result = await run.result()
        assert (await agent.run(question)).output == result.output
    assert "Paris" in result.output
    assert len(pieces) > 1 and "".join(pieces) == result.output
    assert result.usage.input_tokens > 0 and result.usage.output_tokens > 0


async def test_a_prompt_beyond_the_context_is_an_error_and_the_server_goes_on():
    async with built(AgentBuilder("small").with_provider("local", context=256).with_model(SMALL)) as agent:
        with pytest.raises(AgentError) as caught:
            await agent.run("word " * 1000)
        assert caught.value.detail == "context_overflow"
        assert "Paris" in (await agent.run("What is the capital of France?")).output


class TestConformance(ProviderSuite):
    @pytest.fixture
    async def config(self):
        async with built(AgentBuilder("cached").with_model(SMALL)):
            return {"use": "local", "context": 1024, "model": SMALL.partition(":")[2]}
