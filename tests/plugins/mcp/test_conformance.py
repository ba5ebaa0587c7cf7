import sys
from pathlib import Path

import pytest

from agentkit.testing import ToolsetSuite


class TestOverStdio(ToolsetSuite):
    @pytest.fixture
    def config(self, tmp_path):
        args = ["-S", str(Path(__file__).with_name("raw_server.py"))]
        words = {"command": sys.executable, "args": args, "cwd": tmp_path, "env": {"API_TOKEN": "made-up"}}
        return {"use": "mcp", **words, "calls": {"echo": {}}}
