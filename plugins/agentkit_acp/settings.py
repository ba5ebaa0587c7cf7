"""Which agent to start, and how long to wait for it."""

from __future__ import annotations

from pydantic import Field

from agentkit.authoring import ProgramSettings, Seconds


class Settings(ProgramSettings):
    """A program that speaks the Agent Client Protocol on its standard input and output."""

    connect_timeout: Seconds = Field(default=50, description="Time for it to start, and to open a session.")
