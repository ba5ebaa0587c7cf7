import pytest

from agentkit import AgentError
from agentkit.authoring.streams import EventParser

EVENTS = [{"a": "é🙂\u2028"}, {"b": 2}]
A, B = '{"a": "é🙂\u2028"}', '{"b": 2}'
STREAMS = {
    "events": f"data: {A}\n\ndata: {B}\n\ndata: [DONE]\n\ndata: ignored\n\n",
    "no space or last line end": f"data:{A}\n\ndata:{B}",
    "no blank lines": f"data: {A}\ndata: {B}\ndata: [DONE]\n",
    "byte-order mark": f"\ufeffdata: {A}\n\ndata: {B}\n\n",
    "keep-alives": f":\n\ndata: {A}\n\n\n\ndata:\n\ndata: : keepalive\n\nevent: ping\ndata: 17\n\ndata: {B}\n\n",
    "other fields": f"id: 1\nretry: 5\nevent: x\ndata: {A}\n\ndata: {B}\n\n",
    "data on two lines": f'data: {A}\n\ndata: {{"b":\ndata: 2}}\n\n',
    "JSON lines": f"{A}\n{B}\n",
    "one body": f"[\n{A},\n{B}\n]",
}


def parse(*blocks):
    events = []
    parser = EventParser(events.append)
    for block in filter(None, blocks):
        parser.feed(block)
    parser.end()
    return events


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("case", STREAMS)
def test_a_stream_reads_the_same_wherever_it_is_cut(case, newline):
    data = STREAMS[case].replace("\n", newline).encode()
    assert parse(*(bytes([byte]) for byte in data)) == EVENTS
    for at in range(len(data)):
        assert parse(data[:at], data[at:]) == EVENTS


@pytest.mark.parametrize(
    ("data", "detail"),
    [
        (b'data: {"error": {"code": "insufficient_quota"}}\n\n', "quota_exceeded"),
        (b'data: {"object": "error", "code": 400}\n\n', "bad_request"),
        (b'error: {"type": "exceed_context_size_error"}\n\n', "context_overflow"),
        (b"event: error\ndata: It broke\n\n", "service_unavailable"),
        (b"event: error\ndata: It broke", "service_unavailable"),
        (b'[{\n"error": {"code": 429}\n}]', "rate_limited"),
        (b'data: {"a": "\xff"\n\n', "malformed_response"),
        (b"data: 7\n\n", "malformed_response"),
        (b'data: {"a": ', "incomplete_response"),
        (b'data: {"a": {"b": 1}', "incomplete_response"),
        (b'data: {"a": 1}\n\nda', None),
        (b'data: {"error": null}\n\n', None),
    ],
)
def test_errors_in_a_stream_are_raised_classified(data, detail):
    if detail is None:
        assert len(parse(data)) == 1
        return
    with pytest.raises(AgentError) as caught:
        parse(data)
    assert caught.value.detail == detail


def test_arguments_that_are_nested_too_deeply_to_keep_their_digits_are_malformed():
    deep = b"[" * 199 + b"]" * 199
    with pytest.raises(AgentError) as caught:
        parse(b'data: {"candidates":1,"args":{"x":0.12345678901234567890,"y":%b}}\n\n' % deep)
    assert caught.value.detail == "malformed_response"
