import pytest

from agentkit.testing import ToolsetSuite


class TestConformance(ToolsetSuite):
    @pytest.fixture
    def config(self, tmp_path):
        (tmp_path / "pdf").mkdir()
        (tmp_path / "pdf/SKILL.md").write_text("---\nname: pdf\ndescription: Fill in forms.\n---\nUse ink.\n")
        return {"use": "skills", "root": tmp_path, "calls": {"load_skill": {"name": "pdf"}}}
