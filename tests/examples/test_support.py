"""docs/examples/support, with each step in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.chat_server import Calls, ChatServer
from tests.support.command import agentkit

EXAMPLE = Path(__file__).parents[2] / "docs/examples/support"
REFUND = Calls(("refund", {"order": 7}))


def test_a_later_process_decides_once_and_for_one_tenant_only(tmp_path):
    def desk(tenant, *words):
        command = [sys.executable, EXAMPLE / "desk.py", tenant, "ada", "c1", *words]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=100)
        return done.stdout + done.stderr

    with ChatServer(REFUND, REFUND, default=lambda body: body["messages"][-1]["content"]) as server:
        env = {"MODEL": "openai:test", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "unused"}
        env |= {"SUPPORT_DB": str(tmp_path / "support.db"), "PYTHONDONTWRITEBYTECODE": "1"}
        assert desk("acme", "say", "Refund order 7.") == 'Awaits approval: call_1_0 refund {"order": 7}\n'
        assert "call_2_0" in desk("globex", "say", "Refund order 7.")
        assert "[conflict" in desk("globex", "approve", "call_1_0")
        assert desk("acme", "approve", "call_1_0") == "Refunded $40.\n"
        assert "[conflict" in desk("acme", "approve", "call_1_0")
        owner = ("--tenant", "globex", "--user", "ada", "--conversation", "c1")
        done = agentkit("resume", EXAMPLE / "agent.yaml", *owner, "--approve", "call_2_0", env=env)
        assert done.stdout == "Refunded $95.\n"
    assert len(server.requests) == 4
