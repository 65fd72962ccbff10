"""Encode small data sets in the formats of the file reader."""

import csv
import io
import json

import pyarrow.parquet

TEXTS = [
    "the parcel came a day early",
    "my card was charged twice",
    "friendly staff and quick help",
    "the app crashes on every start",
    "works just as it was described",
    "nobody answers the phone line",
]
LABELS = ["pos", "neg"] * 3
PAIRS = list(zip(TEXTS, LABELS, strict=True))
RECORDS = [{"text": text, "label": label} for text, label in PAIRS]


def format_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def format_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def encode_parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def write_input(path, content):
    """Write text, bytes, or a directory given as a dict of relative path to content."""
    if isinstance(content, dict):
        for name, child in content.items():
            write_input(path / name, child)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
