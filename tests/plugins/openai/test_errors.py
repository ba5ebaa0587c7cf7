import itertools

import pytest

from tests.support.chat_server import DONE, Calls, Failure, Raw, Say, chunk, event

HALF = chunk(content="Half")
HALF_CALL = chunk(tool_calls=[{"id": "x", "function": {"name": "act", "arguments": '{"a'}}])
BROKEN = {
    "clean end": (Raw(HALF), "incomplete_response"),
    "dropped": (Raw(HALF, then="drop"), "incomplete_response"),
    "cut in a chunk": (Raw(HALF, HALF[:30]), "incomplete_response"),
    "empty": (Raw(), "incomplete_response"),
    "only the end": (Raw(DONE), "incomplete_response"),
    "half a call": (Raw(HALF_CALL, DONE), "incomplete_response"),
    "aborted": (Raw(HALF, chunk("abort"), DONE), "incomplete_response"),
    "token limit": (Say("Half", finish="length"), "output_truncated"),
    "token limit in a call": (Calls(("act", {}), finish="length"), "output_truncated"),
    "filtered": (Say("Half", finish="content_filter"), "content_filtered"),
    "filtered, with a cause": (Say("Half", finish="content_filter: RECITATION"), "content_filtered"),
    "refusal": (Raw(chunk(refusal="No."), chunk("stop"), DONE), "content_filtered"),
    "web page": (Raw(b"<html>Sign in</html>"), "malformed_response"),
    "another API": (Raw(b'{"status": "ok"}', headers={}), "malformed_response"),
    "not JSON": (Raw(HALF, b"data: {oops}\n\n", chunk("stop"), DONE), "malformed_response"),
    "wrong shape": (Raw(event({"choices": [7]}), DONE), "malformed_response"),
    "late error": (Raw(HALF, event({"error": {"code": 429, "message": "Slow"}}), DONE), "rate_limited"),
    "error after the finish": (Raw(HALF, chunk("stop"), event({"error": "Oh"})), "service_unavailable"),
    "overflow as a 500": (Failure(500, "Context size has been exceeded."), "context_overflow"),
    "gateway page": (Raw(b"<h1>Bad Gateway</h1>", status=502, then="drop"), "service_unavailable"),
}


@pytest.mark.parametrize("case", BROKEN)
async def test_only_a_whole_reply_is_a_success(serve, fail, case):
    reply, detail = BROKEN[case]
    acted = []

    async def act() -> None:
        """Do something."""
        acted.append(True)

    error = await fail((await serve(reply)).url, act)
    assert (error.detail, acted) == (detail, [])
    assert error.hint


TOOL_USE_FAILED = {"error": {"message": "Failed", "type": "invalid_request_error", "code": "tool_use_failed"}}


@pytest.mark.parametrize(
    "reply",
    [
        Failure(400, TOOL_USE_FAILED),
        Raw(event(TOOL_USE_FAILED)),
        Say(finish="MALFORMED_FUNCTION_CALL"),
        Say(finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_a_call_that_the_service_reports_as_broken_can_be_retried(serve, fail, reply):
    error = await fail((await serve(reply)).url)
    assert (error.detail, error.retryable) == ("malformed_response", True)


async def test_a_refusal_reaches_the_caller_classified_and_without_its_text(serve, fail):
    error = await fail((await serve(Failure(429, "OUTSIDE", {"Retry-After": "53"}))).url)
    assert (error.kind, error.detail, error.http_status) == ("integration", "rate_limited", 429)
    assert (error.retryable, error.retry_after) == (True, 53)
    assert "OUTSIDE" not in str(error) and "OUTSIDE" in error.reveal()


async def test_a_server_that_is_down_is_a_failure_that_can_pass(fail, dead_url):
    error = await fail(dead_url)
    assert (error.detail, error.retryable) == ("transport_failure", True)


async def test_https_to_a_plain_server_is_not_worth_retrying(serve, fail):
    error = await fail((await serve()).url.replace("http:", "https:"))
    assert (error.detail, error.retryable) == ("transport_failure", False)


async def test_a_silent_server_is_given_up(serve, fail):
    error = await fail((await serve(Raw(HALF, then="hang"))).url, idle_timeout=0.05)
    assert error.detail == "remote_deadline_exceeded" and "idle_timeout" in error.hint


@pytest.mark.parametrize("block", [b"x" * 2**16, b":\n" * 2**15, chunk(content="x" * 500)], ids=len)
async def test_an_endless_reply_ends_at_the_limit(serve, fail, block):
    server = await serve(Raw(itertools.repeat(block)))
    error = await fail(server.url, options={"limits": {"response_bytes": 1000}})
    assert error.kind == "limit"


async def test_tokens_of_a_broken_reply_are_counted(serve, fail):
    error = await fail((await serve(Raw(HALF, event({"usage": {"prompt_tokens": 7}})))).url)
    assert error.usage.input_tokens == 7
