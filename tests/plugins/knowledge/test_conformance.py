import pytest

from agentkit import AgentBuilder
from agentkit.testing import ToolsetSuite


class TestConformance(ToolsetSuite):
    @pytest.fixture
    def builder(self, server):
        return AgentBuilder("suite").with_provider("ollama", base_url=server.url)

    @pytest.fixture
    def config(self, root):
        (root / "tea.md").write_text("Green tea.")
        calls = {"search_knowledge": {"query": "tea"}}
        return {"use": "knowledge", "root": root, "embedder": "ollama:m", "calls": calls}
