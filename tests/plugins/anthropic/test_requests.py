import json
import re

import pytest
from pydantic import BaseModel, Field

from agentkit import AgentError, File, Message, ModelRequest, Reasoning, ToolCall, ToolResult
from tests.plugins.anthropic.wire import fits_the_sdk, reply, text, use
from tests.support.chat_server import Failure

MARK = {"cache_control": {"type": "ephemeral"}}
LOW = {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}}


@pytest.fixture
def send(server, open_model):
    async def run(*messages, **fields):
        model = await open_model(server.url, prompt_caching=False)
        await model.complete(ModelRequest(messages, **fields), lambda delta: None)
        return server.requests[-1].body

    return run


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/messages"])
async def test_base_url_is_taken_in_every_usual_form(server, ask, ending):
    await ask(
        provider={"base_url": server.url.removesuffix("/v1") + ending, "api_key": lambda run: "k-12345"}
    )
    (request,) = server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "k-12345")
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert not fits_the_sdk(
        request.body | {"messages": [{"role": "user", "content": [text("a") | {"b": 1}]}]}
    )


@pytest.mark.parametrize(
    ("variable", "header", "prefix"),
    [("API_KEY", "x-api-key", ""), ("AUTH_TOKEN", "authorization", "Bearer ")],
)
async def test_a_key_in_the_environment_goes_only_to_its_own_server(
    server, ask, monkeypatch, variable, header, prefix
):
    monkeypatch.setenv(f"ANTHROPIC_{variable}", "sk-ant-from-env")
    await ask()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    await ask()
    assert [each.headers.get(header) for each in server.requests] == [None, f"{prefix}sk-ant-from-env"]


async def test_prompts_are_cached_unless_that_is_turned_off(server, ask):
    await ask(reply(use()), reply(use("toolu_2")), instructions="Be brief.")
    body = server.requests[-1].body
    assert body["system"] == [text("Be brief.") | MARK]
    assert [n for n, turn in enumerate(body["messages"]) if "cache_control" in turn["content"][-1]] == [2, 4]
    await ask(instructions="Be brief.", provider={"prompt_caching": False})
    assert "cache_control" not in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("claude-opus-5-5", {"temperature": 0.2}, {"max_tokens": 32000}),
        ("claude-opus-5-5", {"reasoning": "none", "max_tokens": 50}, {"max_tokens": 50, **LOW}),
        ("claude-3-haiku-20240307", {"temperature": 2, "top_p": 0.5}, {"max_tokens": 4096, "temperature": 1}),
        (
            "claude-sonnet-4-20250514",
            {"reasoning": "high", "temperature": 0, "max_tokens": 6000},
            {"max_tokens": 6000, "thinking": {"type": "enabled", "budget_tokens": 3000}},
        ),
        (
            "smol",
            {"temperature": 0, "stop": "END", "max_tokens": 9, "extra": {"max_tokens": 99, "speed": "fast"}},
            {"max_tokens": 9, "temperature": 0, "stop_sequences": ["END"], "speed": "fast"},
        ),
    ],
)
async def test_each_model_is_sent_only_the_settings_that_it_takes(server, ask, model, settings, expected):
    await ask(model=model, model_settings=settings, tools=())
    body = server.requests[0].body
    assert body == {"model": model, "stream": True, "messages": body["messages"], **expected}


async def test_another_providers_history_becomes_valid_turns(send):
    body = await send(
        Message.user("One"),
        Message.assistant(" "),
        Message("system", "Late"),
        Message(
            "assistant", [Reasoning("Hm", opaque={"x": {"prefix": 1}}), ToolCall("a.b:0", "no such", "{")]
        ),
        Message.user("Meanwhile"),
        Message("tool", [ToolResult("a.b:0", "", is_error=True)]),
        Message.assistant("So"),
        Message.user(""),
    )
    first, (call,), (result, later), _, last = (turn["content"] for turn in body["messages"])
    assert (first, later, last) == ([text("One"), text("Late")], text("Meanwhile"), [text("(empty message)")])
    assert re.fullmatch(r"[\w-]+", call["id"] + call["name"]) and call["input"] == {}
    assert result["tool_use_id"] == call["id"] and result["is_error"] and result["content"]


async def test_files_go_in_prompts_and_results_or_are_refused(send):
    files = (File(b"a", "image/png"), File(url="https://example.com/a.pdf", media_type="application/pdf"))
    body = await send(
        Message.user([*files, File(b"words", "text/plain")]),
        Message("assistant", [ToolCall("c", "add")]),
        Message("tool", [ToolResult("c", "", files=files)]),
    )
    blocks = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YQ=="}},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
    ]
    assert body["messages"][0]["content"] == [*blocks, text("words")]
    assert body["messages"][2]["content"][0]["content"] == blocks
    with pytest.raises(AgentError, match="audio/wav") as caught:
        await send(Message.user([File(b"a", "audio/wav")]))
    assert caught.value.kind == "unsupported"


class Line(BaseModel):
    minimum: int = Field(ge=1)


class Order(BaseModel):
    lines: list[Line]


class Tree(BaseModel):
    children: list["Tree"]


class Stock(BaseModel):
    counts: dict[str, int]


async def test_an_output_schema_is_fitted_to_what_the_service_enforces(send):
    body = await send(Message.user("Hi"), output_schema=Order.model_json_schema())
    schema = body["output_config"]["format"]["schema"]
    line = schema["$defs"]["Line"]
    assert schema["additionalProperties"] is line["additionalProperties"] is False
    assert line["properties"] == {
        "minimum": {"type": "integer", "title": "Minimum", "description": '{"minimum":1}'}
    }


@pytest.mark.parametrize("kind", [Tree, Stock])
async def test_a_schema_that_cannot_be_enforced_goes_in_the_instructions(send, kind):
    body = await send(Message.user("Hi"), output_schema=kind.model_json_schema())
    assert "output_config" not in body
    assert json.loads(body["system"][0]["text"].partition("schema: ")[2]) == kind.model_json_schema()


async def test_a_probe_checks_the_key_and_spends_nothing(server, open_model):
    await (await open_model(server.url)).probe()
    server.models = Failure(401)
    await (await open_model(server.url, api_key=lambda run: "k")).probe()
    with pytest.raises(AgentError) as caught:
        await (await open_model(server.url)).probe()
    assert (caught.value.detail, server.requests) == ("authentication_rejected", [])


async def test_typed_output_works_together_with_tools(server, ask):
    result = await ask(reply(use(a=2)), reply(text('{"minimum": 2}')), output=Line)
    assert result.output == Line(minimum=2)
    assert all("output_config" in request.body for request in server.requests)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("claude-opus-4-8", "disabled"),
        ("claude-opus-5", "disabled"),
        ("us.anthropic.claude-sonnet-5", "disabled"),
        ("claude-haiku-5-5", "disabled"),
        ("claude-sonnet-5-5", "between_tools"),
        ("claude-sonnet-5-6", "adaptive"),
        ("claude-fable-5", "adaptive"),
        ("claude-mythos-preview", "adaptive"),
    ],
)
async def test_thinking_is_turned_off_as_far_as_the_model_allows(server, ask, model, kind):
    await ask(model=model, model_settings={"reasoning": "none"})
    assert server.requests[0].body["thinking"]["type"] == kind


async def test_an_image_that_another_model_made_follows_its_turn(send):
    made = File(b"a", "image/png", opaque={"gemini": {"signature": "theirs"}})
    body = await send(
        Message.user("Draw"),
        Message("assistant", [made, ToolCall("c", "add")]),
        Message("tool", [ToolResult("c", "0")]),
    )
    kinds = [[block["type"] for block in turn["content"]] for turn in body["messages"]]
    assert kinds == [["text"], ["tool_use"], ["tool_result", "text", "image"]]
    assert "theirs" not in json.dumps(body)
