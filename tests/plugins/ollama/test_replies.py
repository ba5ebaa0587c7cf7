import itertools
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentkit import AgentError, Reasoning, ToolCall
from tests.plugins.ollama.wire import call, done, line, say, shown
from tests.support.chat_server import ChatServer, Failure, Raw


def add(a: int = 0, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


async def test_calls_with_no_ids_or_the_same_id_all_run_though_the_reason_is_stop(serve, ask):
    twice = [call("add", {"a": 1, "b": 2})] * 2
    more = [call("add", None, id="x"), call("add", '{"a": 7}', id="x")]
    server = await serve(Raw(line(tool_calls=twice), line(tool_calls=more), done()), say())
    result = await ask(server.url, add)
    _, asked, *answers = server.requests[1].body["messages"]
    ids = [each["id"] for each in asked["tool_calls"]]
    assert len(set(ids)) == 4 and all(ids)
    assert [(each["tool_call_id"], each["tool_name"], each["content"]) for each in answers] == [
        (id, "add", content) for id, content in zip(ids, "3307", strict=True)
    ]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10)


async def test_a_call_with_broken_arguments_does_not_run_and_can_be_replayed(serve, ask):
    server = await serve(Raw(done(tool_calls=[call("add", '{"a": ')])), say())
    result = await ask(server.url, add)
    assert result.messages[2].parts[0].is_error
    assert server.requests[1].body["messages"][1]["tool_calls"][0]["function"]["arguments"] == {}


async def test_a_whole_reply_of_many_lines_is_read_like_a_stream(serve, ask):
    server = await serve(Raw(done(content="Hello").replace(b", ", b",\n  ")))
    assert (await ask(server.url)).output == "Hello"


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sets(st.integers(1, 500), max_size=12))
async def test_the_reply_is_the_same_wherever_the_stream_is_cut(ask, cuts):
    data = (
        line(thinking="Grüße 🤔")
        + b"\r\n"
        + line(content="日本語")
        + line(tool_calls=[call("add", {})])
        + done()
    )
    pieces = [data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(data)])]
    async with ChatServer(Raw(*filter(None, pieces)), say(), any_path=True) as server:
        thought, text, asked = (await ask(server.url, add)).messages[1].parts
    assert isinstance(thought, Reasoning) and isinstance(asked, ToolCall)
    assert (thought.text, text.text, asked.name) == ("Grüße 🤔", "日本語", "add")


@pytest.mark.parametrize(
    ("reply", "detail", "retryable"),
    [
        (Failure(401, {"error": "unauthorized"}), "authentication_rejected", False),
        (Failure(429, {"error": "too many requests"}), "rate_limited", True),
        (Failure(502, {"error": "cloud model cannot be reached"}), "service_unavailable", True),
        (Failure(503, {"error": "server busy, please try again."}), "service_unavailable", True),
        (Failure(400, {"error": "the input length exceeds the context length"}), "context_overflow", False),
        (Failure(400, {"error": "the prompt is longer than the context length"}), "context_overflow", False),
        (Failure(404, {"error": "model 'qwen3:8b' not found"}), "model_not_found", False),
        (Failure(400, {"error": "qwen3:8b does not support tools"}), "capability_not_supported", False),
        (Raw(b"404 page not found", status=404), "endpoint_not_found", False),
        (Raw(line(content="Hal"), b'{"error": "the runner has stopped"}\n'), "service_unavailable", True),
        (Raw(line(content="Hal")), "incomplete_response", True),
        (Raw(line(content="Hal"), b'{"mess', then="drop"), "incomplete_response", True),
        (Raw(line(content="Hal"), done("length")), "output_truncated", False),
        (Raw(done("load")), "bad_request", False),
        (Raw(b"Ollama is running"), "malformed_response", False),
        (Raw(b'data: {"choices": []}\n\n'), "malformed_response", False),
        (Raw(b'{"message": "text"}\n'), "malformed_response", False),
        (Raw(done(content=5)), "malformed_response", False),
        (Raw(done(thinking=["a"])), "malformed_response", False),
        (Raw(done(tool_calls=[call("", {})])), "malformed_response", False),
        (Raw(done(tool_calls=[{}])), "malformed_response", False),
    ],
)
async def test_each_failure_has_its_meaning(serve, fail, reply, detail, retryable):
    error = await fail((await serve(reply)).url)
    assert (error.detail, error.retryable) == (detail, retryable)


async def test_a_server_that_is_not_running_says_how_to_start_it(fail):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        error = await fail(f"127.0.0.1:{held.getsockname()[1]}")
    assert error.detail == "transport_failure" and "ollama serve" in error.hint


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        (shown("completion"), "first"),
        (Raw(b"{}"), "first"),
        (shown("embedding"), "second"),
        (Failure(404, {"error": "model 'first' not found"}), "second"),
    ],
)
async def test_the_probe_passes_over_a_model_that_is_absent_or_cannot_chat(serve, builder, reply, chosen):
    server = await serve(reply)
    async with builder(server.url).with_model("ollama:first", "ollama:second").build() as agent:
        assert agent.model == f"ollama:{chosen}"
    assert [(each.path, each.body) for each in server.requests] == [("/api/show", {"model": "first"})]


async def test_a_quoted_key_appears_nowhere(serve, ask):
    key = "0123456789abcdef.secret"
    with pytest.raises(AgentError) as caught:
        await ask((await serve(Failure(401, {"error": f"bad key {key}"}))).url, api_key=key)
    assert key not in f"{caught.value!r} {caught.value.to_dict()} {caught.value.reveal()}"
