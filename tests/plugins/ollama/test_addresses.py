import pytest

from agentkit import AgentError
from agentkit_ollama.settings import OllamaSettings, find_endpoint
from tests.plugins.ollama.wire import say

KEY = "0123456789abcdef.from-the-environment"


def port(server):
    return server.url.removesuffix("/v1").rpartition(":")[2]


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", ":{}", "0.0.0.0:{}", ' "http://127.0.0.1:{}/" ', "http://127.0.0.1:{}/api/chat"]
)
async def test_ollama_host_is_taken_as_people_write_it(serve, ask, monkeypatch, form):
    server = await serve(say())
    monkeypatch.setenv("OLLAMA_HOST", form.format(port(server)))
    await ask(None)
    assert server.requests[0].path == "/api/chat"
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("written", "root"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("8080", "http://127.0.0.1:8080"),
        ("::", "http://[::1]:11434"),
        ("[::1]:80", "http://[::1]:80"),
        ("gpu.example/ollama/", "http://gpu.example:11434/ollama"),
        ("http://gpu.example/v1", "http://gpu.example"),
        ("https://gpu.example/api", "https://gpu.example"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_an_address_gets_the_scheme_and_port_that_it_implies(monkeypatch, written, root):
    monkeypatch.setenv("OLLAMA_HOST", written)
    assert find_endpoint(OllamaSettings(api_key=KEY)).url("/api/chat") == f"{root}/api/chat"


@pytest.mark.parametrize("written", ["ftp://host", "host:port", "host:99999", "two hosts", "[nope]"])
async def test_a_senseless_ollama_host_is_named_unless_base_url_replaces_it(
    serve, builder, ask, monkeypatch, written
):
    monkeypatch.setenv("OLLAMA_HOST", written)
    with pytest.raises(AgentError, match="OLLAMA_HOST"):
        await builder(None).build()
    assert (await ask((await serve(say())).url)).output == "Hello"


async def test_the_key_in_the_environment_goes_only_to_ollama_host(serve, ask, monkeypatch):
    home, other = await serve(say()), await serve(say())
    monkeypatch.setenv("OLLAMA_HOST", f":{port(home)}")
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    await ask(None)
    await ask(other.url)
    assert home.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "Authorization" not in other.requests[0].headers


@pytest.mark.parametrize(
    ("url", "settings", "words"),
    [("https://ollama.com", {}, "API key"), ("localhost", {"keep_alive": "long"}, "keep_alive")],
)
async def test_settings_that_cannot_work_fail_the_build(builder, url, settings, words):
    with pytest.raises(AgentError, match=words):
        await builder(url, **settings).build()
