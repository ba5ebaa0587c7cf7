"""This module makes the file, knows it for ours, and waits for its locks. All of it blocks."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from agentkit import AgentError
from agentkit.authoring import safe_name
from agentkit_sqlite.failures import Busy, Damaged, is_busy

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"agkt")
_SCHEMA = (
    "CREATE TABLE logs (key TEXT PRIMARY KEY, id INTEGER NOT NULL UNIQUE,"
    " head INTEGER NOT NULL, tail INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE entries (log INTEGER, position INTEGER, slot INTEGER NOT NULL, size INTEGER NOT NULL,"
    " crc INTEGER NOT NULL, PRIMARY KEY (log, position)) WITHOUT ROWID",
    "CREATE TABLE slots (id INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE free_slots (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_PRAGMAS = (
    "synchronous = FULL",
    "secure_delete = ON",
    f"journal_size_limit = {8 * 2**20}",
    # Syncing a WAL that grows costs nearly twice as much as one that is written over, so it starts again early.
    "wal_autocheckpoint = 200",
)
# SQLite's own wait backs off until a busy writer starves it, and cannot be ended. So it is short, and repeated.
_ONE_WAIT = 0.02

# Closing any descriptor of a file drops all of the process's locks on it, so none may connect during creation.
_creating = threading.Lock()
_open: set[Database] = set()


class Database:
    """A database is the connection to one file.

    Only `closing` and `park` may be used from another thread than the one that opened it.
    """

    def __init__(self, path: Path, busy_timeout: float) -> None:
        self.label = f"the file {safe_name(path.name)}"
        self.closing = threading.Event()
        self._path, self._busy_timeout = path, busy_timeout
        self._connection: sqlite3.Connection | None = None
        self._cursor: sqlite3.Cursor | None = None
        self.in_use = threading.RLock()
        self._parked, self._process = False, os.getpid()

    def open(self) -> None:
        self._path = Path(os.path.realpath(self._path))
        with _creating:
            if any(each._is_inherited(self._path) for each in _open):
                message = f"{self.label} was open in the process that forked this one"
                raise AgentError("unsupported", message, hint="Build agents only after the fork.")
            _open.add(self)
        self._create()
        self.patiently(self._connect)

    def close(self) -> None:
        with self.in_use:
            self._disconnect()
        with _creating:
            _open.discard(self)

    def park(self) -> None:
        """Close the connection until its next use. The caller holds `in_use`."""
        self._parked |= self._connection is not None
        self._disconnect()

    def _is_inherited(self, path: Path) -> bool:
        """A server written in C may fork without telling Python beforehand."""
        return self._process != os.getpid() and self._connection is not None and self._path == path

    def _unpark(self) -> None:
        """The caller holds `in_use`."""
        if self._parked:
            self._connect()
            self._parked = False

    def _disconnect(self) -> None:
        connection, self._connection, self._cursor = self._connection, None, None
        if connection:
            connection.close()

    def execute(self, statement: str, *values: object) -> list[Any]:
        assert self._cursor
        try:
            return self._cursor.execute(statement, values).fetchall()
        except BaseException:
            # A query that stops between two rows keeps its lock on the WAL, even after a rollback.
            self._cursor.close()
            self._cursor = self._cursor.connection.cursor()
            raise

    def insert(self, statement: str, *values: object) -> int:
        """Return the new row's id."""
        assert self._cursor
        return self._cursor.execute(statement, values).lastrowid or 0

    def patiently(self, attempt: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Try again for as long as another connection is in the way. A busy attempt has changed nothing."""
        deadline = time.monotonic() + self._busy_timeout
        while True:
            try:
                with self.in_use:
                    self._unpark()
                    return attempt(*arguments)
            except (sqlite3.Error, Busy) as exc:
                if not is_busy(exc) or time.monotonic() > deadline:
                    raise
            if self.closing.wait(0.001):
                raise AgentError("closed", f"the store closed while waiting for a lock on {self.label}")

    def transact(self, work: Callable[..., T], *arguments: object, write: bool) -> T:
        """Call `work(self, *arguments)` in one transaction, patiently."""
        return self.patiently(self._transact, work, arguments, write)

    def _transact(self, work: Callable[..., T], arguments: tuple[object, ...], write: bool) -> T:
        assert self._connection
        try:
            self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            # A later release may have upgraded the file since it was opened.
            self._refuse_newer(self.execute("PRAGMA user_version")[0][0])
            result = work(self, *arguments)
            self.execute("COMMIT")  # Unlike commit(), this is prepared only once.
        except BaseException:
            self._connection.rollback()
            raise
        return result

    def empty_wal(self) -> None:
        """Until then, the file and its WAL both hold old versions of pages. It does not wait for a reader."""
        with self.in_use:
            self._unpark()
            if self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                raise Busy

    def _create(self) -> None:
        path = self._path
        if path.exists() and not path.is_file():
            message = "path: is a folder or a device, and should be a file"
            raise AgentError("invalid_config", message, hint="Name a file, such as state.db.")
        # SQLite takes both for a new database: it would delete that WAL, and overwrite that byte.
        wal, size = _size(f"{path}-wal"), _size(path)
        if size == 1 or (wal and not size):
            raise Damaged("the file is cut short")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _creating, contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _connect(self) -> None:
        # A connection that may write folds a WAL into the file as it closes, even into one that we refuse.
        if _size(f"{self._path}-wal"):
            self._reconnect("ro")
            self._is_blank()
        self._reconnect("rw")
        blank = self._is_blank()
        if self.execute("PRAGMA journal_mode = WAL") != [("wal",)]:
            message = f"{self.label} is on a file system where SQLite cannot use WAL"
            raise AgentError("unsupported", message, hint="Set `path` to a file on a local disk.")
        for pragma in _PRAGMAS:
            self.execute(f"PRAGMA {pragma}")
        if blank:
            self._transact(Database._make_tables, (), write=True)

    def _make_tables(self) -> None:
        for statement in _SCHEMA if self._is_blank() else ():
            self.execute(statement)

    def _reconnect(self, mode: str) -> None:
        self._disconnect()
        uri = f"{self._path.as_uri()}?mode={mode}"
        self._connection = sqlite3.connect(
            uri, uri=True, timeout=_ONE_WAIT, isolation_level=None, check_same_thread=False
        )
        # The default reports bad UTF-8 in an error that has no code.
        self._connection.text_factory = bytes.decode
        self._cursor = self._connection.cursor()

    def _is_blank(self) -> bool:
        """Raises unless the database is either blank or one that this release can use."""
        [(application, version, objects)] = self.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if not (application or version or objects):
            return True
        if application != APPLICATION_ID:
            raise AgentError(
                "invalid_config",
                f"{self.label} is another program's database",
                detail="foreign_database",
                hint="It was left as it is. Set `path` to a file of the store's own.",
            )
        self._refuse_newer(version)
        if version < 1:
            raise Damaged("the format version is missing")
        return False

    def _refuse_newer(self, version: int) -> None:
        if version > FORMAT:
            raise AgentError(
                "unsupported",
                f"{self.label} has format {version}, which is newer than this release's ({FORMAT})",
                detail="newer_format",
                hint="It was left as it is. Upgrade agentkit to open it.",
            )


def _before_fork() -> None:
    """No connection may cross a fork.

    SQLite would believe that the child has the parent's locks, even on a new connection. Once the parent
    closed the file, the child would write to a WAL that is deleted.
    """
    _creating.acquire()
    for database in _open:
        database.in_use.acquire()
    for database in _open:
        if database._process == os.getpid():
            database.park()


def _after_fork() -> None:
    for database in _open:
        database.in_use.release()
    _creating.release()


def _in_child() -> None:
    global _creating
    _creating = threading.Lock()
    _open.difference_update([database for database in _open if database._connection is None])
    for database in _open:
        database.in_use = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


def _size(path: Path | str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
