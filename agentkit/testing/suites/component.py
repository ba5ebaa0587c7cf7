"""What the suites of all contracts share."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar

import pytest
import pytest_asyncio

from agentkit.build.builder import AgentBuilder
from agentkit.contracts.errors import AgentError
from agentkit.testing.opening import open_component

Opener = Callable[[], AbstractAsyncContextManager[Any]]

# ASCII that means something to SQL, LIKE, GLOB, a regular expression, a format string or a path.
HOSTILE_ASCII = (
    *"%_'\"\\*?.`$;",
    *("''", "[a-z]", "{0}", "%s", "../..", "' OR '1'='1", '" OR ""="', "'; DROP TABLE x; --", "a b", "\x7f"),
)


class ComponentSuite:
    """Subclass a suite as `Test...`, and give it the fixture `config`."""

    kind: ClassVar[str]
    pytestmark: ClassVar[list[Any]] = [pytest.mark.asyncio(loop_scope="function")]

    @pytest.fixture
    def config(self) -> Mapping[str, Any]:
        """The words for `with_store` and its kin, naming a place that is empty in each test."""
        pytest.fail('define a fixture `config` that returns words such as {"use": "my_plugin"}')

    @pytest.fixture
    def builder(self) -> AgentBuilder[Any]:
        """Override it to add what the component needs: `with_plugin`, or a provider of embedders."""
        return AgentBuilder("suite")

    @pytest.fixture
    def opener(self, config: Mapping[str, Any], builder: AgentBuilder[Any]) -> Opener:
        """`async with opener() as component` opens one more on the same config."""
        return functools.partial(open_component, self.kind, config, builder)

    @pytest_asyncio.fixture(loop_scope="function")
    async def component(self, opener: Opener) -> AsyncIterator[Any]:
        async with opener() as component:
            yield component

    async def test_closing_leaves_no_task_behind(self, opener: Opener) -> None:
        before = asyncio.all_tasks()
        async with opener():
            pass
        assert asyncio.all_tasks() <= before


def skip_unless_durable(component: object) -> None:
    if not getattr(component, "durable", True):
        pytest.skip("it says durable = False")


@contextlib.contextmanager
def refused(kind: str) -> Iterator[None]:
    with pytest.raises(AgentError) as caught:
        yield
    assert caught.value.kind == kind


async def only_winner(calls: Iterable[Awaitable[None]]) -> int:
    """Race the calls, and return the index of the one that did not meet a conflict."""
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    for outcome in filter(None, outcomes):
        if not (isinstance(outcome, AgentError) and outcome.kind == "conflict"):
            raise outcome
    assert outcomes.count(None) == 1
    return outcomes.index(None)


async def cancel_after(steps: int, call: Coroutine[Any, Any, Any]) -> None:
    """Cancel a call some turns of the loop after it began. It may have finished, but must not fail."""
    async with asyncio.TaskGroup() as group:
        task = group.create_task(call)
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
