"""What the tests of control share."""

from agentkit import AgentBuilder, ToolResult, tool
from agentkit.testing import ScriptedModel


class Bank:
    """An agent with one tool that needs approval. `paid` are its effects."""

    def __init__(self, *replies, approval="ask"):
        self.paid = []
        self.model = ScriptedModel(*replies)

        @tool(approval=approval)
        async def pay(amount: int) -> str:
            self.paid.append(amount)
            return "paid"

        self.builder = AgentBuilder("bank").with_model(self.model).with_tools(pay)


def pay(amount):
    return ScriptedModel.call("pay", amount=amount)


def results(messages):
    return [part.content for message in messages for part in message.parts if isinstance(part, ToolResult)]


async def first(run, type):
    async for event in run:
        if event.type == type:
            return event
    raise AssertionError(f"the run ended with no {type}: {event}")
