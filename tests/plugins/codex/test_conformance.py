import sys
from pathlib import Path

import pytest

from agentkit.testing import RuntimeSuite


class TestConformance(RuntimeSuite):
    @pytest.fixture
    def config(self):
        command = [sys.executable, "-S", Path(__file__).with_name("scripted_server.py")]
        return {"use": "codex", "command": command, "env": {"API_TOKEN": "made-up"}}
