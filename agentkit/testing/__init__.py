"""Testing agents with no network."""

from agentkit.testing.models import ScriptedModel

__all__ = ["ScriptedModel"]
