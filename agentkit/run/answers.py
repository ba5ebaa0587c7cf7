"""Holding a run's answer to its type, and asking for corrections."""

from __future__ import annotations

from typing import Any

from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json
from agentkit.contracts.messages import Message
from agentkit.run.output import Misfit, Output


class Answers:
    """A type's validators run once on each reply."""

    def __init__(self, output: Output, corrections: int) -> None:
        self._output, self._left = output, corrections
        self._accepted: dict[str, Any] = {}

    def correction(self, text: str) -> Message | None:
        """Return what to tell the model if `text` will not do. Raises once the corrections are used up."""
        try:
            self._accepted = {text: self._output.read(text)}
        except Misfit as misfit:
            if self._left <= 0:
                raise _invalid(misfit) from None
            self._left -= 1
            schema = dump_json(self._output.schema).decode()
            words = f"Your answer is not valid: {misfit}\nAnswer again, with JSON that fits this schema:\n{schema}"
            return Message("user", words, {"correction": True}, author="agentkit")
        return None

    def value(self, text: str) -> Any:
        try:
            return self._accepted[text] if text in self._accepted else self._output.read(text)
        except Misfit as misfit:
            raise _invalid(misfit) from None


def _invalid(misfit: Misfit) -> AgentError:
    return AgentError(
        "integration",
        "the answer does not fit the output type",
        detail="invalid_output",
        operation="run",
        phase="response",
        hint="Describe the fields, raise limits.output_retries, or take a stronger model.",
        native=str(misfit),
    )
