from dataclasses import replace

import pytest

from agentkit import File, ModelSettings
from tests.support.chat_server import Calls


async def test_a_request_holds_instructions_settings_and_tools_on_one_connection(serve, builder):
    async def echo(text: str) -> str:
        """Say it back."""
        return text

    server = await serve(Calls(("echo", {"text": "é"})), "done")
    configured = builder(server.url).with_instructions("Be brief.").with_tools(echo)
    async with configured.with_model("openai:a/b:c", temperature=0, extra={"top_k": 4}).build() as agent:
        assert not server.probes
        await agent.run("Hi")
    first, second = server.requests
    body = first.body
    assert (body["model"], body["temperature"], body["top_k"], body["stream"]) == ("a/b:c", 0, 4, True)
    assert body["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert body["tools"][0]["function"]["parameters"]["required"] == ["text"]
    assert second.body["messages"][-1] == {"role": "tool", "tool_call_id": "call_1_0", "content": "é"}
    assert first.port == second.port


async def test_the_defaults_of_a_subclass_of_the_settings_are_sent(serve, builder):
    class Cold(ModelSettings):
        temperature: float | None = 0

    class Cooling:
        async def around_model(self, request, proceed):
            return await proceed(replace(request, settings=Cold()))

    server = await serve("Hi")
    async with builder(server.url).with_middleware(Cooling()).build() as agent:
        await agent.run("Hi")
    assert server.requests[0].body["temperature"] == 0


@pytest.mark.parametrize("field", [None, "max_tokens", "max_completion_tokens"])
async def test_the_allowance_goes_in_one_field(serve, ask, field):
    server = await serve("Hi")
    await ask(server.url, max_tokens_field=field, options={"limits": {"output_tokens": 9}})
    sent = {name: value for name, value in server.requests[0].body.items() if name.startswith("max_")}
    assert sent == {field or "max_tokens": 9}


async def test_a_file_is_sent_or_refused_but_never_dropped(serve, ask, fail):
    server = await serve("Hi")
    await ask(server.url, prompt=["Look", File(b"png", "image/png")])
    error = await fail(server.url, prompt=["Look", File(b"zip", "application/zip")])
    (request,) = server.requests
    assert request.body["messages"][0]["content"][1]["image_url"] == {"url": "data:image/png;base64,cG5n"}
    assert error.kind == "unsupported"


@pytest.mark.parametrize("ending", ["/", " \n", "/chat/completions", "/chat/completions/"])
async def test_a_loosely_typed_address_works(serve, ask, ending):
    server = await serve("Hi")
    await ask(server.url + ending)
    assert server.requests[0].path == "/v1/chat/completions"
