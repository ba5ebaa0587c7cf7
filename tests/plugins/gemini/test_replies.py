import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentkit import AgentBuilder, File
from tests.plugins.gemini.wire import add, call, checked, chunk, say
from tests.support.chat_server import ChatServer, Failure, Raw, event

USAGE = {
    "promptTokenCount": 10,
    "cachedContentTokenCount": 4,
    "candidatesTokenCount": 5,
    "thoughtsTokenCount": 7,
}
STREAM = (
    b":\n\n"
    + chunk({"text": "Hm…", "thought": True}, usageMetadata={"promptTokenCount": 10})
    + b"data: : keepalive\n\n"
    + chunk({"text": "Grüß "})
    + chunk({"text": "🌍"}, finish="STOP")
    + event({"usageMetadata": USAGE})
).replace(b"\n", b"\r\n")


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.sets(st.integers(1, len(STREAM) - 1), max_size=40))
def test_the_reply_is_the_same_wherever_the_stream_is_cut(cuts):
    async def run():
        edges = [0, *sorted(cuts)]
        pieces = [STREAM[start:end] for start, end in zip(edges, [*edges[1:], None], strict=True)]
        async with ChatServer(Raw(*pieces), any_path=True) as server:
            builder = AgentBuilder("test").with_provider("gemini", base_url=server.url).with_model("gemini:m")
            async with builder.build() as agent:
                return await agent.run("Hi")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        done = runner.run(run())
    assert (done.output, [part.text for part in done.messages[-1].parts]) == ("Grüß 🌍", ["Hm…", "Grüß 🌍"])
    usage = done.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens) == (
        10,
        4,
        12,
        7,
    )


@pytest.mark.parametrize("wrap", [lambda reply: reply, lambda reply: [reply]])
async def test_a_reply_that_is_not_streamed_works(serve, ask, wrap):
    reply = json.loads(chunk({"text": "Hi"}, finish="STOP")[6:])
    assert (
        await ask(await serve(Raw(json.dumps(wrap(reply), indent=1).encode(), headers={})))
    ).output == "Hi"


@pytest.mark.parametrize(
    ("args", "ran"), [(None, True), ("", True), ('{"a": 0}', True), ("{x", False), ([1], False)]
)
async def test_odd_arguments_run_only_if_they_are_an_object(serve, ask, args, ran):
    server = await serve(say({"functionCall": {"name": "add", "args": args}}), say("Done"))
    await ask(server, add)
    response = checked(server.requests[1])["contents"][2]["parts"][0]["functionResponse"]["response"]
    assert list(response) == ["output" if ran else "error"]


async def test_a_repeated_id_is_unique_here_and_unchanged_on_the_wire(serve, ask):
    server = await serve(say(call(id="x", a=1)), say(call(id="x", a=2)), say("Done"))
    done = await ask(server, add)
    assert len({each.id for message in done.messages for each in message.tool_calls}) == 2
    contents = checked(server.requests[2])["contents"]
    assert (
        contents[3]["parts"][0]["functionCall"]["id"]
        == contents[4]["parts"][0]["functionResponse"]["id"]
        == "x"
    )


async def test_made_images_and_hosted_tools_are_kept_and_replayed(serve, ask):
    image = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}, "thoughtSignature": "c2ln"}
    parts = [{"text": "See"}, {"executableCode": {"language": "PYTHON", "code": "1"}}, image]
    server = await serve(say(*parts), say("Bye"))
    done = await ask(server)
    made = done.messages[-1].parts[-1]
    assert (type(made), made.data) == (File, b"png")
    await ask(server, history=done.messages)
    assert checked(server.requests[1])["contents"][1]["parts"] == parts


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (Raw(event({"promptFeedback": {"blockReason": "OTHER"}})), "content_filtered"),
        (say("Half", finish="SAFETY"), "content_filtered"),
        (say("Half", finish="MAX_TOKENS"), "output_truncated"),
        (say("Half", finish="CONTINUATION"), "output_truncated"),
        (say("Half", finish=None), "incomplete_response"),
        (say(finish="MALFORMED_FUNCTION_CALL"), "malformed_response"),
        (Raw(chunk({"text": "Half"}), event({"error": {"code": 503}})), "service_unavailable"),
        (Raw(event({"choices": []})), "malformed_response"),
        (Raw(event({"candidates": "no"})), "malformed_response"),
        (say({"text": 3}), "malformed_response"),
        (say({"functionCall": {}}), "malformed_response"),
        (say({"inlineData": {"mimeType": "image/png", "data": "?"}}), "malformed_response"),
    ],
)
async def test_a_200_can_fail(serve, fail, reply, detail):
    assert (await fail(await serve(reply))).detail == detail


async def test_only_stop_among_the_sdks_finish_reasons_is_a_success(serve, fail):
    from google.genai.types import FinishReason

    for reason in {each.value for each in FinishReason} - {"STOP"}:
        assert (await fail(await serve(say("Half", finish=reason)))).kind in ("integration", "limit")


@pytest.mark.parametrize(("period", "detail"), [("Minute", "rate_limited"), ("Day", "quota_exceeded")])
async def test_the_quota_and_the_wait_are_read_from_the_details(serve, fail, period, detail):
    details = [{"violations": [{"quotaId": f"RequestsPer{period}PerProject"}]}, {"retryDelay": "53.5s"}]
    body = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Check billing.", "details": details}
    error = await fail(await serve(Failure(429, {"error": body})))
    assert (error.detail, error.retryable, error.retry_after) == (detail, period == "Minute", 53.5)


async def test_a_rejected_key_appears_nowhere(serve, fail):
    body = {"error": {"message": "Bad: key-12345678", "details": [{"reason": "API_KEY_INVALID"}]}}
    error = await fail(await serve(Failure(400, body)), provider={"api_key": "key-12345678"})
    assert error.detail == "authentication_rejected"
    assert "key-12345678" not in f"{error!r} {error.to_dict()} {error.reveal()}"


@pytest.mark.parametrize(
    ("status", "message", "detail"),
    [
        (
            400,
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            "context_overflow",
        ),
        (400, "The input token count exceeds the maximum number of tokens allowed 8.", "context_overflow"),
        (400, "API key not valid. Please pass a valid API key.", "authentication_rejected"),
        (404, "models/gemini-x is not found for API version v1beta", "model_not_found"),
        (404, "This model models/gemini-x is no longer available to new users.", "model_not_found"),
    ],
)
async def test_googles_wordings_are_understood(serve, fail, status, message, detail):
    code = "NOT_FOUND" if status == 404 else "INVALID_ARGUMENT"
    error = await fail(
        await serve(Failure(status, {"error": {"code": status, "status": code, "message": message}}))
    )
    assert (error.detail, error.retryable) == (detail, False)
