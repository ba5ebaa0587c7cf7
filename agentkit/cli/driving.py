"""Seeing one run through: showing it, and asking for its approvals if someone is there to ask."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from agentkit.cli.approving import ask, at_terminal
from agentkit.cli.display import Display
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json
from agentkit.run.ending import RunResult


def drive(
    start: Callable[..., Any], prompt: str | None, args: argparse.Namespace, *, typed: bool, **options: Any
) -> RunResult[Any]:
    """`start(prompt, **options)` is anything's blocking `start`. A `typed` answer is printed only once whole."""
    as_json, asking = getattr(args, "json", False), at_terminal()
    display = Display(text=not (as_json or typed), debug=getattr(args, "debug", False))
    options |= {"conversation": args.conversation, "user": args.user, "tenant": args.tenant}
    try:
        with start(prompt, on_approval="wait" if asking else "suspend", **options) as live:
            for event in live:
                display.show(event)
                if asking and event.type == "approval_requested":
                    display.end_line()
                    try:
                        live.intervene(ask(event.call))
                    except AgentError as error:
                        # The run may have ended, or withdrawn the call, while the question stood.
                        if error.kind not in ("closed", "conflict"):
                            raise
            result: RunResult[Any] = live.result()
    finally:
        display.end_line()
    if not as_json:
        display.finish(result.output if isinstance(result.output, str) else dump_json(result.output).decode())
    return result
