import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from agentkit import AgentBuilder, AgentError
from tests.plugins.bedrock.wire import CLAUDE, KEY, SECRET

KEYS = "AWS_ACCESS_KEY_ID=FILED\nAWS_SECRET_ACCESS_KEY=filed-secret\nAWS_SESSION_TOKEN=filed-token\n"
PROFILE = (
    "[profile work]\nregion = ap-south-1\naws_access_key_id = WORK\naws_secret_access_key = work-secret\n"
)


@pytest.fixture
def signed(made_up_account, server, tmp_path, monkeypatch):
    """Runs an agent with these lines as its env_file, and returns the key, the region and the token that it used."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(PROFILE)
    server.secrets |= {"FILED": "filed-secret", "WORK": "work-secret"}

    async def run(lines, **settings):
        (tmp_path / ".env").write_text(lines)
        (config := tmp_path / "agent.yaml").write_text(f"env_file: .env\nmodel: bedrock:{CLAUDE}\n")
        before = dict(os.environ)
        builder = AgentBuilder.from_file(config).with_provider("bedrock", base_url=server.url, **settings)
        async with builder.build() as agent:
            assert (await agent.run("Hi")).output == "Done." and dict(os.environ) == before
        headers = server.requests[-1].headers
        key, _, region, *_ = headers["Authorization"].partition("Credential=")[2].split("/")
        return key, region, headers.get("X-Amz-Security-Token")

    return run


async def test_it_gives_the_region(signed):
    settings = {"access_key_id": KEY, "secret_access_key": SECRET}
    assert await signed("AWS_REGION=us-west-2", **settings) == (KEY, "us-west-2", None)


async def test_it_gives_keys_to_its_own_agent_alone(signed):
    assert await signed(f"{KEYS}AWS_REGION=us-west-2\nAWS_PROFILE=") == ("FILED", "us-west-2", "filed-token")
    with pytest.raises(AgentError, match="no AWS credentials"):
        await signed("AWS_REGION=us-west-2")


async def test_it_gives_a_profile_and_the_file_that_has_it(signed, monkeypatch):
    assert await signed("AWS_PROFILE=work") == ("WORK", "ap-south-1", None)
    file = os.environ["AWS_CONFIG_FILE"]
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.setenv("HOME", str(Path(file).parent))
    assert await signed(f"AWS_PROFILE=work\nAWS_CONFIG_FILE={file}") == ("WORK", "ap-south-1", None)


async def test_the_settings_and_the_environment_win_and_are_not_mixed_with_it(signed, monkeypatch):
    assert await signed(KEYS, profile="work") == ("WORK", "ap-south-1", None)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert await signed(f"{KEYS}AWS_DEFAULT_PROFILE=absent") == ("WORK", "ap-south-1", None)
    monkeypatch.delenv("AWS_PROFILE")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert await signed(f"{KEYS}AWS_REGION=us-west-2\nAWS_PROFILE=absent") == (KEY, "us-west-2", None)


@pytest.mark.parametrize(
    ("line", "words"),
    [("AWS_PROFILE=wrok", 'no AWS profile "wrok"'), ("AWS_ACCESS_KEY_ID=FILED", "incomplete")],
)
async def test_a_mistake_in_it_is_named(signed, line, words):
    with pytest.raises(AgentError, match=words):
        await signed(f"AWS_REGION=us-west-2\n{line}")


async def test_keys_that_expire_are_read_again_from_the_environment(server, monkeypatch):
    def hand_out(key, minutes):
        server.secrets[key] = SECRET
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        expiry = datetime.now(UTC) + timedelta(minutes=minutes)
        monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", expiry.isoformat())

    hand_out("OLD", 5)
    builder = AgentBuilder().with_provider("bedrock", base_url=server.url).with_model(f"bedrock:{CLAUDE}")
    async with builder.build() as agent:
        hand_out("NEW", 60)
        await agent.run("Hi")
    assert "Credential=NEW/" in server.requests[-1].headers["Authorization"]
