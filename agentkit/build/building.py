"""What `build()` returns: something to await, to give to `create_task`, or to use in `async with`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

T = TypeVar("T", bound=AbstractAsyncContextManager[Any, None])


class Building(Coroutine[Any, Any, T]):
    """A plain coroutine would not do: cancelled before its first step, it would never run its cleanup."""

    def __init__(self, build: Callable[[BaseException | None], Coroutine[Any, Any, T]]) -> None:
        self._build = build
        self._steps: Coroutine[Any, Any, T] | None = None

    def _begun(self, interruption: BaseException | None = None) -> Coroutine[Any, Any, T]:
        self._steps = self._steps or self._build(interruption)
        return self._steps

    def send(self, value: Any) -> Any:
        return self._begun().send(value)

    def throw(self, error: Any, /, *rest: Any) -> Any:
        if self._steps is None:
            return self._begun(error() if isinstance(error, type) else error).send(None)
        return self._steps.throw(error, *rest)

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    def __await__(self) -> Generator[Any, None, T]:
        return self._begun().__await__()

    async def __aenter__(self) -> T:
        self._built = await self
        return self._built

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._built.__aexit__(*exc_info)
