"""The client's exceptions, as errors that are safe to log."""

import contextlib
from collections.abc import Iterator

from redis import exceptions

from agentkit import AgentError

# detail: (what happened, what to do, whether it can pass)
_WORDING = {
    "authentication_rejected": ("rejected the credentials", "Check the user and password in url.", False),
    "permission_denied": ("denied a command", "Check the user's ACL, and that url is the primary's.", False),
    "service_unavailable": ("is loading its data or is busy", "Try again later.", True),
    "remote_deadline_exceeded": ("took too long", "Check the server's load, or raise timeout.", True),
    "transport_failure": ("could not be reached", "Check that it is running, and url.", True),
    "storage_full": ("is out of memory", "Raise its maxmemory, or delete conversations.", False),
    "corrupt_state": (
        "holds a log that was evicted or changed by another program",
        "Restore a backup or choose another namespace, and set maxmemory-policy to noeviction.",
        False,
    ),
    "storage_failure": ("failed a command", "Check its log, and the database's number in url.", False),
}

# The first match wins: the client makes the first two of these kinds of ConnectionError.
_BY_CLASS = {
    exceptions.AuthenticationError: "authentication_rejected",
    exceptions.BusyLoadingError: "service_unavailable",
    exceptions.NoPermissionError: "permission_denied",
    exceptions.ReadOnlyError: "permission_denied",
    exceptions.OutOfMemoryError: "storage_full",
    exceptions.TimeoutError: "remote_deadline_exceeded",
    exceptions.ConnectionError: "transport_failure",
    OSError: "transport_failure",
}
_BY_CODE = {"DAMAGED": "corrupt_state", "WRONGTYPE": "corrupt_state", "BUSY": "service_unavailable"}


@contextlib.contextmanager
def classified() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, OSError) as exc:
        by_code = _BY_CODE.get(str(exc).partition(" ")[0], "storage_failure")
        detail = next((detail for kind, detail in _BY_CLASS.items() if isinstance(exc, kind)), by_code)
        what, hint, retryable = _WORDING[detail]
        raise AgentError(
            "integration",
            f"the Redis server {what}",
            detail=detail,
            hint=hint,
            retryable=retryable,
            native=exc,
        ) from None
