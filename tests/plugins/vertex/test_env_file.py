import os

import pytest

from agentkit import AgentBuilder, AgentError


@pytest.fixture
def ask(server, tmp_path):
    async def run(lines, **settings):
        (tmp_path / ".env").write_text(lines)
        (config := tmp_path / "agent.yaml").write_text("env_file: .env\nmodel: vertex:gemini-2.5-flash\n")
        before = dict(os.environ)
        async with AgentBuilder.from_file(config).with_provider("vertex", **settings).build() as agent:
            assert (await agent.run("Hi")).output == "Done." and dict(os.environ) == before
        return server.requests[-1]

    return run


async def test_it_gives_the_project_and_the_location(ask, server, credentials):
    lines = "GOOGLE_CLOUD_PROJECT=filed\nGOOGLE_CLOUD_LOCATION=eu"
    request = await ask(lines, base_url=server.url, credentials_file=credentials)
    assert request.path.startswith("/v1/projects/filed/locations/eu/")


async def test_it_gives_credentials_which_go_only_where_the_variables_say(ask, server, credentials):
    lines = f"GOOGLE_APPLICATION_CREDENTIALS={credentials}\nGOOGLE_CLOUD_QUOTA_PROJECT=payer\n"
    with pytest.raises(AgentError, match="go only to Google"):
        await ask(lines, base_url=server.url)
    headers = (await ask(f"{lines}GOOGLE_VERTEX_BASE_URL={server.url}")).headers
    assert (headers["Authorization"], headers["X-Goog-User-Project"]) == ("Bearer made-up-1", "payer")


async def test_a_missing_file_is_named_unless_the_environment_wins(ask, server, credentials, monkeypatch):
    lines = f"GOOGLE_APPLICATION_CREDENTIALS=no-such-account.json\nGOOGLE_VERTEX_BASE_URL={server.url}"
    with pytest.raises(AgentError, match=r"GOOGLE_APPLICATION_CREDENTIALS: .* is missing"):
        await ask(lines)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(credentials))
    assert (await ask(lines)).headers["Authorization"] == "Bearer made-up-1"
