"""Showing a component's progress: a bar at a terminal, and an occasional log record elsewhere."""

from __future__ import annotations

import contextlib
import logging
import sys
import time

from agentkit.contracts.redaction import safe_name

_log = logging.getLogger("agentkit.progress")
_WIDTH = 24


class ProgressLine:
    """One component's line on standard error. A step that is over within a second is never shown."""

    def __init__(self) -> None:
        self._due = 0.0
        self._shown = False

    def show(self, done: float, total: float | None, label: str) -> None:
        now, finished = time.monotonic(), bool(total) and done >= (total or 0)
        self._due = self._due or now + 1
        if now < self._due and not (finished and self._shown):
            return
        share = min(1.0, max(0.0, done / total)) if total else None
        at_terminal = False
        with contextlib.suppress(
            OSError, ValueError, AttributeError
        ):  # Standard error may be closed or None.
            if at_terminal := sys.stderr.isatty():
                bar = "" if share is None else f" [{'#' * int(share * _WIDTH):<{_WIDTH}}] {share:.0%}"
                # The cursor goes back to the start, so that whatever is printed next takes the line.
                sys.stderr.write("\x1b[K" if finished else f"\x1b[K{safe_name(label)[:46]}{bar}\r")
                sys.stderr.flush()
        if not at_terminal:
            _log.info("%s%s", safe_name(label), "" if share is None else f": {share:.0%}")
        self._due, self._shown = now + (0.1 if at_terminal else 5), not finished
