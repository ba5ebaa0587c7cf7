"""What each family of models is sent, whichever provider carries it."""

import json
import re

import pytest
from pydantic import BaseModel, create_model

from agentkit import AgentBuilder, AgentError, File, Message, ModelSettings, Tool, ToolCall, ToolResult
from agentkit.authoring import Family, family_of
from agentkit.authoring.family_table import GROUPS
from tests.plugins.anthropic import wire as claude
from tests.plugins.gemini import wire as gemini
from tests.plugins.ollama import wire as ollama
from tests.plugins.openai.test_responses import THOUGHT, said, stream
from tests.support.chat_server import ChatServer, Failure, Raw, chunk, event


def look(at: tuple[int, int] = (0, 0)) -> str:
    """Look."""
    return "seen"


def wait() -> str:
    """Wait."""
    return "waited"


def answer(use, text="Done"):
    return {
        "anthropic": claude.reply(claude.text(text)),
        "gemini": gemini.say(text),
        "ollama": ollama.say(text),
        "responses": Raw(stream(said(text))),
    }.get(use, text)


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with ChatServer(any_path=True) as server:
        yield server


@pytest.fixture
def ask(server):
    """Runs an agent, and returns the body of its last request."""

    async def run(model, *replies, tools=(), provider=None, options=None, prompt="Hi", **settings):
        use, _, name = model.partition(":")
        server.replies.extend(replies or [answer(use)])
        given = {"use": "openai", "api": use} if use == "responses" else {"use": use}
        given |= {"base_url": server.url, "api_key": "made-up-key"} | (provider or {})
        builder = AgentBuilder("test").with_provider("p", **given).with_model(f"p:{name}", **settings)
        async with builder.with_tools(*tools).with_limits(retries=0).build() as agent:
            run.result = await agent.run(prompt, **options or {})
        return server.requests[-1].body

    return run


def tool_with(schema, calls=None):
    async def call(arguments, ctx):
        calls.append(arguments)
        return "ok"

    return Tool(name="find", parameters=schema, call=call)


def test_each_row_is_valid_and_names_its_source():
    for rows in GROUPS.values():
        for row in rows:
            assert row.source
            assert Family(**row.facts).model_dump(exclude_unset=True) == row.facts


def test_no_row_is_hidden_by_its_group():
    for group, rows in GROUPS.items():
        for row in rows:
            # Each of the row's outermost alternatives must spell out a word of the group's.
            outermost = row.match
            while "(" in outermost:
                outermost = re.sub(r"\([^()]*\)", " ", outermost)
            for choice in outermost.replace("[1-9]", "1").split("|"):
                assert re.search(group, choice), row.match


@pytest.mark.parametrize(
    ("name", "off"),
    [
        ("us.anthropic.claude-opus-5-20260701-v1:0", True),
        ("claude-opus-4-6@default", True),
        ("anthropic/claude-opus-5.5", False),
        ("claude-fable-5-1", False),
    ],
)
def test_a_model_is_known_under_each_services_spelling(name, off):
    assert (family_of(name).maker, family_of(name).effort("none") == "none") == ("anthropic", off)


def test_newer_settings_leave_the_text_that_identities_hash_as_it_was():
    assert repr(ModelSettings()).endswith("reasoning=None, extra={}, prices={})")
    assert "tool_choice='none'" in repr(ModelSettings(tool_choice="none"))


@pytest.mark.parametrize("use", ["openai", "responses"])
@pytest.mark.parametrize(
    ("name", "asked", "sent", "samples"),
    [
        ("gpt-5", None, None, False),
        ("gpt-5-mini", "none", "minimal", False),
        ("gpt-5.2", None, None, True),
        ("gpt-5.2", "minimal", "low", False),
        ("gpt-5.6-sol", None, None, False),
        ("gpt-5.6-sol", "none", "none", True),
        ("gpt-6-astra", "none", "low", False),
        ("gpt-6-luna", "none", "none", True),
        ("gpt-6.1-sol", "none", "low", False),
        ("openai/o3-mini", "none", "low", False),
        ("gpt-4.1", "high", None, True),
        ("mistral-large-2512", "high", None, True),
        ("mistral-large-latest", "none", "low", True),
        ("unheard-of", "minimal", "minimal", True),
    ],
)
async def test_a_model_gets_only_the_effort_and_sampling_that_it_takes(ask, use, name, asked, sent, samples):
    body = await ask(f"{use}:{name}", reasoning=asked, temperature=0, top_p=0.5)
    assert body.get("reasoning_effort", body.get("reasoning", {}).get("effort")) == sent
    assert ("temperature" in body, "top_p" in body) == (samples, samples)


@pytest.mark.parametrize(
    ("name", "asked", "level"),
    [
        ("gemini-2.5-flash-image", "low", None),
        ("gemini-3.1-flash-image", "low", "MINIMAL"),
        ("gemini-nano-banana-3", "low", "MEDIUM"),
        ("gemma-3-27b-it", "low", None),
        ("gemma-4-31b-it", "medium", "HIGH"),
    ],
)
async def test_googles_other_models_get_only_the_levels_that_they_take(ask, name, asked, level):
    config = (await ask(f"gemini:{name}", reasoning=asked)).get("generationConfig", {})
    assert config.get("thinkingConfig") == (level and {"includeThoughts": True, "thinkingLevel": level})


@pytest.mark.parametrize(
    ("name", "host", "fact", "value"),
    [
        ("gemini-2.5-flash-lite", "google", "max_output_tokens", 65_535),
        ("gemini-2.5-computer-use-preview-10-2025", "google", "context_tokens", 128_000),
        ("gemini-helium", "google", "schema_with_tools", True),
        ("google/gemma-4-31b-it", None, "efforts", None),
        ("deepseek-flash", "deepseek", "forced_tools", False),
        ("us.anthropic.claude-mythos-preview", "bedrock", "cache_points", True),
        ("us.writer.palmyra-x5-v1:0", "bedrock", "user_after_result", False),
    ],
)
def test_a_model_that_differs_from_its_kin_has_its_own_row(name, host, fact, value):
    assert getattr(family_of(name, host=host), fact) == value


async def test_a_user_overrides_a_row(ask):
    families = {"prod-*": {"like": "gpt-5", "efforts": ["high"]}}
    body = await ask("openai:prod-eu", provider={"families": families}, temperature=0, reasoning="low")
    assert (body["reasoning_effort"], "temperature" in body) == ("high", False)


@pytest.mark.parametrize(
    ("model", "choice", "sent"),
    [
        ("openai:gpt-5", "none", "none"),
        ("openai:gpt-5", "look", {"type": "function", "function": {"name": "look"}}),
        ("responses:gpt-5", "required", "required"),
        ("responses:gpt-5", "look", {"type": "function", "name": "look"}),
        ("anthropic:claude-opus-4-6", "required", {"type": "any"}),
        ("anthropic:claude-opus-4-6", "look", {"type": "tool", "name": "look"}),
        ("anthropic:claude-haiku-5-5", "required", {"type": "any"}),
        ("anthropic:claude-fable-5-1", "none", {"type": "none"}),
        ("gemini:gemini-3-flash", "none", {"mode": "NONE"}),
        ("gemini:gemini-3-flash", "look", {"mode": "ANY", "allowedFunctionNames": ["look"]}),
    ],
)
async def test_tool_choice_is_said_in_each_protocols_way(ask, model, choice, sent):
    body = await ask(model, tools=[look, wait], tool_choice=choice)
    assert (body.get("tool_choice") or body["toolConfig"]["functionCallingConfig"]) == sent
    assert not (await ask(model, tool_choice="none")).keys() & {"tool_choice", "toolConfig"}


@pytest.mark.parametrize("model", ["ollama:qwen3", "anthropic:claude-fable-5-1"])
async def test_a_model_that_cannot_be_forced_is_asked_in_words(ask, model):
    body = await ask(model, tools=[look, wait], tool_choice="look")
    assert "tool_choice" not in body and len(body["tools"]) == 1
    assert "must call the tool look" in json.dumps(body)


async def test_other_limits_of_tool_choice(ask):
    body = await ask("llamacpp:test", tools=[look, wait], tool_choice="wait")
    assert (body["tool_choice"], [each["function"]["name"] for each in body["tools"]]) == (
        "required",
        ["wait"],
    )
    assert "tools" not in await ask("ollama:test", tools=[look], tool_choice="none")
    body = await ask("anthropic:claude-haiku-4-5", tools=[look], tool_choice="required", reasoning="high")
    assert "thinking" not in body
    with pytest.raises(AgentError, match="lok"):
        await ask("openai:test", tools=[look], tool_choice="lok")


async def test_azure_uses_responses_and_chat_for_what_that_cannot_do(ask, server):
    await ask("azure:prod", answer("responses"), tools=[look])
    await ask("azure:prod", stop="END")
    await ask("azure:Llama-3.3-70B")
    refusal = Failure(400, {"error": {"code": "OperationNotSupported", "message": "No."}})
    await ask("azure:prod", refusal, "Done")
    paths = [request.path.rpartition("/")[2] for request in server.requests]
    assert paths == ["responses", "completions", "completions", "responses", "completions"]


async def test_schemas_are_fitted_for_the_wire(ask):
    choices = [{"properties": {key: {"type": "array"}}, "required": [key]} for key in ("ids", "names")]
    body = await ask("openai:gpt-5", tools=[look, tool_with({"anyOf": choices})])
    pair, either = (each["function"]["parameters"] for each in body["tools"])
    assert pair["properties"]["at"]["items"] == {"type": "integer"}
    assert either == {
        "type": "object",
        "properties": dict.fromkeys(("ids", "names"), {"type": "array", "items": {}}),  # noqa: RUF024
        "description": "Give (ids) or (names).",
    }
    body = await ask("responses:gpt-5", tools=[tool_with({"type": "object"})])
    assert body["tools"][0]["parameters"] == {"type": "object", "properties": {}}


async def test_claude_gets_safe_parameter_names_and_the_tool_its_own(ask):
    calls, schema = [], {"type": "object", "properties": {"Sent<": {}, "Sent>": {}}, "required": ["Sent<"]}

    def call(body):
        sent = body["tools"][0]["input_schema"]
        assert [bool(re.fullmatch(r"[\w.-]{1,64}", name)) for name in sent["properties"]] == [True, True]
        return claude.reply(claude.use(name="find", **{sent["required"][0]: 3}))

    body = await ask("anthropic:claude-opus-5", call, answer("anthropic"), tools=[tool_with(schema, calls)])
    assert calls == [{"Sent<": 3}]
    assert list(body["messages"][1]["content"][0]["input"]) == body["tools"][0]["input_schema"]["required"]


@pytest.mark.parametrize(
    ("field", "count", "native"),
    [(int | None, 16, True), (int | None, 17, False), (int, 24, True), (int, 25, False)],
)
async def test_an_output_too_wide_for_claude_goes_in_the_instructions(ask, field, count, native):
    wide = create_model("Wide", **{f"f{n}": (field, 0) for n in range(count)})
    body = await ask("anthropic:claude-opus-5", answer("anthropic", "{}"), options={"output": wide})
    assert ("output_config" in body, "system" not in body) == (native, native)


async def test_gemini_gets_enum_for_const(ask):
    schema = {"type": "object", "properties": {"const": {"const": "a"}}}
    body = await ask(
        "gemini:gemini-3-flash", answer("gemini", "{}"), tools=[tool_with(schema)], options={"output": schema}
    )
    sent = body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert sent == body["generationConfig"]["responseJsonSchema"]
    assert sent["properties"] == {"const": {"enum": ["a"]}}


HISTORY = [
    Message.user("One"),
    Message.user("Two"),
    Message("system", "Late"),
    Message("assistant", [ToolCall("c1", "multi_tool_use.parallel()")]),
    Message("tool", [ToolResult("c1", "No such tool", name="multi_tool_use.parallel()")]),
]


@pytest.mark.parametrize("use", ["vllm", "ollama", "openrouter"])
@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("google/gemma-3-27b-it", "system user assistant tool user"),
        ("Ministral-8B", "system user assistant tool assistant user"),
        ("Qwen/Qwen3.5-27B", "system user user assistant tool user"),
        ("other", "user user system assistant tool user"),
    ],
)
async def test_roles_come_in_the_order_that_the_family_takes(ask, use, name, roles):
    body = await ask(f"{use}:{name}", options={"history": HISTORY})
    assert " ".join(message["role"] for message in body["messages"]) == roles
    assert all(word in json.dumps(body) for word in ("One", "Two", "Late"))


@pytest.mark.parametrize("use", ["openai", "responses", "anthropic", "gemini"])
async def test_a_made_up_tool_name_goes_back_as_a_safe_one(ask, use):
    body = json.dumps(await ask(f"{use}:test", options={"history": HISTORY}))
    assert "parallel()" not in body and "multi_tool_use_parallel" in body


async def test_refused_reasoning_is_left_out_from_then_on(ask, server):
    await ask("responses:gpt-5", Raw(stream(THOUGHT, said("One"))))
    history = list(ask.result.messages)
    refusal = Failure(400, {"error": {"code": "invalid_encrypted_content", "message": "No."}})
    fresh = Raw(stream(THOUGHT | {"encrypted_content": "FRESH"}, said("Two")))
    await ask("responses:gpt-5", refusal, fresh, options={"history": history})
    await ask("responses:gpt-5", options={"history": [*history, *ask.result.messages]})
    seals = [re.findall("SEALED|FRESH", json.dumps(request.body)) for request in server.requests]
    assert seals == [[], ["SEALED"], [], ["FRESH"]]


async def test_the_model_is_told_why_groq_refused_its_call(ask):
    error = {"code": "tool_use_failed", "message": "missing property at", "failed_generation": "look()"}
    body = await ask("groq:test", Failure(400, {"error": error}), "Done", tools=[look])
    assert "missing property at\nYou wrote: look()" in body["messages"][-1]["content"]
    assert ask.result.output == "Done"


async def test_a_refused_call_is_not_asked_for_again_once_text_has_come(ask, server):
    error = {"error": {"code": "tool_use_failed", "message": "No.", "type": "invalid_request_error"}}
    await ask("groq:test", Raw(event(error)), "Done", tools=[look])
    assert len(server.requests) == 2
    with pytest.raises(AgentError, match="broken tool call"):
        await ask("groq:test", Raw(chunk(content="Let me look."), event(error)), "Done", tools=[look])
    assert len(server.requests) == 3


class City(BaseModel):
    population: int


@pytest.mark.parametrize(("use", "shown"), [("ollama", True), ("llamacpp", True), ("openrouter", False)])
async def test_a_schema_that_is_only_a_grammar_is_shown_too(ask, use, shown):
    body = await ask(f"{use}:test", answer(use, '{"population": 1}'), options={"output": City})
    assert ("population" in json.dumps(body["messages"])) == shown
    assert body.keys() & {"format", "response_format"}


async def test_openrouter_caches_claude_and_takes_a_pdf_by_url(ask):
    pdf = File(media_type="application/pdf", url="https://example.com/a.pdf")
    body = await ask(
        "openrouter:anthropic/claude-opus-5", prompt=["Read", pdf], options={"instructions": "Be brief"}
    )
    system, user = (message["content"] for message in body["messages"])
    assert system[0]["cache_control"] == user[0]["cache_control"] == {"type": "ephemeral"}
    assert user[1]["file"]["file_data"] == pdf.url
    assert "cache_control" not in json.dumps(await ask("openrouter:openai/gpt-5"))


@pytest.mark.parametrize("model", ["gemini:gemini-2.0-flash", "anthropic:claude-3-5-haiku-20241022"])
async def test_a_model_that_cannot_think_is_told_no_effort(ask, model):
    assert "thinking" not in json.dumps(await ask(model, reasoning="high"))


@pytest.mark.parametrize("odd", [{"required": True}, {"required": None}, {"allOf": None}])
async def test_a_list_in_a_schema_that_is_no_list_is_left_out(ask, odd):
    body = await ask("openai:gpt-4o", tools=[tool_with({"type": "object", **odd})])
    assert body["tools"][0]["function"]["parameters"] == {"type": "object", "properties": {}}
