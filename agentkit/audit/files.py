"""Files that only their owner can read, written so that they survive a power cut. All of it blocks."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from agentkit.contracts.errors import AgentError

_POSIX = os.name == "posix"
_FLAGS = os.O_WRONLY | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def write_durably(path: Path | str, data: bytes, *, new: bool) -> None:
    """Append to a file. A `new` one must not exist, and any other must."""
    descriptor = os.open(path, _FLAGS | (os.O_CREAT | os.O_EXCL if new else 0), 0o600)
    try:
        if new and _POSIX:
            os.fchmod(descriptor, 0o600)  # Whatever the umask.
        left = memoryview(data)
        while left:
            left = left[os.write(descriptor, left) :]
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    """Make a new file's name durable."""
    if _POSIX:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_folder(folder: Path, *, make: bool = False) -> None:
    """Refuse a folder in which someone else could swap a journal."""
    if make and not os.path.lexists(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = os.lstat(folder)
    if stat.S_ISLNK(found.st_mode):
        what, hint = "is a symbolic link", "Name the real directory."
    elif not stat.S_ISDIR(found.st_mode):
        what, hint = "is not a directory", "Name another."
    elif _POSIX and found.st_mode & 0o022:
        what, hint = "can be written by its group or by others", "Run chmod go-w on it, or name another."
    else:
        return
    raise AgentError("audit", f"audit.directory: {what}", detail="unsafe_directory", hint=hint)
