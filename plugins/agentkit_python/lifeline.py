"""A lifeline has Linux kill a busy worker when this process dies.

An idle worker ends when its input closes, but a busy one does not read it, and Monty has no option for that case.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def lifeline(pid: int | None) -> Iterator[None]:
    """Kill `pid` if this process dies within the block.

    When one end of a pipe closes, the kernel signals the owner of the other. This process holds both ends, and
    they may close in either order, so the worker owns both.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and pid:
            import fcntl

            ends = os.pipe()
            for end in ends:
                stack.callback(os.close, end)
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, pid)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
                stack.callback(fcntl.fcntl, end, fcntl.F_SETFL, 0)  # Both are disarmed before either closes.
        yield
