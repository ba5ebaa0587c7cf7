"""The provider `gemini`: Google's generateContent API."""

from agentkit_gemini.provider import agentkit_open_provider

__all__ = ["agentkit_open_provider"]
