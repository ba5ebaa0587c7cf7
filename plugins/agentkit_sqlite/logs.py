"""This module keeps logs as rows. All of it blocks.

When SQLite rebalances a table it leaves copies of the rows that it moved, which `secure_delete` does not reach.
So an entry's bytes lie in a slot: a row that is never deleted or resized, only zeroed and used again.
"""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Sequence

from agentkit import LogPage
from agentkit_sqlite.database import Database
from agentkit_sqlite.failures import Busy, Damaged, is_busy

Append = tuple[str, Sequence[bytes], int]


def append(db: Database, key: str, entries: Sequence[bytes], expected: int) -> bool:
    """False for a conflict."""
    return db.transact(_add, key, entries, expected, write=True)


def append_together(db: Database, appends: Sequence[Append]) -> list[bool]:
    return db.transact(lambda db: [_add(db, *each) for each in appends], write=True)


def read(db: Database, key: str, start: int, limit: int) -> LogPage:
    return db.transact(_page, key, start, limit, write=False)


def truncate(db: Database, key: str, before: int) -> bool:
    """False while a reader keeps what was cut in the WAL. That may also be what an earlier call cut."""
    db.transact(_cut, key, before, write=True)
    try:
        db.empty_wal()
    except (sqlite3.Error, Busy) as exc:
        if not is_busy(exc):
            raise
        return False
    return True


def keys(db: Database, prefix: str, after: str, limit: int) -> list[str]:
    # One lower bound, so that each page seeks in the index instead of scanning from the prefix.
    lowest = f"key {'>' if after >= prefix else '>='} ?"
    query = f"SELECT key FROM logs WHERE {lowest} AND key < ? ORDER BY key LIMIT ?"
    values = (max(after, prefix), prefix + "\U0010ffff", max(0, min(limit, 2**62)))
    return [key for (key,) in db.transact(Database.execute, query, *values, write=False)]


def _page(db: Database, key: str, start: int, limit: int) -> LogPage:
    log, head, tail = _find(db, key)
    first = min(max(start, head), tail)
    count = max(0, min(limit, tail - first))
    return LogPage(_entries(db, log, first, count) if count else [], first, tail)


def _cut(db: Database, key: str, before: int) -> None:
    log, head, tail = _find(db, key)
    if (cut := min(before, tail)) > head:
        cut_off = "FROM entries WHERE log = ? AND position < ?"
        slots = f"id IN (SELECT slot {cut_off})"
        db.execute(f"UPDATE slots SET data = zeroblob(length(data)) WHERE {slots}", log, cut)
        db.execute(f"INSERT INTO free_slots SELECT length(data), id FROM slots WHERE {slots}", log, cut)
        db.execute(f"DELETE {cut_off}", log, cut)
        db.execute("UPDATE logs SET head = ? WHERE key = ?", cut, key)


def _find(db: Database, key: str) -> tuple[int, int, int]:
    """The log's id, first position and end. One that was never written has the id 0."""
    rows = db.execute("SELECT id, head, tail FROM logs WHERE key = ?", key)
    log, head, tail = rows[0] if rows else (0, 0, 0)
    if not (type(log) is type(head) is type(tail) is int and 0 <= head <= tail):
        raise Damaged("a log's bounds are malformed")
    return log, head, tail


def _add(db: Database, key: str, entries: Sequence[bytes], expected: int) -> bool:
    log, _, tail = _find(db, key)
    if tail != expected or not entries:
        return tail == expected
    if log:
        db.execute("UPDATE logs SET tail = ? WHERE key = ?", tail + len(entries), key)
    else:
        [(log,)] = db.execute("SELECT coalesce(max(id), 0) + 1 FROM logs")
        db.execute("INSERT INTO logs VALUES (?, ?, 0, ?)", key, log, len(entries))
    for position, entry in enumerate(entries, tail):
        row = (log, position, _fill_slot(db, entry), len(entry), zlib.crc32(entry))
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", *row)
    return True


def _fill_slot(db: Database, entry: bytes) -> int:
    """Return the slot that took the entry: a free one of about its size, or else a new one."""
    query = "SELECT size, slot FROM free_slots WHERE size BETWEEN ?1 AND 2 * ?1 ORDER BY size LIMIT 1"
    for size, slot in db.execute(query, len(entry)):
        db.execute("DELETE FROM free_slots WHERE size = ? AND slot = ?", size, slot)
        db.execute("UPDATE slots SET data = ? WHERE id = ?", entry.ljust(size, b"\0"), slot)
        return int(slot)
    return db.insert("INSERT INTO slots (data) VALUES (?)", entry)


def _entries(db: Database, log: int, first: int, count: int) -> list[bytes]:
    rows = db.execute(
        "SELECT data, size, crc FROM entries JOIN slots ON id = slot"
        " WHERE log = ? AND position >= ? AND position < ? ORDER BY position",
        *(log, first, first + count),
    )
    entries = [data[:size] for data, size, _ in rows if type(data) is bytes and type(size) is int]
    if len(entries) != count or [*map(zlib.crc32, entries)] != [crc for _, _, crc in rows]:
        raise Damaged("an entry is missing, or does not match its checksum")
    return entries
