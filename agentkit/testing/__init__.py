"""Testing agents with no network, and plugins against their contracts."""

import importlib
from typing import TYPE_CHECKING, Any

from agentkit.testing.models import ScriptedModel
from agentkit.testing.runtimes import ScriptedRuntime

if TYPE_CHECKING:
    from agentkit.testing.suites.memories import MemorySuite
    from agentkit.testing.suites.stores import StoreSuite

__all__ = ["MemorySuite", "ScriptedModel", "ScriptedRuntime", "StoreSuite"]

# The suites need pytest, so each is imported when it is first named.
_SUITES = {"MemorySuite": "memories", "StoreSuite": "stores"}


def __getattr__(name: str) -> Any:
    if name not in _SUITES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.suites.{_SUITES[name]}"), name)
