"""The tables of the store and the SQL on them. `docs/store.md` describes the format.

No cursor may be left half read in a variable. After Ctrl-C the traceback would keep it, and SQLite
holds a closed connection's locks until its last statement is gone.
"""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Literal

Table = Literal["code", "records"]
Entry = tuple[bytes, bytes, bytes]  # Kind, key and value.

_COLUMNS = """(
    kind BLOB NOT NULL, key BLOB NOT NULL, used INTEGER NOT NULL, size INTEGER NOT NULL,
    checksum BLOB NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, key)
)"""
# Item N holds the statements that turn version N into version N + 1. Append; never edit.
MIGRATIONS: list[list[str]] = [
    [
        f"CREATE TABLE code {_COLUMNS}",
        f"CREATE TABLE records {_COLUMNS}",
        "CREATE INDEX code_by_use ON code (used, size)",
        "CREATE INDEX records_by_use ON records (used, size)",
    ],
]
_SALVAGE_SECONDS = 1.0


class NewerFormat(Exception):
    """A later hotloop wrote the file."""


def begin(db: sqlite3.Connection, write: bool) -> None:
    """Begin a transaction on tables of the current format, creating or migrating them."""
    db.execute("PRAGMA synchronous = OFF")
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    version = _pragma(db, "user_version")
    if version > len(MIGRATIONS):
        raise NewerFormat(f"a newer hotloop wrote it (format {version}), so it is left alone")
    if version < len(MIGRATIONS):
        for statements in MIGRATIONS[max(version, 0) :]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def read(db: sqlite3.Connection, table: Table, kind: bytes, low: bytes, high: bytes) -> list[Entry]:
    """Return the intact entries whose keys lie between `low` and `high`."""
    rows = db.execute(
        f"SELECT key, value, checksum FROM {table} WHERE kind = ? AND key BETWEEN ? AND ?",
        (kind, low, high),
    ).fetchall()
    return [(kind, key, value) for key, value, mark in rows if _is_intact((kind, key, value), mark)]


def write(db: sqlite3.Connection, table: Table, entry: Entry, replace: bool = True) -> None:
    kind, key, value = entry
    db.execute(
        f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO {table} VALUES (?, ?, ?, ?, ?, ?)",
        (kind, key, time.time_ns(), size_of(entry), _checksum(entry), value),
    )


def touch(db: sqlite3.Connection, table: Table, entries: list[Entry]) -> None:
    db.executemany(
        f"UPDATE {table} SET used = ? WHERE kind = ? AND key = ?",
        [(time.time_ns(), kind, key) for kind, key, _ in entries],
    )


def size_of(entry: Entry) -> int:
    return sum(map(len, entry))


def totals(db: sqlite3.Connection, table: Table) -> tuple[int, int]:
    """Return the number of entries and their bytes."""
    count, size = db.execute(f"SELECT count(*), total(size) FROM {table}").fetchone()
    return count, int(size)


def evict(db: sqlite3.Connection, max_bytes: int) -> None:
    """Delete the least recently used entries, code before records, until the rest fit."""
    pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
    if pages * _pragma(db, "page_size") <= max_bytes:
        return
    excess = totals(db, "code")[1] + totals(db, "records")[1] - max_bytes
    for table in ("code", "records"):
        doomed = []
        query = f"SELECT rowid, CAST(size AS INTEGER) FROM {table} ORDER BY used"
        with closing(db.execute(query)) as oldest:
            while excess > 0 and (row := oldest.fetchone()):
                doomed.append(row[:1])
                excess -= row[1] or 0
        db.executemany(f"DELETE FROM {table} WHERE rowid = ?", doomed)


def salvage(damaged: sqlite3.Connection, fresh: sqlite3.Connection, tables: list[Table]) -> None:
    """Copy the entries that can still be read and match their checksums, for up to a second."""
    deadline = time.monotonic() + _SALVAGE_SECONDS
    with suppress(sqlite3.DatabaseError):
        damaged.execute("PRAGMA writable_schema = ON")  # Makes SQLite accept a truncated file.
    for table in tables:
        for entry in _readable(damaged, table, deadline):
            write(fresh, table, entry, replace=False)


def _readable(damaged: sqlite3.Connection, table: Table, deadline: float) -> Iterator[Entry]:
    """Walk the rows one by one, and skip ever further ahead while they cannot be read."""
    query = f"SELECT rowid, kind, key, value, checksum FROM {table} WHERE rowid > ? LIMIT 1"
    after, skip = 0, 1
    while after < 2**62 and time.monotonic() < deadline:
        try:
            row = damaged.execute(query, (after,)).fetchone()
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            after, skip = after + skip, skip + 1 + skip // 8
            continue
        if row is None:
            return
        after, skip = max(row[0], after + 1), 1
        if _is_intact(row[1:4], row[4]):
            yield row[1:4]


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


def _checksum(entry: Entry) -> bytes:
    digest = hashlib.sha256()
    for part in entry:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.digest()


def _is_intact(entry: Entry, checksum: object) -> bool:
    return all(isinstance(part, bytes) for part in entry) and _checksum(entry) == checksum
