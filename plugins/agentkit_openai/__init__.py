"""The provider `openai`: Chat Completions, as OpenAI and most other servers speak it."""

from agentkit_openai.provider import agentkit_open_provider, open_chat_model

__all__ = ["agentkit_open_provider", "open_chat_model"]
