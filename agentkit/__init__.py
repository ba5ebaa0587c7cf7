"""Build LLM agents from plugins."""

from agentkit.contracts.commands import (
    Cancel,
    Command,
    InjectMessage,
    Pause,
    RespondToApproval,
    Resume,
    UpdateBudget,
)
from agentkit.contracts.context import RunContext, ToolContext
from agentkit.contracts.errors import AgentError, ErrorKind, ToolError
from agentkit.contracts.events import AnyEvent, Event
from agentkit.contracts.hooks import Host, hookimpl
from agentkit.contracts.messages import File, Message, Reasoning, Text, ToolCall, ToolResult
from agentkit.contracts.models import Delta, Embedder, Model, ModelRequest, ModelResponse, Provider
from agentkit.contracts.settings import Limits, ModelSettings, Settings
from agentkit.contracts.stores import LogPage, MemoryItem, MemoryStore, StateStore
from agentkit.contracts.tools import Tool, Toolset
from agentkit.contracts.usage import Usage
