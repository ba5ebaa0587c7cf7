"""Reads a folder of invoices into JSON lines, under one cost cap for the whole batch."""

import argparse
import asyncio
import json
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from agentkit import AgentBuilder, AgentError

# These spoil one file. Any other failure, such as a rejected key, would spoil them all, and stops the batch.
FILE_FAULTS = {"invalid_output", "context_overflow", "content_filtered", "request_bytes", "output_truncated"}


class Invoice(BaseModel):
    vendor: str
    issued: date
    total: Decimal


async def extract(folder: Path, results: Path, cap: float, model: str, workers: int) -> int:
    """Appends a line to `results` for each file that has none, and returns how many are left."""
    lines = results.read_text("utf-8").splitlines() if results.exists() else []
    done = {json.loads(line)["file"] for line in lines}
    left = {path for path in folder.iterdir() if path.suffix.lower() == ".txt" and path.name not in done}
    queue, spent, stopped = iter(sorted(left)), 0.0, False

    async def work() -> None:
        nonlocal spent, stopped
        for path in queue:
            if stopped or spent >= cap:
                return
            try:
                result = await agent.run(path.read_text("utf-8-sig"), limits={"cost": cap - spent})
            except (OSError, UnicodeError) as error:
                print(f"{path.name!r}: {type(error).__name__}", file=sys.stderr)
            except AgentError as error:
                spent += (error.usage and error.usage.cost) or 0  # Failed runs are billed too.
                stopped |= error.detail not in FILE_FAULTS and error.kind != "invalid_input"
                print(f"{path.name!r}: {error}", file=sys.stderr)
            else:
                if result.usage.cost is None:
                    stopped = True
                    print("The service reports no usage, so the cap cannot be kept.", file=sys.stderr)
                spent += result.usage.cost or 0
                print(
                    json.dumps({"file": path.name, **result.output.model_dump(mode="json")}),
                    file=out,
                    flush=True,
                )
                left.remove(path)

    # A cost limit on the agent makes the build fail if the model has no known price.
    builder = (
        AgentBuilder("clerk", output=Invoice).with_model(model).with_limits(cost=cap, output_tokens=4000)
    )
    async with builder.with_instructions("Extract the invoice's fields.").build() as agent:
        with results.open("a", encoding="utf-8") as out:
            async with asyncio.TaskGroup() as group:
                for _ in range(workers):
                    group.create_task(work())
    print(f"Spent ${spent:.4f} of ${cap:.4f}. Files left: {len(left)}.")
    return len(left)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cap", type=float, required=True, help="US dollars")
    parser.add_argument("--model", default="openai:gpt-5-mini")
    parser.add_argument("--workers", type=int, default=8)
    try:
        sys.exit(1 if asyncio.run(extract(**vars(parser.parse_args()))) else 0)
    except (AgentError, OSError) as error:
        sys.exit(str(error))
