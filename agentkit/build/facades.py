"""The blocking forms of `agent.conversations` and `agent.memory()`."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from agentkit.build.portal import Portal
from agentkit.conversations.archive import Conversations
from agentkit.conversations.memory import Memory

P = ParamSpec("P")
R = TypeVar("R")


class Facade:
    def __init__(self, portal: Portal, target: object) -> None:
        self._portal, self._target = portal, target


def blocking(method: Callable[Concatenate[Any, P], Awaitable[R]]) -> Callable[Concatenate[Facade, P], R]:
    @functools.wraps(method)
    def call(self: Facade, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._portal.call(lambda: method(self._target, *args, **kwargs))

    return call


class SyncConversations(Facade):
    list = blocking(Conversations.list)
    read = blocking(Conversations.read)
    pending = blocking(Conversations.pending)
    delete = blocking(Conversations.delete)


class SyncMemory(Facade):
    write = blocking(Memory.write)
    update = blocking(Memory.update)
    delete = blocking(Memory.delete)
    get = blocking(Memory.get)
    list = blocking(Memory.list)
    search = blocking(Memory.search)
