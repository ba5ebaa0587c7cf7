"""Putting a tool call before a person, and taking their decision."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import sys

from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.messages import ToolCall

# Fillers and variation selectors count as printable, and show as nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def os_user() -> str:
    """The account that runs this process, whatever its environment claims."""
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"


def is_visible(character: str) -> bool:
    return character.isprintable() and not _BLANK.match(character)


def whole_call(call: ToolCall) -> str:
    """All that would be approved: nothing is masked or cut, and what cannot be seen is a JSON escape."""
    name = json.dumps(call.name, ensure_ascii=False)[1:-1]
    text = f"{name} {json.dumps(call.arguments, indent=2, ensure_ascii=False)}"
    return "".join(each if each == "\n" or is_visible(each) else json.dumps(each)[1:-1] for each in text)


def ask(call: ToolCall) -> RespondToApproval:
    """Only "y" or "yes" approves."""
    _drop_what_was_typed()
    _say(f"Approval needed: {whole_call(call)}\nAllow it? [y/N] ")
    answer = sys.stdin.buffer.readline()
    if not answer.endswith(b"\n"):
        _say("\n")
    return RespondToApproval(call.id, answer.strip().lower() in (b"y", b"yes"), issued_by=os_user())


def _drop_what_was_typed() -> None:
    """What was typed before a call was shown is no decision on it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with contextlib.suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _say(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
    if not sys.stderr.isatty():  # Whoever answers must see the question.
        device = "CONOUT$" if sys.platform == "win32" else os.ttyname(sys.stdin.fileno())
        with open(device, "w", errors="backslashreplace") as screen:
            screen.write(text)
