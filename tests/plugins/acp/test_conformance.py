import json
import sys
from pathlib import Path

import pytest

from agentkit.testing import RuntimeSuite


class TestConformance(RuntimeSuite):
    @pytest.fixture
    def config(self):
        command = [
            sys.executable,
            "-S",
            Path(__file__).with_name("scripted_agent.py"),
            json.dumps([[("say", "Hello.")]] * 40),
        ]
        return {"use": "acp", "command": command, "env": {"API_TOKEN": "made-up"}}
