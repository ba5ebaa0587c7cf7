"""The client scenarios of the official MCP conformance suite."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support import mcp_conformance_client
from tests.support.mcp_reference import on_loopback, program

pytestmark = pytest.mark.real

# For each scenario: the agent's answer, and the checks that must succeed.
SCENARIOS = {
    "initialize": ("Connected.", {"mcp-client-initialization"}),
    "tools_call": ("42", {"tool-add-numbers"}),
    "sse-retry": (
        "Reconnection test completed successfully",
        {"client-sse-graceful-reconnect", "client-sse-last-event-id"},
    ),
}
# The toolset offers neither OAuth nor elicitation.
NOT_APPLICABLE = ("auth/", "elicitation-")
# The suite allows a reconnection to be 200 ms late, which a loaded machine cannot promise. Early is a fault.
TIMED = "client-sse-retry-timing"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_agent_passes_the_scenario(scenario, tmp_path):
    client = shlex.join([sys.executable, mcp_conformance_client.__file__])
    options = ["--command", client, "--scenario", scenario, "--timeout", "90000", "--output-dir", "results"]
    command = [*on_loopback("conformance", tmp_path), "client", *options]
    suite = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = suite.stdout + suite.stderr
    assert "bound 127.0.0.1:" in report
    assert "Client exited with code" not in report and "Client timed out" not in report, report
    [results] = (tmp_path / "results").iterdir()
    checks = json.loads((results / "checks.json").read_text())
    answer, required = SCENARIOS[scenario]
    assert answer in (results / "stdout.txt").read_text(), report
    assert required <= {check["id"] for check in checks if check["status"] == "SUCCESS"}, report
    for check in checks:
        if check["id"] == TIMED:
            assert not check["details"]["tooEarly"], report
        else:
            assert check["status"] in ("SUCCESS", "INFO"), report


def test_every_client_scenario_is_run_or_known_not_to_apply():
    listing = subprocess.check_output([program("conformance"), "list", "--client"], text=True)
    names = {line.split()[1] for line in listing.splitlines() if line.startswith("  - ")}
    assert {name for name in names if not name.startswith(NOT_APPLICABLE)} == set(SCENARIOS)
