import json

import pydantic
import pytest

from agentkit import File, Message, Reasoning, Text, ToolCall, ToolResult
from tests.plugins.embedders.wire import embedder_of
from tests.plugins.ollama.wire import call, done, line, say, shown
from tests.support.chat_server import Raw

PNG = File(b"\x89PNG", "image/png")


class Place(pydantic.BaseModel):
    city: str


class Tree(pydantic.BaseModel):
    children: list["Tree"]


def photo(place: Place) -> File:
    """Take a photo."""
    return PNG


def check_against_the_sdk(body):
    """The SDK's types lack `truncate`, `shift` and call ids, which the real server is tested with."""
    from ollama import _types as sdk

    assert body.keys() <= {*sdk.ChatRequest.model_fields, "truncate", "shift"}
    sdk.ChatRequest.model_validate(body)
    sdk.Options.model_validate(body["options"], extra="forbid")
    for message in body["messages"]:
        assert message.keys() <= {*sdk.Message.model_fields, "tool_call_id"}
        images = [{"value": image} for image in message.get("images", ())]
        sdk.Message.model_validate(message | {"images": images})


async def test_settings_reach_the_server_and_truncation_is_off(serve, ask):
    server = await serve(say())
    chosen = {"temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["END"], "reasoning": "high"}
    chosen["extra"] = {"options": {"top_k": 3, "num_predict": -1}}
    options = {"model_settings": chosen, "limits": {"output_tokens": 64}}
    await ask(server.url, options=options, context=8192, keep_alive="-1")
    check_against_the_sdk(body := server.requests[0].body)
    assert body == {
        "model": "qwen3:8b",
        "stream": True,
        "truncate": False,
        "shift": False,
        "think": "high",
        "keep_alive": -1,
        "options": {"num_ctx": 8192, "temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["END"]}
        | {"top_k": 3, "num_predict": 64},
        "messages": [{"role": "user", "content": "Hi"}],
    }


@pytest.mark.parametrize(("reasoning", "think"), [(None, None), ("none", False), ("minimal", "low")])
async def test_reasoning_becomes_think(serve, ask, reasoning, think):
    server = await serve(say())
    await ask(server.url, options={"model_settings": {"reasoning": reasoning}})
    assert server.requests[0].body.get("think") == think


@pytest.mark.parametrize(
    ("lines", "replayed"),
    [
        ([line(thinking="Hm"), line(content="Yes")], {"content": "Yes", "thinking": "Hm"}),
        ([line(content="<thi"), line(content="nk>Hm</think>Yes")], {"content": "<think>Hm</think>\n\nYes"}),
    ],
)
async def test_thinking_is_not_the_answer_and_goes_back_as_it_came(serve, ask, lines, replayed):
    server = await serve(Raw(*lines, done()), say())
    result = await ask(server.url)
    assert result.output == "Yes"
    stored = [Message.from_dict(json.loads(json.dumps(each.to_dict()))) for each in result.messages]
    await ask(server.url, options={"history": stored})
    assert server.requests[1].body["messages"][1] == {"role": "assistant", **replayed}


async def test_another_providers_history_goes_without_its_private_data(serve, ask):
    theirs = {"other": {"signature": "private"}}
    asked = [Reasoning("private", opaque=theirs), Text("On it"), ToolCall("a|b c", "f", "{", opaque=theirs)]
    result = Message("tool", [ToolResult("a|b c", "No", name="f")])
    server = await serve(say())
    await ask(server.url, options={"history": [Message.user("Go"), Message("assistant", asked), result]})
    check_against_the_sdk(body := server.requests[0].body)
    assert [each["role"] for each in body["messages"]] == ["user", "assistant", "tool", "user"]
    assert "private" not in json.dumps(body)


async def test_images_and_text_files_go_in_prompts_and_results(serve, ask):
    asked = Raw(done(tool_calls=[call("photo", {"place": {"city": "Oslo"}})]))
    server = await serve(shown("completion", "vision"), asked, say())
    await ask(server.url, photo, prompt=["Look", PNG, File(b"Notes", "text/plain")])
    check_against_the_sdk(body := server.requests[2].body)
    prompt, _, result = body["messages"]
    assert prompt == {"role": "user", "content": "Look\n\nNotes", "images": ["iVBORw=="]}
    assert result["images"] == ["iVBORw=="]


@pytest.mark.parametrize(
    "file",
    [PNG, File(b"%PDF", "application/pdf"), File(url="http://127.0.0.1/a.png", media_type="image/png")],
)
async def test_a_file_that_the_model_would_not_get_is_refused(serve, fail, file):
    server = await serve(shown("completion"))
    assert (await fail(server.url, prompt=["Look", file])).kind == "unsupported"
    assert "/api/chat" not in [each.path for each in server.requests]


async def test_references_in_a_tools_schema_are_written_out_as_far_as_they_can_be(serve, ask):
    def plant(tree: Tree) -> None:
        """Plant a tree."""

    server = await serve(say())
    await ask(server.url, photo, plant)
    flat, nested = (tool["function"]["parameters"] for tool in server.requests[0].body["tools"])
    assert flat["properties"]["place"]["properties"]["city"]["type"] == "string" and "$defs" not in flat
    assert nested["properties"]["tree"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert "Tree" in nested["$defs"]


async def test_an_output_schema_is_the_format_but_never_beside_tools(serve, ask, fail):
    server = await serve(say('{"city": "Oslo"}'))
    assert (await ask(server.url, options={"output": Place})).output == Place(city="Oslo")
    await fail(server.url, photo, options={"output": Place})
    alone, beside_tools = (each.body for each in server.requests)
    check_against_the_sdk(alone)
    assert alone["format"]["required"] == ["city"] and "format" not in beside_tools


@pytest.mark.parametrize("name", ["gpt-oss:120b-cloud", "glm-5:cloud"])
async def test_a_cloud_model_gives_typed_output_through_a_tool(serve, builder, name):
    def answer(body):
        return Raw(done(tool_calls=[call(body["tools"][0]["function"]["name"], {"city": "Oslo"})]))

    server = await serve(answer)
    async with builder(server.url).with_model(f"ollama:{name}").build() as agent:
        assert (await agent.run("Where?", output=Place)).output == Place(city="Oslo")
    assert "format" not in server.requests[0].body


async def test_an_image_that_another_model_made_is_shown_in_a_users_turn(serve, ask):
    server = await serve(shown("completion", "vision"), say())
    await ask(
        server.url, options={"history": [Message.user("Draw"), Message("assistant", [Text("See"), PNG])]}
    )
    check_against_the_sdk(body := server.requests[1].body)
    turns = [(each["role"], each.get("images")) for each in body["messages"]]
    assert turns[1:3] == [("assistant", None), ("user", ["iVBORw=="])]


async def test_keep_alive_holds_for_the_embedder_too(serve):
    server = await serve(Raw(b'{"embeddings": [[1.0]]}'))
    async with embedder_of("ollama:m", base_url=server.url, keep_alive=0) as embedder:
        await embedder.embed(["Hi"])
    assert server.requests[0].body == {"model": "m", "input": ["Hi"], "keep_alive": 0}
