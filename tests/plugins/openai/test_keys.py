import base64
import logging
import pickle
import traceback
import uuid

import pytest

from agentkit import AgentError
from tests.support.chat_server import Failure


@pytest.fixture
def key():
    """Of no well-known shape and never seen before, so only masking by value hides it."""
    return uuid.uuid4().hex


def everything_shown(error):
    forms = [str(error), repr(error), error.args, error.to_dict(), pickle.dumps(error), error.reveal()]
    return repr([*forms, traceback.format_exception(error)])


@pytest.mark.parametrize("source", ["setting", "variable", "function", "header", "password", "query"])
async def test_a_401_that_quotes_the_key_shows_it_nowhere(serve, fail, key, source, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    server = await serve(Failure(401, f"We do not know {key}, sorry"))
    url = {"password": server.url.replace("//", f"//me:{key}@"), "query": f"{server.url}?key={key}"}
    settings = {
        "setting": {"api_key": key},
        "function": {"api_key": lambda run: key},
        "header": {"headers": {"Authorization": f"Token {key}"}},
    }
    if source == "variable":
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", key)
    error = await fail(url.get(source, server.url), **settings.get(source, {}))
    assert (error.detail, error.retryable) == ("authentication_rejected", False)
    assert "We do not know ***, sorry" in error.reveal()
    assert key not in everything_shown(error) + caplog.text


async def test_what_the_environment_holds_goes_only_to_its_own_host(serve, ask, key, monkeypatch):
    home, other = await serve(default="Hi"), await serve(default="Hi")
    monkeypatch.setenv("OPENAI_API_KEY", f"{key}\n")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-of-mine")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-of-mine")
    await ask(other.url)
    monkeypatch.setenv("OPENAI_BASE_URL", home.url)
    for url in (None, home.url, other.url):
        await ask(url)
    names = ("Authorization", "OpenAI-Organization", "OpenAI-Project")
    sent = [[each.headers.get(name) for name in names] for each in home.requests + other.requests]
    assert sent == 2 * [[f"Bearer {key}", "org-of-mine", "project-of-mine"]] + 2 * [[None, None, None]]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_no_credential_follows_a_redirect(serve, fail, key, status):
    target = await serve(default="Hi")
    path = "/chat/completions" if status > 303 else "/models"
    server = await serve(Failure(status, headers={"Location": target.url + path}))
    error = await fail(server.url, api_key=key, headers={"X-Api-Key": key})
    assert error.detail == "unexpected_redirect"
    assert target.requests == target.probes == []


async def test_a_key_is_stripped_and_beats_the_variable(serve, ask, key, monkeypatch):
    server = await serve(default="Hi")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    for given in (f" {key}\r\n", "", " "):
        await ask(server.url, api_key=given)
    assert [each.headers.get("Authorization") for each in server.requests] == [f"Bearer {key}", None, None]


@pytest.mark.parametrize("flaw", ["\nX-More: 1", "\x7f", "\u200b", "…"])
@pytest.mark.parametrize("source", ["api_key", "headers", "OPENAI_API_KEY"])
async def test_a_key_that_fits_no_header_is_refused_at_build(
    builder, dead_url, key, source, flaw, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", dead_url)
    monkeypatch.setenv("OPENAI_API_KEY", key + flaw)
    settings = {"api_key": {"api_key": key + flaw}, "headers": {"headers": {"X-Key": key + flaw}}}
    with pytest.raises(AgentError) as caught:
        await builder(dead_url, **settings.get(source, {})).build()
    assert caught.value.kind == "invalid_config" and source in str(caught.value)
    assert key not in everything_shown(caught.value)


async def test_openai_itself_needs_a_key_at_build(builder):
    with pytest.raises(AgentError, match="OPENAI_API_KEY") as caught:
        await builder(None).build()  # A lone candidate is built without any request.
    assert caught.value.detail == "missing_api_key"


async def test_a_401_says_when_no_key_was_sent(serve, fail):
    assert "No key was sent" in (await fail((await serve(Failure(401))).url)).hint


async def test_each_run_can_have_its_own_key(serve, builder):
    server = await serve(default="Hi")
    async with builder(server.url, api_key=lambda run: f"key-of-{run.user}").build() as agent:
        for user in ("ann", "bob"):
            await agent.run("Hi", user=user)
    sent = [each.headers["Authorization"] for each in server.requests]
    assert sent == ["Bearer key-of-ann", "Bearer key-of-bob"]


async def test_a_password_in_the_address_travels_in_a_header(serve, ask):
    server = await serve("Hi")
    await ask(server.url.replace("//", "//me:open%40sesame@"))
    assert (
        server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:open@sesame").decode()
    )
