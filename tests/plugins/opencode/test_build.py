"""What fails the build, with no OpenCode needed."""

import sys

import pytest

from agentkit import AgentBuilder, AgentError
from tests.support.chat_server import ChatServer


async def refusal(*tools, **settings):
    with pytest.raises(AgentError) as caught:
        await AgentBuilder("coder").with_runtime("opencode", **settings).with_tools(*tools).build()
    return caught.value


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "server.invalid"}, "should be an address"),
        ({"url": "http://me:hunter22@server.invalid"}, "no password"),
        ({"url": "http://server.invalid", "env": {"A": "b"}}, "not both"),
        ({"password": "hunter22"}, "password goes with url"),
        ({"model": "test"}, "provider/model"),
        ({"command": []}, "should name a program"),
        ({"command": "absent-program", "args": ["--port=1"]}, "cannot choose"),
        ({"command": "absent-program"}, "was not found"),
    ],
)
async def test_bad_settings_are_named(settings, words):
    error = await refusal(**settings)
    assert error.kind == "invalid_config"
    assert words in str(error) and "hunter22" not in str(error)


async def test_tools_fail_the_build_before_anything_starts(tmp_path):
    def add(a: int) -> int:
        return a

    error = await refusal(add, command=["sh", "-c", "touch started"], cwd=tmp_path)
    assert "tools" in str(error)
    assert not (tmp_path / "started").exists()


async def test_a_program_that_exits_shows_its_output_only_when_revealed():
    error = await refusal(command=[sys.executable, "-c", "raise SystemExit('bad config')"])
    assert error.kind == "integration" and "status 1" in str(error)
    assert "bad config" in error.reveal() and "bad config" not in str(error)


async def test_another_kind_of_server_is_refused():
    async with ChatServer() as server:
        error = await refusal(url=server.url)
    assert error.detail == "endpoint_not_found" and "opencode serve" in str(error)
