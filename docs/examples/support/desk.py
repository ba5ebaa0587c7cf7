"""A support desk for several shops. Each command is a process of its own; the store is all that they share."""

import argparse
import json
import sys
from pathlib import Path

from agentkit import AgentBuilder, AgentError, RespondToApproval, ToolContext, ToolError, tool

ORDERS = {("acme", "ada", 7): 40, ("globex", "ada", 7): 95}  # Dollars, by tenant, user and order.


@tool(approval="ask")
def refund(order: int, ctx: ToolContext[None]) -> str:
    """Refund one of the customer's orders."""
    # The tenant and the user come from the run, so the model cannot name another's order.
    if (amount := ORDERS.get((ctx.tenant, ctx.user, order))) is None:
        raise ToolError("This customer has no such order.")
    return f"Refunded ${amount}."  # Give a payment service ctx.idempotency_key with this.


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("tenant")
    parser.add_argument("user")
    parser.add_argument("conversation")
    parser.add_argument("action", choices=["say", "pending", "approve", "deny"])
    parser.add_argument("text", nargs="?", help="the message, or the id of the call")
    args = parser.parse_args()
    if args.text is None and args.action != "pending":
        parser.error("say needs a message; approve and deny need the id of a call")
    owner = {"tenant": args.tenant, "user": args.user}

    with AgentBuilder.from_file(Path(__file__).with_name("agent.yaml")).build_sync() as agent:
        try:
            if args.action == "say":
                print(agent.run(args.text, conversation=args.conversation, **owner).output)
            elif args.action != "pending":
                decision = RespondToApproval(args.text, args.action == "approve", issued_by="supervisor")
                print(
                    agent.resume(
                        conversation=args.conversation, decisions={args.text: decision}, **owner
                    ).output
                )
        except AgentError as error:
            if error.kind != "approval_required":
                raise
        for call in agent.conversations.pending(args.conversation, **owner):
            print("Awaits approval:", call.id, call.name, json.dumps(call.arguments))


if __name__ == "__main__":
    try:
        main()
    except AgentError as error:
        sys.exit(str(error))
