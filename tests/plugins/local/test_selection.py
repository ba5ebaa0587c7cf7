"""Local models as candidates of an agent."""

import socket

import pytest

from agentkit import AgentBuilder, AgentError


async def test_a_refused_candidate_is_skipped_and_so_is_an_uncached_one_with_no_network(
    hub, host, monkeypatch
):
    builder = AgentBuilder("a").with_model("local:acme/absent", "local:acme/tiny-GGUF")
    async with builder.copy().build() as agent:
        assert agent.model == "local:acme/tiny-GGUF"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        async with builder.build() as agent:
            assert agent.model == "local:acme/tiny-GGUF"


async def test_a_broken_download_does_not_fetch_the_next_candidate(hub, host, gguf):
    hub.repositories["acme/next"] = {"next.gguf": gguf}
    hub.cut_after = 5000
    with pytest.raises(AgentError) as caught:
        await AgentBuilder("a").with_model("local:acme/tiny-GGUF", "local:acme/next").build()
    assert (caught.value.detail, caught.value.retryable) == ("download_interrupted", True)
    assert hub.downloads == [("tiny-Q8_0.gguf", None)]


async def test_a_path_starts_at_the_config_file(host):
    (host.folder / "agent.yaml").write_text("name: a\nmodel: local:./tiny.gguf\n")
    async with AgentBuilder.from_file(host.folder / "agent.yaml").build() as agent:
        assert agent.model == "local:./tiny.gguf"
