"""Testing agents with no network, and plugins against their contracts."""

import importlib
from typing import TYPE_CHECKING, Any

from agentkit.testing.models import ScriptedModel
from agentkit.testing.runtimes import ScriptedRuntime

if TYPE_CHECKING:
    from agentkit.testing.cassettes import Cassette
    from agentkit.testing.guards import forbid_real_models, swap_model
    from agentkit.testing.suites.memories import MemorySuite
    from agentkit.testing.suites.middleware import MiddlewareSuite
    from agentkit.testing.suites.providers import ProviderSuite
    from agentkit.testing.suites.runtimes import RuntimeSuite
    from agentkit.testing.suites.stores import StoreSuite
    from agentkit.testing.suites.toolsets import ToolsetSuite

__all__ = [
    "Cassette",
    "MemorySuite",
    "MiddlewareSuite",
    "ProviderSuite",
    "RuntimeSuite",
    "ScriptedModel",
    "ScriptedRuntime",
    "StoreSuite",
    "ToolsetSuite",
    "forbid_real_models",
    "swap_model",
]

# Each is imported when it is first named, since the suites need pytest.
_MODULES = {
    "Cassette": "cassettes",
    "MemorySuite": "suites.memories",
    "MiddlewareSuite": "suites.middleware",
    "ProviderSuite": "suites.providers",
    "RuntimeSuite": "suites.runtimes",
    "StoreSuite": "suites.stores",
    "ToolsetSuite": "suites.toolsets",
    "forbid_real_models": "guards",
    "swap_model": "guards",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
