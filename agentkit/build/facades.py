"""What blocking objects are made of, and the blocking forms of `agent.conversations` and `agent.memory()`."""

from __future__ import annotations

import atexit
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar

from agentkit.build.portal import Portal
from agentkit.contracts.errors import AgentError
from agentkit.conversations.archive import Conversations
from agentkit.conversations.memory import Memory
from agentkit.hosting.ownership import add_notes

P = ParamSpec("P")
R = TypeVar("R")


class Built(Protocol):
    async def __aenter__(self) -> object: ...
    async def aclose(self) -> None: ...


B = TypeVar("B", bound=Built, covariant=True)


class Facade:
    def __init__(self, portal: Portal, target: object) -> None:
        self._portal, self._target = portal, target


class Lifecycle(Facade, Generic[B]):
    """Builds an agent or a team on a thread of its own, and closes both, at the latest as the process exits."""

    def __init__(self, building: Awaitable[B]) -> None:
        self._portal = Portal()
        self._close_error: AgentError | None = None
        try:
            self._target: B = self._portal.call(lambda: building, undo=lambda built: built.aclose())
        except BaseException:
            self._portal.close()
            raise
        atexit.register(self._close_at_exit)

    def close(self) -> None:
        """Close it, and end its thread. Calling it again repeats the first outcome."""
        if self._portal.inherited:
            return
        self._portal.check_usable()
        try:
            self._portal.call(self._target.aclose)
        except AgentError as exc:
            if exc.operation == "close":
                self._close_error = exc
        except KeyboardInterrupt:
            self._portal.close()
            raise
        atexit.unregister(self._close_at_exit)
        self._portal.close()
        if self._close_error:
            raise self._close_error

    def __repr__(self) -> str:
        return f"Sync{self._target!r}"

    def __enter__(self) -> Self:
        self._portal.call(self._target.__aenter__)
        return self

    def __exit__(self, kind: object, exc: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except AgentError as error:
            if exc is None:
                raise
            add_notes(exc, error.supplementary)

    def _close_at_exit(self) -> None:
        with contextlib.suppress(AgentError):
            self.close()


def blocking(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Facade, P], R]:
    @functools.wraps(method)
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._portal.call(lambda: method(self._target, *args, **kwargs))

    return call


class SyncConversations(Facade):
    list = blocking(Conversations.list)
    read = blocking(Conversations.read)
    pending = blocking(Conversations.pending)
    runs = blocking(Conversations.runs)
    delete = blocking(Conversations.delete)


class SyncMemory(Facade):
    write = blocking(Memory.write)
    update = blocking(Memory.update)
    delete = blocking(Memory.delete)
    get = blocking(Memory.get)
    list = blocking(Memory.list)
    search = blocking(Memory.search)
