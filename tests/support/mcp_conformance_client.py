"""The client that the MCP conformance suite runs: an agent that calls the scenario's tool and prints the result."""

import os
import sys

from agentkit import AgentBuilder
from agentkit.testing import ScriptedModel

CALLS = {
    "initialize": [],
    "tools_call": [ScriptedModel.call("add_numbers", a=19, b=23)],
    "sse-retry": [ScriptedModel.call("test_reconnection")],
}


def repeat_the_last_message(request):
    last = request.messages[-1]
    return last.parts[0].content if last.role == "tool" else last.text


if __name__ == "__main__":
    model = ScriptedModel(*CALLS[os.environ["MCP_CONFORMANCE_SCENARIO"]], repeat_the_last_message)
    builder = AgentBuilder("conformance").with_model(model).with_toolset("mcp", url=sys.argv[1])
    with builder.build_sync() as agent:
        print(agent.run("Connected.").output)
