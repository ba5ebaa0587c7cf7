"""Defaults on OpenAI's own host. Requests are only encoded: nothing here calls a model."""

import json
from types import SimpleNamespace

import pytest

from agentkit import Limits, Message, ModelRequest, ToolCall, ToolResult
from agentkit_openai.provider import OpenAISettings, agentkit_open_provider
from agentkit_openai.requests import encode_request
from agentkit_openai.response_requests import response_fields

LONG_ID = "x" * 41
REQUEST = ModelRequest(
    [
        Message.user("Hi"),
        Message("assistant", [ToolCall(LONG_ID, "f")]),
        Message("tool", [ToolResult(LONG_ID, "")]),
    ],
    limits=Limits(output_tokens=5),
)


async def closed_model(name="gpt-5", **settings):
    """Its provider has closed, so it could send nothing."""
    settings = OpenAISettings(api_key="made-up-key", **settings)
    async with agentkit_open_provider(settings, SimpleNamespace(name="openai")) as provider:
        return await provider.model(name)


@pytest.mark.parametrize(
    ("url", "api", "vendor", "together"),
    [
        (None, "responses", "openai", True),
        ("https://eu.api.openai.com", "responses", "openai", True),
        ("https://mine.openai.azure.com/openai/v1", "chat", "azure", True),
        ("https://api.openai.com.example", "chat", "openai", False),
    ],
)
async def test_the_host_chooses_the_defaults(url, api, vendor, together):
    model = await closed_model(base_url=url)
    assert (model.api, model.vendor, model.schema_with_tools) == (api, vendor, together)


@pytest.mark.parametrize(
    ("name", "api"),
    [
        ("gpt-5.2", "chat"),
        ("gpt-5.4-mini", "responses"),
        ("gpt-5.5", "responses"),
        ("gpt-5.6", "responses"),
    ],
)
async def test_on_azure_a_model_that_cannot_reason_with_tools_over_chat_uses_responses(name, api):
    assert (await closed_model(name, base_url="https://mine.openai.azure.com/openai/v1")).api == api


@pytest.mark.parametrize(("name", "reasons"), [("gpt-5", True), ("gpt-4.1", False)])
async def test_responses_stores_nothing_and_gets_the_least_allowance_that_it_takes(name, reasons):
    model = await closed_model(name)
    assert model.client.endpoint.url("/responses") == "https://api.openai.com/v1/responses"
    include = {"include": ["reasoning.encrypted_content"]} if reasons else {}
    expected = {"model": name, "stream": True, "store": False, "max_output_tokens": 16, **include}
    assert response_fields(REQUEST, model.target, llamacpp=False) == expected


async def test_chat_gets_the_newer_allowance_field_and_short_call_ids():
    body = json.loads(encode_request(REQUEST, (await closed_model(api="chat")).target))
    assert body["max_completion_tokens"] == 5 and "max_tokens" not in body
    _, asked, answered = body["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert len(answered["tool_call_id"]) <= 40
