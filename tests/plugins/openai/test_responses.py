import asyncio
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from agentkit import AgentBuilder, File, Message, Reasoning, ToolCall
from tests.support.chat_server import Calls, ChatServer, Raw, event

THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Sum."}],
    "encrypted_content": "SEALED",
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a":1,"b":2}'}
USAGE = {
    "input_tokens": 9,
    "output_tokens": 5,
    "input_tokens_details": {"cached_tokens": 4},
    "output_tokens_details": {"reasoning_tokens": 2},
}


def said(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": content}


def step(kind, **fields):
    return event({"type": f"response.{kind}", **fields})


def stream(*items, numbered=True):
    events = [step("created", response={"error": None})]
    for index, item in enumerate(items):
        at = {"item_id": item["id"]} | ({"output_index": index} if numbered else {})
        events.append(
            step("output_item.added", item=item | {"encrypted_content": "HALF", "arguments": ""}, **at)
        )
        if item["type"] == "message":
            events += [step("output_text.delta", delta=piece, **at) for piece in item["content"][0]["text"]]
        elif item["type"] == "function_call":
            events.append(step("function_call_arguments.delta", delta=item["arguments"], **at))
        events.append(step("output_item.done", item=item, **at))
    return b"".join([*events, step("completed", response={"output": items, "usage": USAGE})])


def whole(*items):
    return json.dumps({"status": "completed", "output": items, "usage": USAGE}, indent=1).encode()


async def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def plain(value):
    """Runs the SDK's lazy validation of lists."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return value if isinstance(value, str | int | float | None) else [plain(each) for each in value]


@pytest.mark.parametrize("form", [stream, whole, lambda *items: stream(*items, numbered=False)])
async def test_reasoning_and_phase_go_back_in_order(serve, ask, form):
    server = await serve(Raw(form(THOUGHT, said("Wait"), CALL)), Raw(form(said("3"))), any_path=True)
    result = await ask(server.url, add, api="responses")
    request = server.requests[1]
    assert (request.path, request.body["store"], result.output) == ("/v1/responses", False, "3")
    output = {"type": "function_call_output", "call_id": "c1", "output": "3"}
    assert request.body["input"][1:] == [THOUGHT, said("Wait") | {"status": "completed"}, CALL, output]
    assert (result.usage.input_tokens, result.usage.cached_tokens, result.usage.reasoning_tokens) == (
        18,
        8,
        4,
    )
    assert Message.from_dict(result.messages[1].to_dict()) == result.messages[1]
    kinds = [type(part) for message in result.messages for part in message.parts]
    assert kinds.count(Reasoning) == kinds.count(ToolCall) == 1


async def test_reasoning_that_was_not_encrypted_leaves_no_id_behind(serve, ask):
    first = Raw(stream(THOUGHT | {"encrypted_content": None}, CALL))
    server = await serve(first, Raw(stream(said("3"))), any_path=True)
    await ask(server.url, add, api="responses")
    assert [item.get("id") for item in server.requests[1].body["input"]] == [None] * 3


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_requests_fit_the_types_of_openais_sdk(serve, builder, api):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    class Sum(BaseModel):
        total: int

    if api == "chat":
        replies, kind = [Calls(("add", {"a": 1, "b": 2})), '{"total":3}'], CompletionCreateParamsStreaming
    else:
        replies = [Raw(stream(THOUGHT, said("Wait"), CALL)), Raw(stream(said('{"total":3}')))]
        kind = ResponseCreateParamsStreaming
    server = await serve(*replies, any_path=True)
    configured = (
        builder(server.url, api=api, schema_with_tools=True).with_tools(add).with_instructions("Add.")
    )
    async with configured.with_model("openai:test", reasoning="low", seed=1).build() as agent:
        prompt = ["Look", File(b"png", "image/png"), File(b"pdf", "application/pdf")]
        result = await agent.run(prompt, output=Sum, limits={"output_tokens": 99})
    assert result.output == Sum(total=3)
    body, adapter = server.requests[1].body, TypeAdapter(kind)
    assert plain(adapter.validate_python(body)) == body  # An unknown key would be lost.
    assert (body["response_format"]["json_schema"] if api == "chat" else body["text"]["format"])["strict"]


HALF = step("output_text.delta", delta="Half", output_index=0)
BROKEN = [
    (b"", "incomplete_response"),
    (
        step("incomplete", response={"incomplete_details": {"reason": "max_output_tokens"}}),
        "output_truncated",
    ),
    (step("incomplete", response={"incomplete_details": {"reason": "content_filter"}}), "content_filtered"),
    (step("incomplete", response={}), "incomplete_response"),
    (step("failed", response={"error": {"code": "rate_limit_exceeded"}}), "rate_limited"),
    (event({"type": "error", "code": "context_length_exceeded"}), "context_overflow"),
    (step("refusal.delta", delta="No") + step("completed", response={}), "content_filtered"),
    (step("output_item.done", item=7), "malformed_response"),
    (b"data: [DONE]\n\n", "incomplete_response"),
]


@pytest.mark.parametrize(("ending", "detail"), BROKEN)
async def test_only_a_completed_response_is_a_success(serve, fail, ending, detail):
    server = await serve(Raw(HALF, ending), any_path=True)
    assert (await fail(server.url, api="responses")).detail == detail


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1), max_size=30))
def test_the_reply_is_the_same_wherever_the_stream_is_cut(fractions):
    data = stream(THOUGHT, said("é🙂")).replace(b"\n", b"\r\n")
    cuts = sorted({0, len(data), *(int(each * len(data)) for each in fractions)})

    async def run():
        async with ChatServer(Raw(data[a:b] for a, b in itertools.pairwise(cuts)), any_path=True) as server:
            builder = AgentBuilder("test").with_provider("openai", base_url=server.url, api="responses")
            async with builder.with_model("openai:test").build() as agent:
                return await agent.run("Hi")

    assert [part.text for part in asyncio.run(run()).messages[-1].parts] == ["Sum.", "é🙂"]


@pytest.mark.parametrize(
    ("field", "required", "strict"),
    [
        ({"type": "string"}, ["x"], True),
        ({"type": "string", "default": ""}, [], True),
        ({"type": "string"}, [], False),
        ({"type": "object", "additionalProperties": {"type": "string"}}, ["x"], False),
        ({"type": "array"}, ["x"], False),
        ({}, ["x"], False),
    ],
)
async def test_a_schema_is_strict_only_if_it_keeps_its_meaning(serve, ask, field, required, strict):
    schema = {"type": "object", "properties": {"x": field}, "required": required}
    server = await serve(json.dumps({"x": {"object": {}, "array": []}.get(field.get("type"), "")}))
    await ask(server.url, options={"output": schema})
    sent = server.requests[0].body["response_format"]["json_schema"]
    closed = {"properties": {"x": {"type": "string"}}, "required": ["x"], "additionalProperties": False}
    assert (sent["strict"], sent["schema"]) == (strict, schema | closed if strict else schema)


async def test_arguments_that_come_only_in_their_done_event_are_used(serve, ask):
    events = [
        step("output_item.added", output_index=0, item=CALL | {"arguments": ""}),
        step("function_call_arguments.done", output_index=0, arguments=CALL["arguments"]),
        step("completed", response={"output": []}),
    ]
    server = await serve(Raw(b"".join(events)), Raw(stream(said("Done."))), any_path=True)
    assert (await ask(server.url, add, api="responses")).messages[2].text == "3"
