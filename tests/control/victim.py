"""A three-tool run on the sqlite store. As a program, it is killed at the step that it is given."""

import os
import signal
import sys
from pathlib import Path

from agentkit import AgentBuilder, ToolContext, tool
from agentkit.testing import ScriptedModel


def builder(folder, fatal=None, repeatable=False):
    def step(name):
        if name == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    @tool(repeatable=repeatable)
    def act(number: int, ctx: ToolContext) -> str:
        step(f"before-{number}")
        with (folder / "effects").open("a") as effects:
            effects.write(f"{number} {ctx.idempotency_key}\n")
        step(f"after-{number}")
        return "acted"

    def reply(request):
        number = sum(message.role == "tool" for message in request.messages)
        step(f"model-{number}")
        return ScriptedModel.call("act", number=number) if number < 3 else "Done."

    def policy(call, ctx):
        step(f"policy-{call.arguments['number']}")
        return True

    agent = AgentBuilder("worker").with_model(ScriptedModel(reply, repeat=True)).with_tools(act)
    return agent.with_approval(policy).with_store("sqlite", path=folder / "state.db")


if __name__ == "__main__":
    with builder(Path(sys.argv[1]), sys.argv[2]).build_sync() as agent:
        agent.run("Go", conversation="c")
