"""This module turns a response's bytes into JSON objects, be they server-sent events, JSON lines or one body."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from agentkit.authoring.failures import classify_failure, failure
from agentkit.contracts.jsonio import load_exactly, load_json

_BOM = b"\xef\xbb\xbf"
_KEEP_ALIVES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
# Only an event that has a call's arguments as an object is worth the slower reading, which keeps every digit.
_ARGUMENTS = re.compile(rb'"(?:args|arguments|input)"\s*:\s*\{')


def _load(data: bytes) -> Any:
    return load_exactly(data.decode(errors="surrogatepass")) if _ARGUMENTS.search(data) else load_json(data)


class EventParser:
    """This parser passes each object to `on_event`, and raises the errors among them.

    The objects are the same wherever the bytes are cut.

    The lines themselves tell the format, since servers get Content-Type wrong. The caller bounds the size.
    """

    def __init__(self, on_event: Callable[[dict[str, Any]], None]) -> None:
        self.done = False
        """Whether `[DONE]` has come. Nothing after it is read."""
        self._on_event = on_event
        self._tail = bytearray()  # a line whose end has not come
        self._data = bytearray()  # an event's data, while it is not yet JSON
        self._body = bytearray()  # a JSON body of many lines
        self._name = b""
        self._after_cr = False
        self._stray = b""
        self._understood = False

    def feed(self, block: bytes) -> None:
        """Read the next bytes."""
        if self._after_cr and block.startswith(b"\n"):
            block = block[1:]
        self._after_cr = block.endswith(b"\r")
        lines = block.splitlines()
        rest = lines.pop() if lines and block[-1] not in b"\r\n" else b""
        if lines and self._tail:
            lines[0] = bytes(self._tail) + lines[0]
            self._tail.clear()
        self._tail += rest
        for line in lines:
            # Nearly every line is a whole event, or the blank line after one.
            if line[:7] == b"data: {" and not (self._data or self._body or self.done):
                try:
                    event = load_json(line[6:])
                    # Only Gemini's events have arguments as an object, so no others pay for a search.
                    if "candidates" in event and b'"args"' in line:
                        event = _load(line[6:])
                except ValueError:
                    self._line(line)
                else:
                    self._deliver(event)
            elif line or self._data or self._name:
                self._line(line)

    def end(self) -> None:
        """Read what is left once the bytes have ended."""
        if self.done:
            return
        self._line(bytes(self._tail))
        if left := bytes(self._body or self._data).strip():
            if not self._try(left):
                if self._name == b"error":
                    raise classify_failure(left)
                cut = left.count(b"{") > left.count(b"}") or not left.endswith((b"}", b"]"))
                detail = "incomplete_response" if cut else "malformed_response"
                raise failure(detail, native=left.decode(errors="replace"))
        elif self._stray and not self._understood:
            raise failure("malformed_response", native=self._stray.decode(errors="replace"))

    def _line(self, line: bytes) -> None:
        line = line.removeprefix(_BOM).strip()
        field, _, value = line.partition(b":")
        value = value.lstrip()
        if self.done:
            return
        if self._body:
            self._body += line + b"\n"
        elif not line:
            self._end_event()
        elif field == b"event":
            self._name = value
        elif field in (b"data", b"error"):
            if field == b"error":
                self._name = field
            if value == b"[DONE]":
                self._end_event()
                self.done = True
            elif self._data or not (value[:1] in b":" or value in _KEEP_ALIVES or self._try(value)):
                self._data += value + b"\n"
        elif line[:1] in b"{[":
            if not self._try(line):
                self._body += line + b"\n"
        elif field not in (b"", b"id", b"retry") and len(self._stray) < 2000:
            self._stray += line[:64_000] + b"\n"

    def _end_event(self) -> None:
        data = bytes(self._data)
        self._data.clear()
        if data and self._name not in _KEEP_ALIVES and not self._try(data):
            if self._name == b"error":
                raise classify_failure(data)
            raise failure("malformed_response", native=data.decode(errors="replace"))
        self._name = b""

    def _try(self, data: bytes) -> bool:
        try:
            value = _load(data)
        except ValueError:
            return False
        events = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(event, dict) for event in events):
            return False
        for event in events:
            self._deliver(event)
        return True

    def _deliver(self, event: dict[str, Any]) -> None:
        if (
            event.get("error")
            or "error" in (event.get("object"), event.get("type"))
            or self._name == b"error"
        ):
            raise classify_failure(event)
        self._understood = True
        self._on_event(event)
