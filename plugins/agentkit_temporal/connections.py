"""What workers and clients both need: the file, a store that can be shared, and the Temporal server."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Iterator
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from agentkit import AgentBuilder, AgentError, Conversations, StateStore
from agentkit.authoring import safe_name
from agentkit.teams import TeamBuilder, builder_from_file
from agentkit_temporal.workflow import WAKE

Builder = AgentBuilder[Any] | TeamBuilder
Source = str | os.PathLike[str] | Builder

_CONNECT_SECONDS = 15
_DETAILS = {
    RPCStatusCode.UNAUTHENTICATED: "authentication_rejected",
    RPCStatusCode.PERMISSION_DENIED: "permission_denied",
    RPCStatusCode.RESOURCE_EXHAUSTED: "rate_limited",
    RPCStatusCode.INVALID_ARGUMENT: "bad_request",
    RPCStatusCode.NOT_FOUND: "not_found",
}


def builder_for(source: Source) -> Builder:
    return source.copy() if isinstance(source, AgentBuilder | TeamBuilder) else builder_from_file(source)


async def shared_store(name: str, conversations: Conversations) -> StateStore:
    store = await conversations.store()
    if not store.durable:
        raise AgentError(
            "invalid_config",
            f"store: {safe_name(name)} keeps its runs in the memory of one process, "
            "so no other worker could resume them",
            operation="build",
            phase="config",
            hint="Give the file a durable `store` that all can reach: `postgres`, or on one machine `sqlite`.",
        )
    return store


async def reach(address: str, namespace: str | None) -> Client:
    """TLS, an API key and the default namespace come from Temporal's own environment variables."""
    try:
        options = ClientConfig.load_client_connect_config(disable_file=True)
        options["target_host"] = address
        options["namespace"] = namespace or options.get("namespace") or "default"
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**options)
    except (RuntimeError, ValueError, OSError) as exc:
        raise AgentError(
            "integration",
            f"temporal: cannot connect to {safe_name(address)}",
            detail="transport_failure",
            phase="open",
            component="temporal",
            retryable=True,
            hint="Give the server as HOST:PORT, and check that it runs.",
            native=exc,
        ) from None


@contextlib.contextmanager
def classified() -> Iterator[None]:
    try:
        yield
    except RPCError as exc:
        detail = _DETAILS.get(exc.status, "service_unavailable")
        raise AgentError(
            "integration",
            f"temporal: {detail.replace('_', ' ')}",
            detail=detail,
            component="temporal",
            retryable=detail in ("rate_limited", "service_unavailable"),
            hint="Check the server's address, the namespace and the run's id.",
            native=exc,
        ) from None


def may_pass(error: AgentError) -> bool:
    """A run does not retry its store or its journal, but another attempt may find them back."""
    store_failed = error.kind in ("integration", "timeout") and error.phase == "history"
    return error.retryable or error.kind == "audit" or (store_failed and error.detail != "corrupt_state")


async def is_open(handle: WorkflowHandle[Any, Any]) -> bool:
    """A workflow that Temporal no longer knows has ended."""
    with _unless_gone():
        return (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    return False


async def wake(handle: WorkflowHandle[Any, Any]) -> bool:
    """Have a worker look at the run's docket again. False if the workflow has ended."""
    with _unless_gone():
        await handle.signal(WAKE)
        return True
    return False


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        with classified():
            yield
    except AgentError as error:
        if error.detail != "not_found":
            raise
