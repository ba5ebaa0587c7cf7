import json
from types import SimpleNamespace

import pydantic
import pytest

from agentkit import AgentBuilder, File, Message, ModelRequest, Reasoning, Text, ToolCall, ToolResult
from agentkit.authoring import HttpSettings
from agentkit_gemini import agentkit_open_provider
from tests.plugins.gemini.wire import add, call, checked, chunk, say
from tests.support.chat_server import Raw

PLACEHOLDER = "skip_thought_signature_validator"


def result(output, **fields):
    return {"functionResponse": {"name": "add", "response": {"output": output}, **fields}}


@pytest.mark.parametrize(
    ("suffix", "model", "path"),
    [
        ("", "m", "/v1beta/models/m"),
        ("/v1beta/", "models/m", "/v1beta/models/m"),
        ("/v1/models", "m", "/v1/models/m"),
        ("/v1/team/google", "tunedModels/m", "/v1/team/google/v1beta/tunedModels/m"),
        ("", "../a?b#c", "/v1beta/models/..%2Fa%3Fb%23c"),
    ],
)
async def test_the_address_is_taken_as_users_write_it(serve, ask, suffix, model, path):
    server = await serve(say("Hi"))
    await ask(server, model=model, provider={"base_url": server.url[:-3] + suffix, "api_key": "key-12345678"})
    assert server.requests[0].path == f"{path}:streamGenerateContent?alt=sse"
    assert server.requests[0].headers["x-goog-api-key"] == "key-12345678"


async def test_a_key_in_the_environment_goes_only_to_the_address_there(serve, ask, monkeypatch):
    home, other = await serve(say("Hi")), await serve(say("Hi"))
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", home.url)
    monkeypatch.setenv("GEMINI_API_KEY", "key-12345678")
    await ask(home)
    await ask(other)
    assert [each.requests[0].headers.get("x-goog-api-key") for each in (home, other)] == [
        "key-12345678",
        None,
    ]


async def test_signatures_go_back_on_their_parts_after_storage_and_to_no_other_provider(serve, ask):
    first = [{"text": "Hm.", "thought": True}, call("c2ln", "x", a=1), call(a=2), call(a=2)]
    last = [{"text": "5"}, {"text": "", "thoughtSignature": "ZW5k"}]
    server = await serve(Raw(*map(chunk, first), chunk(finish="STOP")), say(*last), default=say("Bye"))
    done = await ask(server, add)
    history = [Message.from_dict(json.loads(json.dumps(each.to_dict()))) for each in done.messages]
    await ask(server, add, history=history)
    assert done.output == "5"
    assert checked(server.requests[2])["contents"][1:4] == [
        {"role": "model", "parts": first},
        {"role": "user", "parts": [result("1", id="x"), result("2"), result("2")]},
        {"role": "model", "parts": last},
    ]

    other = await serve("Hi")
    builder = AgentBuilder("test").with_provider("openai", base_url=other.url).with_model("openai:test")
    async with builder.build() as agent:
        await agent.run("Hi", history=history)
    assert not any(word in json.dumps(other.requests[0].body) for word in ("c2ln", "ZW5k", "Hm."))


@pytest.mark.parametrize(("model", "signature"), [("gemini-2.0-flash", None), ("gemini-3-pro", PLACEHOLDER)])
async def test_an_unsigned_call_needs_the_placeholder_only_on_another_model(serve, ask, model, signature):
    server = await serve(say(call(a=1)), default=say("1"))
    done = await ask(server, add, model="gemini-2.0-flash")
    await ask(server, add, model=model, history=done.messages)
    assert server.requests[2].body["contents"][1]["parts"] == [call(signature, a=1)]


async def test_another_providers_history_is_made_acceptable(serve, ask):
    server = await serve(say("Hi"))
    theirs = {"other": {"signature": "theirs"}}
    calls = [ToolCall("a|1", "add", {"a": 1}, opaque=theirs), ToolCall("b", "add", "{broken")]
    history = [
        Message.user(""),
        Message.assistant(""),
        Message("system", "Be kind."),
        Message("assistant", [Reasoning("Hm.", opaque=theirs), Text(""), *calls]),
        Message("tool", [ToolResult("b", "bad JSON", is_error=True)]),
        Message("tool", [ToolResult("a|1", "1")]),
    ]
    await ask(server, add, history=history, instructions="Be brief.")
    body = checked(server.requests[0])
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}, {"text": "Be kind."}]}
    assert [each["parts"] for each in body["contents"]] == [
        [{"text": " "}],
        [call(PLACEHOLDER, a=1), call()],
        [result("1"), result("", response={"error": "bad JSON"})],
        [{"text": "Hi"}],
    ]


async def test_files_go_in_prompts_and_after_tool_results(serve, ask):
    def shot() -> File:
        return File(b"png", "image/png")

    server = await serve(say({"functionCall": {"name": "shot"}}), say("Seen"))
    files = [
        File(b"pdf", "application/pdf"),
        File(b"a,b", "text/csv"),
        File(None, "video/mp4", url="gs://b/v"),
    ]
    await ask(server, shot, prompt=files)
    prompt, _, results, shown = (each["parts"] for each in checked(server.requests[1])["contents"])
    assert prompt == [
        {"inlineData": {"mimeType": "application/pdf", "data": "cGRm"}},
        {"text": "a,b"},
        {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://b/v"}},
    ]
    assert results[0]["functionResponse"]["name"] == "shot"
    assert shown[1] == {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}


async def test_a_file_that_gemini_does_not_take_is_refused(serve, fail):
    server = await serve()
    assert (await fail(server, prompt=[File(b"PK", "application/zip")])).kind == "unsupported"
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-2.5-pro", "medium", {"thinkingBudget": 8192, "includeThoughts": True}),
        ("gemini-3-flash", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.6-flash", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.7-flash", "none", {"thinkingLevel": "LOW"}),
        ("gemini-4-neon", "none", {"thinkingLevel": "LOW"}),
        ("gemini-flash-latest", "none", {"thinkingLevel": "LOW"}),
        ("gemini-3-pro", "minimal", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("gemini-flash-latest", "high", {"thinkingLevel": "HIGH", "includeThoughts": True}),
    ],
)
async def test_reasoning_becomes_what_the_model_takes(serve, ask, model, effort, config):
    server = await serve(say("Hi"))
    await ask(server, model=model, model_settings={"reasoning": effort})
    assert checked(server.requests[0])["generationConfig"] == {"thinkingConfig": config}


async def test_extra_merges_in_either_spelling_and_cannot_raise_the_allowance(serve, ask):
    server = await serve(say("Hi"))
    config = {"top_k": 3, "max_output_tokens": 999, "thinking_config": {"thinking_budget": 7}}
    extra = {"generation_config": config, "tools": [{"googleSearch": {}}]}
    settings = {"temperature": 0, "stop": "END", "reasoning": "low", "extra": extra}
    await ask(server, add, model_settings=settings, limits={"output_tokens": 50})
    body = checked(server.requests[0])
    assert body["generationConfig"] == {
        "temperature": 0,
        "stopSequences": ["END"],
        "topK": 3,
        "maxOutputTokens": 50,
        "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 7},
    }
    assert [list(tool) for tool in body["tools"]] == [["functionDeclarations"], ["googleSearch"]]


@pytest.mark.parametrize(
    "extra", [{"contents": []}, {"generationConfig": 3}, {"tools": {"googleSearch": {}}}]
)
async def test_extra_of_the_wrong_shape_is_named(serve, fail, extra):
    error = await fail(await serve(), model_settings={"extra": extra})
    assert error.kind == "invalid_config"
    assert next(iter(extra)) in str(error)


class Total(pydantic.BaseModel):
    value: int


@pytest.mark.parametrize(("model", "native"), [("gemini-3-flash", True), ("gemini-2.5-flash", False)])
async def test_a_schema_goes_with_tools_only_from_gemini_3(serve, ask, model, native):
    def answer(body):
        if "generationConfig" in body:
            return say('{"value": 3}')
        name = next(
            each["name"] for each in body["tools"][0]["functionDeclarations"] if each["name"] != "add"
        )
        return say({"functionCall": {"name": name, "args": {"value": 3}}})

    server = await serve(answer)
    assert (await ask(server, add, model=model, output=Total)).output == Total(value=3)
    assert ("responseJsonSchema" in checked(server.requests[0]).get("generationConfig", {})) is native


@pytest.mark.parametrize(("model", "sent"), [("gemini-3.5-flash", True), ("gemini-4-neon", False)])
async def test_sampling_goes_only_to_models_that_heed_it(serve, ask, model, sent):
    server = await serve(say("Hi"))
    await ask(server, model=model, model_settings={"temperature": 0, "top_p": 0.5, "seed": 1})
    sampling = {"temperature": 0, "topP": 0.5} if sent else {}
    assert checked(server.requests[0])["generationConfig"] == {"seed": 1, **sampling}


async def test_a_request_never_ends_with_the_models_turn(serve):
    server = await serve(say("Hi"))
    messages = [Message.user("Hi"), Message.assistant("Hello"), Message("system", "Go on.")]
    async with agentkit_open_provider(
        HttpSettings(base_url=server.url), SimpleNamespace(name="g")
    ) as provider:
        await (await provider.model("gemini-4-neon")).complete(ModelRequest(messages), lambda delta: None)
    assert [each["role"] for each in checked(server.requests[0])["contents"]] == ["user", "model", "user"]


async def test_an_env_file_gives_the_key_and_the_address(serve, tmp_path):
    server = await serve(say("Hello"))
    (tmp_path / ".env").write_text(f"GEMINI_API_KEY=from-the-file\nGOOGLE_GEMINI_BASE_URL={server.url}")
    (config := tmp_path / "agent.yaml").write_text("env_file: .env\nmodel: gemini:gemini-3-flash\n")
    async with AgentBuilder.from_file(config).build() as agent:
        await agent.run("Hi")
    assert {k.lower(): v for k, v in server.requests[0].headers.items()}["x-goog-api-key"] == "from-the-file"
