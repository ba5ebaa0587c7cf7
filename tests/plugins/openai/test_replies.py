import json

import pytest

from agentkit import AgentBuilder, Message, Reasoning
from tests.support.chat_server import DONE, Calls, Raw, Say, chunk, event

ONE, TWO = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'


async def add(a: int = 0, b: int = 0) -> int:
    """Add two numbers."""
    return a + b


def piece(arguments, name=None, **where):
    return chunk(tool_calls=[{**where, "function": {"name": name, "arguments": arguments}}])


def results(request):
    return [message["content"] for message in request.body["messages"] if message["role"] == "tool"]


TWO_CALLS = {
    "interleaved": [
        piece(ONE[:5], "add", id="x", index=0),
        piece(TWO[:5], "add", id="y", index=1),
        piece(ONE[5:], index=0),
        piece(TWO[5:], index=1),
    ],
    "no index": [piece("", "add", id="x"), piece(ONE), piece("", "add", id="y"), piece(TWO)],
    "one index": [
        piece("", "add", id="x", index=0),
        piece(ONE, index=0),
        piece("", "add", id="y", index=0),
        piece(TWO, index=0),
    ],
    "id beats index": [
        piece("", "add", id="x", index=0),
        piece("", "add", id="y", index=1),
        piece(ONE, id="x", index=1),
        piece(TWO, id="y", index=0),
    ],
    "a stray index misleads no later piece": [
        piece("", "add", id="x", index=0),
        piece("", "add", id="y", index=1),
        piece(ONE, id="x", index=1),
        piece(TWO, index=1),
    ],
    "no id or index": [piece(ONE, "add"), piece(TWO, "add")],
    "no id or index, names first": [piece("", "add"), piece(ONE), piece("", "add"), piece(TWO)],
    "empty ids": [piece(ONE, "add", id="", index=0), piece(TWO, "add", id="", index=1)],
    "one id": [piece(ONE, "add", id="x", index=0), piece(TWO, "add", id="x", index=1)],
    "one id, names first": [
        piece("", "add", id="x", index=0),
        piece(ONE, index=0),
        piece("", "add", id="x", index=1),
        piece(TWO, index=1),
    ],
    "one id on every piece": [
        piece(ONE, "add", id="x", index=0),
        piece("", "add", id="x", index=1),
        piece(TWO, id="x", index=1),
    ],
    "a new id on each piece": [
        piece(ONE[:5], "add", id="p", index=0),
        piece(ONE[5:], id="q", index=0),
        piece(TWO, "add", id="r", index=1),
    ],
    "the name on each piece": [
        piece(ONE[:5], "add", id="x", index=0),
        piece(ONE[5:], "add", id="x", index=0),
        piece("", "add", index=0),
        piece(TWO, "add", id="y", index=1),
    ],
    "objects": [piece(json.loads(ONE), "add", id="x"), piece(json.loads(TWO), "add", id="y")],
    "a placeholder first": [piece("{}", "add", id="x"), piece(ONE), piece(TWO, "add", id="y")],
}


@pytest.mark.parametrize("case", TWO_CALLS)
async def test_calls_are_told_apart_however_they_are_labelled(serve, ask, case):
    server = await serve(Raw(*TWO_CALLS[case], chunk("tool_calls"), DONE), "done")
    await ask(server.url, add)
    _, turn, *answers = server.requests[1].body["messages"]
    ids = [call["id"] for call in turn["tool_calls"]]
    assert results(server.requests[1]) == ["3", "7"]
    assert all(ids) and len(set(ids)) == 2 and ids == [answer["tool_call_id"] for answer in answers]


async def test_an_id_from_an_earlier_turn_is_replaced(serve, ask):
    turn = Raw(piece(ONE, "add", id="x", index=0), chunk("tool_calls"), DONE)
    result = await ask((await serve(turn, turn, "done")).url, add)
    assert len({call.id for message in result.messages for call in message.tool_calls}) == 2


@pytest.mark.parametrize("blank", ["", None, " ", "null", {}])
async def test_blank_arguments_mean_none_and_calls_run_after_stop(serve, ask, blank):
    server = await serve(Raw(piece(blank, "add", id="x"), chunk("stop"), DONE), "done")
    await ask(server.url, add)
    assert results(server.requests[1]) == ["0"]


async def test_broken_arguments_are_reported_to_the_model_and_replayed_as_json(serve, ask):
    server = await serve(Calls(("add", '{"a": 1, ')), "done")
    await ask(server.url, add)
    _, turn, answer = server.requests[1].body["messages"]
    assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "JSON" in answer["content"]


async def test_empty_chunks_are_skipped_and_late_usage_is_counted(serve, ask):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 4,
        "prompt_tokens_details": {"cached_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    empty = [event({"choices": choices}) for choices in ([], None, [{"index": 0}], [{"delta": None}])]
    server = await serve(Raw(*empty, chunk(content="Hi"), chunk("stop"), event({"usage": usage}), DONE))
    result = await ask(server.url)
    used = result.usage
    assert result.output == "Hi"
    assert (used.input_tokens, used.output_tokens, used.cached_tokens, used.reasoning_tokens) == (9, 4, 3, 2)


@pytest.mark.parametrize("usage", ["many", [1], {"prompt_tokens": -5, "prompt_tokens_details": 7}])
async def test_senseless_usage_does_not_fail_a_good_reply(serve, ask, usage):
    result = await ask((await serve(Say("Hi", usage=usage))).url)
    assert (result.output, result.usage.input_tokens) == ("Hi", 0)


@pytest.mark.parametrize("then", ["end", "drop"])
@pytest.mark.parametrize("rest", [b"", b'data: {"choices": [], "usa'])
async def test_a_reply_with_its_finish_reason_is_whole_whatever_follows(serve, ask, rest, then):
    server = await serve(Raw(chunk(content="Hi"), chunk("stop"), rest, then=then))
    assert (await ask(server.url)).output == "Hi"


async def test_a_server_that_stays_open_after_the_end_holds_nothing_up(serve, ask):
    server = await serve(Raw(chunk(content="Hi"), chunk("stop"), DONE, then="hang"))
    assert (await ask(server.url)).output == "Hi"


async def test_a_reply_that_comes_a_byte_at_a_time_is_the_same(serve, ask):
    data = (chunk(content="né 🙂\u2028") + chunk("stop") + DONE).replace(b"\n", b"\r\n")
    server = await serve(Raw([bytes([byte]) for byte in data]))
    assert (await ask(server.url)).output == "né 🙂\u2028"


async def test_a_server_that_does_not_stream_is_understood(serve, ask):
    body = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    server = await serve(Raw(json.dumps(body, indent=2).encode(), headers={}))
    assert (await ask(server.url)).output == "Hi"


@pytest.mark.parametrize("size", [1, 2, 5, 99])
async def test_think_tags_never_show_as_the_answer(serve, builder, size):
    text = "\n<think>a < b</think>\n\nUse <think> tags."
    server = await serve(Say(*(text[at : at + size] for at in range(0, len(text), size))))
    async with builder(server.url).build() as agent, agent.start("Hi") as run:
        deltas = [each async for each in run if each.type.endswith("_delta")]
        assert (await run.result()).output == "Use <think> tags."
    assert "".join(each.text for each in deltas if each.type == "text_delta") == "Use <think> tags."
    assert "".join(each.text for each in deltas if each.type == "reasoning_delta") == "a < b"


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_is_replayed_under_the_name_it_came_with(serve, ask, field):
    server = await serve(Raw(chunk(**{field: "Hm."}), chunk("stop", content="Hi"), DONE), "Again")
    first = await ask(server.url)
    await ask(server.url, options={"history": first.messages})
    assert first.output == "Hi" and isinstance(first.messages[1].parts[0], Reasoning)
    assert server.requests[1].body["messages"][1] == {"role": "assistant", field: "Hm.", "content": "Hi"}


async def test_a_signature_survives_storage_and_returns_only_to_its_provider(serve):
    signed = piece(ONE, "add", id="x", extra_content={"google": {"thought_signature": "SIGNED"}})
    server = await serve(Raw(signed, chunk("stop"), DONE), default="done")
    builder = AgentBuilder("test").with_model("one:test").with_tools(add)
    for name in ("one", "two"):
        builder.with_provider(name, use="openai", base_url=server.url)
    async with builder.build() as agent:
        stored = json.dumps([message.to_dict() for message in (await agent.run("Hi")).messages])
        for model in ("one:test", "two:test"):
            await agent.run("More", model=model, history=list(map(Message.from_dict, json.loads(stored))))
    assert ["SIGNED" in json.dumps(each.body) for each in server.requests] == [False, True, True, False]
