"""The `host` that an open hook receives."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from agentkit.contracts.models import Embedder
from agentkit.contracts.redaction import add_secret
from agentkit.hosting.components import Component
from agentkit.hosting.ownership import Owner
from agentkit.hosting.progress import ProgressLine


def user_folder(kind: str) -> Path:
    """The user's `cache` or `data` folder for agentkit: `AGENTKIT_CACHE` or `AGENTKIT_DATA`, if set."""
    if chosen := os.environ.get(f"AGENTKIT_{kind.upper()}"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    find = platformdirs.user_cache_path if kind == "cache" else platformdirs.user_data_path
    return find("agentkit", appauthor=False)


@dataclass(frozen=True, eq=False, repr=False)
class ComponentHost:
    """Implements `agentkit.Host` for one component."""

    name: str
    folder: Path
    _plugin: str
    _component: Component
    _owner: Owner
    _find_embedder: Callable[[str], Awaitable[Embedder]]
    _line: ProgressLine = field(default_factory=ProgressLine)

    @property
    def cache_folder(self) -> Path:
        folder = user_folder("cache") / quote(self._plugin, safe="").replace(".", "%2E")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def close_timeout(self) -> float:
        return self._owner.time_left

    def progress(self, done: float, total: float | None = None, label: str = "") -> None:
        self._component.heard()
        self._line.show(done, total, label or self.name)

    def add_secret(self, value: str) -> None:
        add_secret(value)

    def explain_timeout(self, text: str | Callable[[], str]) -> None:
        self._component.explanation = text

    async def embedder(self, name: str) -> Embedder:
        # The provider has its own `open_timeout`, which its download restarts.
        self._component.excuses += 1
        try:
            return await self._find_embedder(name)
        finally:
            self._component.excuses -= 1
            self._component.heard()
