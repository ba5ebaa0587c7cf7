"""What a build gives its runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentkit.contracts.models import Model
from agentkit.contracts.settings import Limits, ModelSettings
from agentkit.contracts.tools import ApprovalPolicy
from agentkit.conversations.access import Access
from agentkit.conversations.logs import Logs
from agentkit.conversations.window import HistorySettings
from agentkit.hosting.components import Component
from agentkit.run.metering import ChosenModel
from agentkit.run.options import Instructions
from agentkit.run.output import Output
from agentkit.tools.catalog import Catalog

if TYPE_CHECKING:
    from agentkit.audit.auditor import Auditor
    from agentkit.conversations.recall import Recall


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class AgentParts:
    """Shared by all of an agent's runs, and changed by none."""

    name: str
    instructions: Instructions | None
    models: Sequence[ChosenModel]
    """The chosen model, then its fallbacks. Empty if a runtime brings its own."""
    output: Output | None
    middleware: Sequence[Component]
    find_model: Callable[[str | Model], Awaitable[ChosenModel]]
    settings: ModelSettings
    limits: Limits
    catalog: Catalog
    auditor: Auditor | None
    logs: Logs
    history: HistorySettings
    memories: Access
    recall: Recall | None
    approval: ApprovalPolicy | None
    runtime: Component

    @property
    def resumable(self) -> bool:
        return bool(getattr(self.runtime.value, "resumable", False))
