import pytest

from agentkit.testing import ToolsetSuite


class TestConformance(ToolsetSuite):
    @pytest.fixture
    def config(self, root, put):
        put("tea.md", "Green tea.")
        calls = {"read_file": {"path": "tea.md"}, "list_files": {}, "search_files": {"query": "tea"}}
        return {"use": "files", "root": root, "calls": calls}
