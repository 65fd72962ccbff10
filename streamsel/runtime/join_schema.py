"""The tables of a join store, and how to read those of earlier versions."""

import math

from streamsel.documents import Document
from streamsel.formats.document_json import decode_document
from streamsel.runtime.join_entries import JoinEntries, JoinEntry

#: A checkpoint's ``sequence`` is the number of its last chunk.
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -65536;
PRAGMA journal_size_limit = 67108864;
BEGIN;
CREATE TABLE IF NOT EXISTS chunks (
    number INTEGER PRIMARY KEY,
    timestamp REAL NOT NULL,
    sizes BLOB NOT NULL,
    numbers BLOB NOT NULL,
    ids BLOB NOT NULL,
    contents BLOB NOT NULL,
    labels BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS chunks_by_timestamp ON chunks (timestamp);
CREATE TABLE IF NOT EXISTS hash_seed AS SELECT random() AS seed;
CREATE TABLE IF NOT EXISTS id_hashes (
    hash INTEGER, chunk INTEGER, PRIMARY KEY (hash, chunk)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pending_changes (
    second REAL NOT NULL, chunk INTEGER NOT NULL, changes BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS pending_changes_by_second ON pending_changes (second);
CREATE TABLE IF NOT EXISTS checkpoints (
    number INTEGER PRIMARY KEY,
    token TEXT NOT NULL UNIQUE,
    sequence INTEGER NOT NULL,
    horizon REAL NOT NULL,
    state BLOB NOT NULL
);
COMMIT;
"""
#: Earlier stores have a row for each entry. It takes an exclusive start and an inclusive stop.
ROW_QUERY = (
    "SELECT sequence, id, timestamp, document, label, label_timestamp FROM entries "
    "WHERE sequence > ? AND sequence <= ? ORDER BY sequence LIMIT 4096"
)

type EntryRow = tuple[int, str, float, bytes | None, bytes | None, float | None]


def convert_rows(rows: list[EntryRow]) -> JoinEntries:
    """Return the last entry of each id among the results of `ROW_QUERY`."""
    entries = {}
    for _, id, timestamp, data, label, label_timestamp in rows:
        document = decode_document(data) if data else Document("")
        document.id = id
        entries[id] = JoinEntry.from_document(document, timestamp, is_label=not data)._replace(
            label=label, label_timestamp=math.nan if label_timestamp is None else label_timestamp
        )
    return JoinEntries.from_entries(entries.values())
