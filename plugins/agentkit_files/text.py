"""A file's text, whatever its encoding and size, in bounded memory."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator

from agentkit import ToolError

PATIENCE = 10
"""The seconds that one call spends scanning. A thread cannot be cancelled, so it has to stop by itself."""

_PIECE = 2**16
_LEGACY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_WIDE = (
    (rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff", "utf-32"),
    (rb"\xff\xfe|\xfe\xff", "utf-16"),
    (rb"(?:[\t\n\r -\xff]\x00){4}", "utf-16-le"),
    (rb"(?:\x00[\t\n\r -\xff]){4}", "utf-16-be"),
)


def pieces(stream: io.BufferedReader) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. A very long line comes as several pieces with one number."""
    encoding = _encoding(head := stream.read(8192))
    if encoding is None:
        size = os.fstat(stream.fileno()).st_size
        raise ToolError(f"That is a binary file of {size} bytes; only text can be read.")
    stream.seek(0)
    # A beginning in ASCII does not tell UTF-8 from Windows-1252, so each later byte is read as what it fits.
    undecided = encoding == "utf-8-sig" and head.isascii()
    with io.TextIOWrapper(stream, encoding, errors="surrogateescape" if undecided else "replace") as text:
        number = 1
        while piece := text.readline(_PIECE):
            yield number, piece.translate(_LEGACY) if undecided and not piece.isascii() else piece
            number += piece.endswith("\n")


def _encoding(head: bytes) -> str | None:
    encoding = next((name for pattern, name in _WIDE if re.match(pattern, head)), "utf-8-sig")
    text = codecs.getincrementaldecoder(encoding)("replace").decode(head)
    broken = text.count("\ufffd") - head.count("\ufffd".encode())
    controls = len(re.findall("[\x01-\x08\x0e-\x1a\x1c-\x1f]", text))
    if "\0" in text or head.startswith(b"%PDF-") or controls > len(text) / 20 or broken > len(text) / 3:
        return None
    # Mostly bytes that are not UTF-8, in what is otherwise text: an older Windows program wrote it.
    is_legacy = encoding == "utf-8-sig" and 2 * broken > len(re.findall("[^\0-\x7f]", text))
    return "cp1252" if is_legacy else encoding
