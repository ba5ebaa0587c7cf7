import json
from decimal import Decimal

import pytest
from botocore.eventstream import EventStreamBuffer

from agentkit import Citation
from agentkit_bedrock.frames import FrameParser
from tests.plugins.bedrock.wire import (
    LLAMA,
    NOVA,
    USAGE,
    frame,
    frames,
    knows_system_tools,
    reply,
    thought,
    use,
)
from tests.support.chat_server import Failure, Raw, chunk


def test_frames_are_read_as_botocore_reads_them_wherever_they_are_cut():
    data, theirs = b"".join(frames(thought(), "Zoë 東京", use(a=1))), EventStreamBuffer()
    theirs.add_data(data)
    expected = [{each.headers[":event-type"]: json.loads(each.payload)} for each in theirs]
    for size in (1, 7, 100, len(data)):
        parser = FrameParser((events := []).append)
        for at in range(0, len(data), size):
            parser.feed(data[at : at + size])
        parser.end()
        assert events == expected


async def test_a_tool_runs_and_signed_reasoning_goes_back(ask, server):
    hidden = [{"reasoningContent": {"redactedContent": piece}} for piece in ("YQ==", "Yg==")]
    result = await ask(
        reply(thought(), hidden, use(a=1, b=2), use("tooluse_2"), stop="tool_use"), reply("Three.")
    )
    _, asked, answered = server.requests[1].body["messages"]
    assert asked["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm, é.", "signature": "c2ln"}}},
        {"reasoningContent": {"redactedContent": "YWI="}},
        {"toolUse": {"toolUseId": "tooluse_1", "name": "add", "input": {"a": 1, "b": 2}}},
        {"toolUse": {"toolUseId": "tooluse_2", "name": "add", "input": {}}},
    ]
    assert answered["content"][0] == {"toolResult": {"toolUseId": "tooluse_1", "content": [{"text": "3"}]}}
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens) == (
        480,
        14,
        400,
        60,
    )
    assert result.output == "Three." and usage.cost > 0


async def test_reasoning_goes_to_no_other_model(ask, server):
    first = await ask(reply(thought(), "Hello."))
    await ask(model=NOVA, history=first.messages)
    assert server.requests[1].body["messages"][1]["content"] == [{"text": "Hello."}]


async def test_refused_reasoning_is_left_out_from_then_on(ask, server):
    stale = Failure(400, {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"})
    await ask(
        reply(thought(signature="old"), use()), stale, reply(thought(signature="new"), use("tooluse_2"))
    )
    sent = [json.dumps(request.body) for request in server.requests[1:]]
    assert [('"old"' in body, '"new"' in body) for body in sent] == [
        (True, False),
        (False, False),
        (False, True),
    ]


async def test_a_tool_that_the_service_ran_is_kept_and_not_run(ask, server):
    if not knows_system_tools():
        pytest.skip("this botocore's model of the service is too old to check these requests")
    ran = {"toolUseId": "own", "type": "nova_code_interpreter_result", "status": "success"}
    blocks = use("own", "nova_code_interpreter", "server_tool_use", snippet="1+1")
    settings = {"extra": {"toolConfig": {"tools": [{"systemTool": {"name": "nova_code_interpreter"}}]}}}
    answer = reply(blocks, [{"start": {"toolResult": ran}}, {"toolResult": [{"json": {"out": 2}}]}], "Two.")
    first = await ask(answer, model=NOVA, settings=settings)
    await ask(model=NOVA, settings=settings, history=first.messages)
    used, result, text = server.requests[1].body["messages"][1]["content"]
    assert (first.output, text, used["toolUse"]["input"]) == ("Two.", {"text": "Two."}, {"snippet": "1+1"})
    assert result == {"toolResult": ran | {"content": [{"json": {"out": 2}}]}}
    assert len(server.requests[1].body["toolConfig"]["tools"]) == 2


async def test_a_model_that_streams_no_tools_is_asked_for_whole_replies(ask, server):
    def whole(block):
        body = {"output": {"message": {"content": [block]}}, "stopReason": "end_turn", "usage": USAGE}
        return Raw(json.dumps(body).encode())

    refusal = Failure(400, {"message": "This model doesn't support tool use in streaming mode."})
    call = {"toolUse": {"toolUseId": "t", "name": "add", "input": {"a": 5}}}
    result = await ask(refusal, whole(call), whole({"text": "Five."}), model=LLAMA)
    assert [request.path.split("/")[-1] for request in server.requests] == [
        "converse-stream",
        "converse",
        "converse",
    ]
    assert (result.output, result.messages[2].parts[0].content, result.usage.output_tokens) == (
        "Five.",
        "5",
        14,
    )


@pytest.mark.parametrize(
    ("stop", "detail"),
    [
        ("max_tokens", "output_truncated"),
        ("guardrail_intervened", "content_filtered"),
        ("malformed_tool_use", "malformed_response"),
        ("model_context_window_exceeded", "context_overflow"),
    ],
)
async def test_a_reply_that_stopped_early_fails_and_is_counted(fail, stop, detail):
    error = await fail(reply("Hel", stop=stop))
    assert (error.detail, error.usage.output_tokens) == (detail, 7)


WHOLE = frames("Hello.")


@pytest.mark.parametrize(
    ("pieces", "detail"),
    [
        (WHOLE[:-2], "incomplete_response"),
        ([*WHOLE[:-2], WHOLE[-2][:-1]], "incomplete_response"),
        ([*WHOLE[:-2], WHOLE[-1]], "incomplete_response"),
        ([each.replace(b"llo.", b"llx.") for each in WHOLE], "incomplete_response"),
        ([chunk("stop", content="Another protocol")], "malformed_response"),
        ([frame("contentBlockDelta", {"delta": 5})], "malformed_response"),
        ([*WHOLE[:3], frame("throttlingException", {"message": "Wait."}, "exception")], "rate_limited"),
        ([frame("modelStreamErrorException", {"message": "Oh."}, "exception")], "service_unavailable"),
        ([frame("validationException", {"message": "Input is too long."}, "exception")], "context_overflow"),
    ],
)
async def test_a_broken_stream_never_passes_for_an_answer(fail, pieces, detail):
    assert (await fail(Raw(*pieces))).detail == detail


@pytest.mark.parametrize(
    ("status", "words", "detail", "retryable"),
    [
        (400, "The provided model identifier is invalid.", "model_not_found", False),
        (
            400,
            "Invocation of model ID x with on-demand throughput isn\u2019t supported.",
            "model_not_found",
            False,
        ),
        (400, "This model doesn't support the video content block.", "capability_not_supported", False),
        (400, "Malformed input request", "bad_request", False),
        (403, "User: x is not authorized to perform: bedrock:InvokeModel", "permission_denied", False),
        (424, "Model produced invalid sequence as part of ToolUse.", "malformed_response", True),
        (429, "Too many tokens, please wait before trying again.", "rate_limited", True),
        (429, "Too many tokens per day, please wait before trying again.", "quota_exceeded", False),
    ],
)
async def test_refusals_are_classified(fail, status, words, detail, retryable):
    error = await fail(Failure(status, {"message": words}))
    assert (error.detail, error.retryable) == (detail, retryable) and words[:30] in error.reveal()


async def test_a_stray_think_tag_does_not_swallow_the_answer(ask):
    assert (await ask(reply("<think> It is 30."), model=LLAMA)).output.endswith("It is 30.")


async def test_citations_stay_on_their_text(ask):
    source = {
        "title": "Tides",
        "sourceContent": [{"text": "At 6."}],
        "location": {"web": {"url": "https://a.test"}},
    }
    result = await ask(reply([{"text": "At six."}, {"citation": source}]), model=NOVA)
    assert result.messages[-1].parts[0].citations == (
        Citation(url="https://a.test", title="Tides", quote="At 6."),
    )


async def test_hour_long_cache_writes_and_the_tier_are_counted(ask):
    usage = USAGE | {"cacheDetails": [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]}
    result = await ask(Raw(*WHOLE[:-1], frame("metadata", {"usage": usage, "serviceTier": {"type": "flex"}})))
    counted = result.messages[-1].usage
    assert (counted.units, counted.tier) == ({"cache_write_1h_tokens": 20}, "flex")


async def test_a_long_decimal_in_a_whole_reply_keeps_its_digits(ask):
    def pay(total: Decimal):
        return str(total)

    def whole(block):
        return Raw(b'{"output": {"message": {"content": [%b]}}, "stopReason": "end_turn"}' % block)

    refusal = Failure(400, {"message": "This model doesn't support tool use in streaming mode."})
    call = b'{"toolUse": {"toolUseId": "t", "name": "pay", "input": {"total": 0.1234567890123456789}}}'
    result = await ask(refusal, whole(call), whole(b'{"text": "Paid."}'), model=LLAMA, tools=[pay])
    assert result.messages[2].parts[0].content == "0.1234567890123456789"
