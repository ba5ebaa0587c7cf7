"""The provider `anthropic`: the Messages API, as Anthropic and llama.cpp speak it."""

from agentkit_anthropic.provider import agentkit_open_provider

__all__ = ["agentkit_open_provider"]
