"""Runs on a fleet of workers. Temporal says who works on a run; all that the run holds is in the shared store."""

from agentkit.authoring import require

require("temporalio", extra="temporal")

from agentkit_temporal.client import Client, RemoteRun, connect  # noqa: E402
from agentkit_temporal.worker import serve  # noqa: E402

__all__ = ["Client", "RemoteRun", "connect", "serve"]
