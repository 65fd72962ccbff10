"""The SQLite store of a label join, which can roll back to an earlier checkpoint.

Entries are appended in numbered chunks, and an id's entry is in the last chunk that has the id. So
a checkpoint is a chunk number, and the store matches any retained snapshot after deleting the
chunks that came later. A row for each entry would take three times as long.
"""

import contextlib
import math
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel.errors import CorruptStateError, StreamselError
from streamsel.formats.byte_arrays import ByteArray, find_indices
from streamsel.runtime.join_chunks import (
    Chunk,
    decode_chunks,
    encode_chunks,
    encode_entry,
    find_entry,
    hash_id,
    hash_ids,
    slice_rows,
)
from streamsel.runtime.join_entries import PENDING_CHANGE, TIMESTAMP, JoinEntries, JoinEntry
from streamsel.runtime.join_schema import ROW_QUERY, SCHEMA, convert_rows
from streamsel.threads import get_thread_count

_CHUNK_COLUMNS = "number, sizes, numbers, ids, contents, labels"
_JSON_LIST = "(SELECT value FROM json_each(?))"
_NO_CHANGES = np.empty(0, PENDING_CHANGE)
_MAX_CHECKPOINTS = 100_000
# A statement takes each hash and the index of its chunk as one integer, with these low bits.
_INDEX_BITS = 16
_DELETED_CHUNK_COUNT = 1000
# Fewer entries are inserted in less time than it takes to pass them to another thread.
_MIN_BACKGROUND_ENTRIES = 500


class JoinStoreError(StreamselError):
    """Not an ``OSError``, which a service retries: SQLite may have dropped the open transaction."""


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise JoinStoreError(f"cannot write the join store ({error})") from None


class JoinStore:
    """With no ``path``, it uses a temporary file that is deleted on `close`.

    `delete_before` may retain the entries of up to ``period_seconds`` before its argument.
    """

    @_translate_errors()
    def __init__(self, path: str | os.PathLike[str] | None, period_seconds: float) -> None:
        if path is not None:
            Path(path).touch(0o600)  # SQLite gives its journal files the same permissions.
        self._database = sqlite3.connect(path or "", check_same_thread=False)
        self._executor = ThreadPoolExecutor(1, "streamsel-join")
        self._insertion: Future[Any] | None = None
        self._period_seconds = period_seconds
        try:
            self._connection.executescript(SCHEMA)
            self._seed: int = self._query_value("SELECT seed FROM hash_seed")
            self._migrate_rows()
            self._last_chunk: int = self._query_value("SELECT max(sequence) FROM checkpoints") or 0
        except sqlite3.OperationalError:  # A full disk or a lock, which says nothing of the file.
            self.close()
            raise
        except sqlite3.DatabaseError as error:
            self.close()
            raise CorruptStateError(f"{path} is not a join store ({error})") from None

    @property
    def _connection(self) -> sqlite3.Connection:
        self._wait_for_insertion()
        return self._database

    @_translate_errors()
    def get_entries(self, ids: ByteArray, horizon: float) -> tuple[JoinEntries, Ints] | None:
        """Return any entries of the distinct ``ids`` from ``horizon`` on, and their indices."""
        hashes = hash_ids(ids, self._seed)
        order = hashes.argsort()  # Then consecutive lookups share pages of the index.
        requested, last_chunks = _to_json(hashes[order]), np.empty(len(ids), np.int64)
        query = (
            "SELECT json_group_array(coalesce("
            "(SELECT max(chunk) FROM id_hashes WHERE hash = value), 0)) FROM json_each(?)"
        )
        last_chunks[order] = msgspec.json.decode(self._query_value(query, requested))
        if not len(indices := last_chunks.nonzero()[0]):
            return None
        entries, rows, chunks = self._find_rows(ids, _to_json(last_chunks[indices]))
        if (chunks[indices] != last_chunks[indices]).any():  # Another id has the same hash.
            query = (
                "SELECT json_group_array(chunk) FROM json_each(?) JOIN id_hashes ON hash = value"
            )
            entries, rows, chunks = self._find_rows(ids, self._query_value(query, requested))
        indices = ((chunks > 0) & (entries.numbers[rows, TIMESTAMP] >= horizon)).nonzero()[0]
        return entries.select_rows(rows[indices]), indices

    @_translate_errors()
    def put_pending_changes(self, changes: Array) -> None:
        """Add the `PENDING_CHANGE` items of the entries that `put_entries` gets next."""
        changes = changes.take(changes["timestamp"].argsort(kind="stable"))
        seconds, starts = np.unique(np.floor(changes["timestamp"]), return_index=True)
        blobs = slice_rows(changes, np.append(starts, len(changes)))
        self._insert_pending_changes(zip(seconds.tolist(), blobs, strict=True))

    @_translate_errors()
    def put_entries(self, entries: JoinEntries) -> None:
        """Add entries whose ids are distinct. Many are inserted on another thread."""
        self._wait_for_insertion()
        if entries.row_count >= _MIN_BACKGROUND_ENTRIES and get_thread_count() > 1:
            self._insertion = self._executor.submit(self._insert_entries, entries)
        else:
            self._insert_entries(entries)

    @_translate_errors()
    def get_entry(self, id: bytes, horizon: float) -> JoinEntry | None:
        """Like `get_entries`, but several times faster for one id."""
        query = (
            f"SELECT {_CHUNK_COLUMNS} FROM id_hashes JOIN chunks ON number = chunk "
            "WHERE hash = ? ORDER BY chunk DESC"
        )
        for chunk in self._connection.execute(query, [hash_id(id, self._seed)]):
            if entry := find_entry(chunk, id):
                return entry if entry.timestamp >= horizon else None
        return None

    @_translate_errors()
    def put_entry(self, entry: JoinEntry, pending_changes: Array) -> None:
        self._insert_pending_changes((each[0] // 1, each.tobytes()) for each in pending_changes)
        number = self._insert_chunks([encode_entry(entry)])
        hashed = hash_id(entry.id, self._seed)
        self._connection.execute("INSERT INTO id_hashes VALUES (?, ?)", [hashed, number])

    @_translate_errors()
    def get_pending_changes(self, start: float, stop: float) -> Array:
        """Return the `PENDING_CHANGE` items in a range of timestamps."""
        query = "SELECT changes FROM pending_changes WHERE second > ? - 1 AND second < ?"
        rows = self._connection.execute(query, [start, stop])
        if not (data := b"".join([blob for (blob,) in rows])):
            return _NO_CHANGES
        changes = np.frombuffer(data, PENDING_CHANGE)
        return changes[(start <= changes["timestamp"]) & (changes["timestamp"] < stop)]

    @_translate_errors()
    def commit(self, horizon: float, state: bytes) -> str:
        """Commit durably, with the caller's ``state``. Returns the token that `roll_back` takes."""
        token = secrets.token_hex(8)
        with self._connection as connection:
            number = connection.execute(
                "INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?)",
                [token, self._last_chunk, horizon, state],
            ).lastrowid
            connection.execute(
                "DELETE FROM checkpoints WHERE number <= ? - ?", [number, _MAX_CHECKPOINTS]
            )
        return token

    @_translate_errors()
    def roll_back(self, token: str | None) -> bytes | None:
        """Return to a checkpoint, by default the last, and return its state if it is retained."""
        row = self._connection.execute(
            "SELECT number, sequence, state FROM checkpoints WHERE token = coalesce(?, token) "
            "ORDER BY number DESC LIMIT 1",
            [token],
        ).fetchone()
        if row is None:
            return None
        number, last_chunk, state = row
        if last_chunk < self._last_chunk:
            self._delete_chunks("number > ?", last_chunk)
            self._connection.execute("DELETE FROM pending_changes WHERE chunk > ?", [last_chunk])
        self._connection.execute("DELETE FROM checkpoints WHERE number > ?", [number])
        self._last_chunk = last_chunk
        return bytes(state)

    @_translate_errors()
    def delete_before(self, timestamp: float) -> None:
        """Delete older entries, and the checkpoints that need them."""
        self._delete_chunks("timestamp < ?", timestamp)
        self._connection.execute("DELETE FROM pending_changes WHERE second < ? - 1", [timestamp])
        self._connection.execute("DELETE FROM checkpoints WHERE horizon < ?", [timestamp])

    @_translate_errors()
    def clear(self) -> None:
        for table in ("chunks", "id_hashes", "pending_changes", "checkpoints"):
            self._connection.execute(f"DELETE FROM {table}")

    def close(self) -> None:
        """Close the file, and discard what is not committed."""
        self._executor.shutdown()
        self._database.close()

    def _wait_for_insertion(self) -> None:
        """After the other thread's insertion has failed, every call raises its error."""
        if self._insertion:
            self._insertion.result()

    def _query_value(self, query: str, *parameters: object) -> Any:
        return self._connection.execute(query, parameters).fetchone()[0]

    def _find_rows(self, ids: ByteArray, chunk_numbers: str) -> tuple[JoinEntries, Ints, Ints]:
        """Return some chunks' entries and, by id, the row and the chunk of its last one, or 0."""
        query = f"SELECT {_CHUNK_COLUMNS} FROM chunks WHERE number IN {_JSON_LIST} ORDER BY number"
        entries, numbers = decode_chunks(
            self._connection.execute(query, [chunk_numbers]).fetchall()
        )
        indices, rows = find_indices(entries.ids, ids), np.full(len(ids) + 1, -1)
        np.maximum.at(rows, indices, np.arange(len(indices)))
        return entries, rows[:-1], np.append(numbers, 0)[rows[:-1]]

    def _insert_pending_changes(self, rows: Iterable[tuple[float, bytes]]) -> None:
        """Insert changes by second, which belong to the next chunk."""
        self._connection.executemany(
            "INSERT INTO pending_changes VALUES (?, ?, ?)",
            [(second, self._last_chunk + 1, changes) for second, changes in rows],
        )

    def _insert_chunks(self, chunks: Sequence[Chunk]) -> int:
        """Return the number of the first."""
        first, self._last_chunk = self._last_chunk + 1, self._last_chunk + len(chunks)
        self._database.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(number, *chunk) for number, chunk in enumerate(chunks, first)],
        )
        return first

    def _insert_entries(self, entries: JoinEntries) -> None:
        statement = (
            f"INSERT OR IGNORE INTO id_hashes SELECT value >> {_INDEX_BITS}, "
            f"? + (value & {2**_INDEX_BITS - 1}) FROM json_each(?)"
        )
        for start in range(0, entries.row_count, 2**_INDEX_BITS):
            part = JoinEntries._make(column[start : start + 2**_INDEX_BITS] for column in entries)
            chunks, indices = encode_chunks(part, self._period_seconds)
            packed = np.sort(hash_ids(part.ids, self._seed) << _INDEX_BITS | indices)
            self._database.execute(statement, [self._insert_chunks(chunks), _to_json(packed)])

    def _delete_chunks(self, condition: str, value: float) -> None:
        query = (
            f"SELECT {_CHUNK_COLUMNS} FROM chunks WHERE {condition} LIMIT {_DELETED_CHUNK_COUNT}"
        )
        while chunks := self._connection.execute(query, [value]).fetchall():
            entries, numbers = decode_chunks(chunks)
            hashes, deleted = hash_ids(entries.ids, self._seed), _to_json(np.unique(numbers))
            self._connection.execute(  # The + keeps SQLite from looking up each pair.
                f"DELETE FROM id_hashes WHERE hash IN {_JSON_LIST} AND +chunk IN {_JSON_LIST}",
                [_to_json(np.sort(hashes)), deleted],
            )
            self._connection.execute(f"DELETE FROM chunks WHERE number IN {_JSON_LIST}", [deleted])

    def _migrate_rows(self) -> None:
        """Convert a store that has a row for each entry, in one transaction."""
        if not self._query_value("SELECT count(*) FROM sqlite_schema WHERE name = 'entries'"):
            return
        query = "SELECT number, sequence FROM checkpoints ORDER BY number"
        self._last_chunk = start = 0
        with self._connection:
            for number, stop in self._connection.execute(query).fetchall():
                while rows := self._connection.execute(ROW_QUERY, [start, stop]).fetchall():
                    entries, start = convert_rows(rows), rows[-1][0]
                    stored = self.get_entries(entries.ids, -math.inf)
                    self.put_pending_changes(entries.list_pending_changes(stored and stored[0]))
                    self.put_entries(entries)
                update = "UPDATE checkpoints SET sequence = ? WHERE number = ?"
                self._connection.execute(update, [self._last_chunk, number])
            self._connection.execute("DROP TABLE entries")


def _to_json(integers: Ints) -> str:
    return msgspec.json.encode(integers.tolist()).decode()
