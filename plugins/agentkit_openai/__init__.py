"""The provider `openai`: Responses and Chat Completions, as OpenAI and most other servers speak them."""

from agentkit_openai.provider import agentkit_open_provider, open_chat_model

__all__ = ["agentkit_open_provider", "open_chat_model"]
