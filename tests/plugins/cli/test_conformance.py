import sys

import pytest

from agentkit.testing import RuntimeSuite


class TestConformance(RuntimeSuite):
    @pytest.fixture
    def config(self):
        command = [sys.executable, "-Sc", 'import sys; sys.stdin.read(); print("Hello.")']
        return {"use": "cli", "command": command, "env": {"API_TOKEN": "made-up"}}
