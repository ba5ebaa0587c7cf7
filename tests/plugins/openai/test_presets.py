import re

import pytest

from agentkit import AgentBuilder, AgentError, File, Message, ToolCall, ToolResult
from tests.plugins.openai.test_responses import said, stream
from tests.support.chat_server import DONE, USAGE, Calls, Raw, Say, chunk, event


async def look() -> str:
    """Look."""
    return "seen"


async def run(name, url, prompt="Hi", key="k" * 12, **settings):
    builder = AgentBuilder("test").with_provider(name, base_url=url, api_key=key).with_tools(look)
    async with builder.with_model(f"{name}:test", **settings).with_limits(retries=0).build() as agent:
        return await agent.run(prompt)


@pytest.mark.parametrize(
    ("name", "prefix", "path"),
    [
        ("azure", "AZURE_OPENAI", "/openai/v1"),
        ("deepseek", "DEEPSEEK", ""),
        ("groq", "GROQ", "/openai/v1"),
        ("llamacpp", "LLAMACPP", "/v1"),
        ("mistral", "MISTRAL", "/v1"),
        ("openai", "OPENAI", "/v1"),
        ("openrouter", "OPENROUTER", "/api/v1"),
        ("vllm", "VLLM", "/v1"),
    ],
)
async def test_each_service_reads_its_variables_and_completes_the_address(
    serve, monkeypatch, name, prefix, path
):
    server = await serve("Hello")
    monkeypatch.setenv(
        f"{prefix}_{'ENDPOINT' if name == 'azure' else 'BASE_URL'}", server.url.removesuffix("v1")
    )
    monkeypatch.setenv(f"{prefix}_API_KEY", "key-of-mine")
    async with AgentBuilder("test").with_model(f"{name}:test").build() as agent:
        assert (await agent.run("Hi")).output == "Hello"
    (request,) = server.requests
    keys = (request.headers.get("api-key"), request.headers.get("Authorization"))
    assert keys == (("key-of-mine", None) if name == "azure" else (None, "Bearer key-of-mine"))
    assert request.path == f"{path}/chat/completions"


async def test_azure_needs_an_address_and_sends_a_token_as_a_bearer(serve):
    with pytest.raises(AgentError, match="AZURE_OPENAI_ENDPOINT"):
        await AgentBuilder("test").with_model("azure:test").build()
    server = await serve("Hi")
    await run("azure", f"{server.url}/chat/completions?api-version=1", key=lambda run: "token-of-mine")
    assert server.requests[0].headers["Authorization"] == "Bearer token-of-mine"
    assert server.requests[0].path == "/v1/chat/completions?api-version=1"


async def test_mistral_gets_its_own_ids_fields_and_chunks(serve):
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]
    call = {"id": "from:elsewhere", "function": {"name": "look", "arguments": "{}"}}
    server = await serve(Raw(chunk(content=thinking), chunk("tool_calls", tool_calls=[call]), DONE), "Hi")
    await run("mistral", server.url, ["Read", File(b"pdf", "application/pdf")], seed=7)
    body = server.requests[1].body
    user, assistant, tool = body["messages"]
    assert body["random_seed"] == 7 and not {"seed", "stream_options"} & body.keys()
    assert (user["content"][1]["type"], assistant["content"]) == ("document_url", thinking)
    assert re.fullmatch("[A-Za-z0-9]{9}", tool["tool_call_id"])
    assert assistant["tool_calls"][0]["id"] == tool["tool_call_id"]


async def test_deepseek_always_gets_reasoning_back(serve):
    server = await serve(Calls(("look", {})), "Hi")
    await run("deepseek", server.url, reasoning="none")
    body = server.requests[1].body
    assert body["messages"][1]["reasoning_content"] == ""
    assert body["thinking"] == {"type": "disabled"} and "reasoning_effort" not in body


@pytest.mark.parametrize(("name", "cost"), [("openrouter", 0.25), ("vllm", None)])
async def test_only_openrouters_reported_cost_is_believed(serve, name, cost):
    server = await serve(Say("Hi", usage=USAGE | {"cost": 0.25}))
    assert (await run(name, server.url)).usage.cost == cost


async def test_groqs_usage_is_found(serve):
    server = await serve(Raw(chunk("stop", content="Hi"), event({"choices": [], "x_groq": {"usage": USAGE}})))
    assert (await run("groq", server.url)).usage.input_tokens == 10


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("groq:openai/gpt-oss-120b", "none", "low"),
        ("groq:openai/gpt-oss-120b", "high", "high"),
        ("groq:qwen/qwen3-32b", "high", "default"),
        ("groq:qwen/qwen3-32b", "none", "none"),
        ("mistral:mistral-small-latest", "medium", "high"),
        ("vllm:openai/gpt-oss-120b", "none", "none"),
    ],
)
async def test_a_model_gets_the_nearest_effort_that_it_takes(serve, model, effort, sent):
    server = await serve("Hi")
    builder = AgentBuilder("test").with_provider(model.partition(":")[0], base_url=server.url)
    async with builder.with_model(model, reasoning=effort).build() as agent:
        await agent.run("Hi")
    assert server.requests[0].body["reasoning_effort"] == sent


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_images_that_another_model_made_are_shown_in_a_users_turn(serve, ask, api):
    made = File(b"png", "image/png", opaque={"gemini": {"signature": "theirs"}})
    history = [
        Message.user("Draw"),
        Message("assistant", [made, ToolCall("c", "look")]),
        Message("tool", [ToolResult("c", "seen")]),
        Message("assistant", ["Again", made]),
    ]
    server = await serve("Hi" if api == "chat" else Raw(stream(said("Hi"))), any_path=True)
    await ask(server.url, options={"history": history}, api=api)
    turns = server.requests[0].body["messages" if api == "chat" else "input"]
    showing = [(at, turn["role"]) for at, turn in enumerate(turns) if "base64,cG5n" in str(turn)]
    assert showing == [(1, "user"), (5, "user")] and "theirs" not in str(turns)
