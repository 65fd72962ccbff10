"""The join store's chunks, and the agreement of the ways in which records reach them."""

import contextlib
import copy
import gzip
import random
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from streamsel import LabelJoiner
from streamsel.counting.document_columns import DocumentColumns
from streamsel.documents import Document
from streamsel.errors import StreamselError
from streamsel.formats.byte_arrays import pack_bytes, to_text_column
from streamsel.runtime.document_batches import convert_to_columns
from streamsel.runtime.join_chunks import hash_id, hash_ids

DAY = 86_400.0
ROW_STORE = Path(__file__).parents[1] / "stored/2/join.sqlite.gz"
FIRST_TOKEN, SECOND_TOKEN = "96530e4608db93f4", "075fd57b61e4de63"


def generate_records(rng, count):
    """Yield documents and labels of few ids, whose times span several windows of 100 seconds."""
    for index in range(count):
        id, time = str(rng.randrange(150)), index * 0.5 + rng.choice([0, 0, 0, -7, 7, -130])
        label = rng.choice([None, "a", "b", 1, ("a", "b")])
        if rng.random() < 0.5:
            yield Document("", label, time=time, id=id), True
        else:
            text = "é" * rng.choice([0, 5, 300, 3000])
            yield Document(text, None, rng.choice([1.0, 2.5]), time, id=id), False


def add_batch(joiner, records, uses_columns=False):
    documents, is_label = zip(*records, strict=True)
    timestamps = np.array([document.time for document in documents])
    if uses_columns:
        documents = convert_to_columns(documents)
        documents.ids = to_text_column(pack_bytes([id.encode() for id in documents.ids]))
    return joiner.add_batch(documents, timestamps, np.array(is_label))[0]


def add_one(joiner, document, is_label):
    if is_label:
        return joiner.add_label(document.id, document.label, document.time)
    return joiner.add_document(document.id, document.content, document.weight, document.time)


def test_single_records_equal_batches_of_one():
    with LabelJoiner(window="100s") as single, LabelJoiner(window="100s") as batched:
        for record in generate_records(random.Random(0), 500):
            assert add_one(single, *record) == list(add_batch(batched, [record]))
        assert single.state == batched.state
        assert min(single.counts.expired, single.counts.corrected, single.counts.unmatched) > 0


@pytest.mark.parametrize("hash_bits", [3, 47])
def test_columns_equal_documents_despite_hash_collisions(monkeypatch, hash_bits):
    records = list(generate_records(random.Random(1), 1200))

    def run_join(uses_columns):
        with LabelJoiner(window="100s") as joiner:
            outputs = []
            for start in range(0, len(records), 40):
                outputs += add_batch(joiner, records[start : start + 39], uses_columns)
                outputs += add_one(joiner, *records[start + 39])
            return outputs, joiner.state

    expected = run_join(uses_columns=False)
    monkeypatch.setattr("streamsel.runtime.join_chunks.HASH_BITS", hash_bits)
    monkeypatch.setattr("streamsel.runtime.join_store._MIN_BACKGROUND_ENTRIES", 1)
    assert run_join(uses_columns=True) == expected


def test_first_labels_stay_in_columns():
    texts = [(Document(f"text {n}", time=0.0, id=str(n)), False) for n in range(3)]
    with LabelJoiner() as joiner:
        add_batch(joiner, texts[:2], uses_columns=True)
        label = Document("", "x", time=5.0, id="1"), True
        joined = add_batch(joiner, [label, texts[2]], uses_columns=True)
    assert isinstance(joined, DocumentColumns)
    late = Document("text 1", "x", time=0.0, id="1", is_late_label=True)
    assert list(joined) == [late, texts[2][0]]


def test_new_document_that_is_a_correction_stays_one():
    correction = Document("new", "x", 1.0, 0.0, "y", "a", "old")
    with LabelJoiner() as joiner:
        assert add_batch(joiner, [(correction, False)]) == [correction]


def test_hashes_never_change():
    ids = [b"", b"7", b"ticket-1000", b"ticket-1001", "é".encode() * 9]
    expected = [23713802151757, 64696188286705, 137192976170750, 137192976170751, 1229270777891]
    assert [hash_id(id, -12345) for id in ids] == expected
    assert hash_ids(pack_bytes(ids), -12345).tolist() == expected


def test_expired_text_is_deleted_although_its_batch_has_a_later_one(tmp_path):
    path = tmp_path / "join.sqlite"
    records = [(Document("private " * 2000, time=0.0, id="a"), False)]
    records += [(Document("private", time=0.0, id="b"), False)]
    records += [(Document("tick", time=9 * DAY, id=str(n)), False) for n in range(5)]
    with LabelJoiner(path) as joiner:
        add_batch(joiner, records)
        joiner.commit()
        joiner.commit()
    assert b"private" not in path.read_bytes()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*) FROM id_hashes").fetchone() == (5,)


def test_roll_back_after_the_last_chunks_were_deleted(tmp_path):
    with LabelJoiner(tmp_path / "join") as joiner:
        for id in range(5):
            joiner.add_document(id, "tick", t=9 * DAY)
        joiner.commit()
        joiner.add_document("expired", "text", t=0)
        token, counts = joiner.commit(), copy.copy(joiner.counts)
    with LabelJoiner(tmp_path / "join") as joiner:
        joiner.add_document("new", "text", t=9 * DAY)
        assert joiner.roll_back(token)
        assert joiner.counts == counts
        assert joiner.add_document("new", "text", t=9 * DAY)


def test_failed_background_insertion_prevents_a_commit(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEL_THREADS", "2")
    with LabelJoiner(tmp_path / "join") as joiner:
        joiner._store._connection.execute(
            "CREATE TRIGGER fail AFTER INSERT ON id_hashes BEGIN SELECT json('{'); END"
        )
        add_batch(joiner, [(Document("x", time=0.0, id=str(n)), False) for n in range(1000)])
        for _ in range(2):
            with pytest.raises(StreamselError, match="cannot write the join store"):
                joiner.commit()


@pytest.mark.parametrize(("token", "previous_label"), [(FIRST_TOKEN, None), (SECOND_TOKEN, "y")])
def test_store_with_a_row_for_each_entry_opens(tmp_path, token, previous_label):
    (path := tmp_path / "join").write_bytes(gzip.decompress(ROW_STORE.read_bytes()))
    LabelJoiner(path).close()
    with LabelJoiner(path) as joiner:
        assert joiner.roll_back(token)
        assert bool(joiner.add_label("a", "late", t=25)) == (token == FIRST_TOKEN)
        assert joiner.roll_back(token)
        assert joiner.add_label("a", "z", t=40) == [
            Document("café", "z", 2, 10, previous_label, "a", is_late_label=True)
        ]
        assert joiner.add_label("b", "z", t=40)[0].content == ["t"]
        assert joiner.add_document("c", "text", t=40)[0].label == ("x", "y")
        assert joiner.roll_back(token)
        for id in range(5):
            joiner.add_document(id, "tick", t=8 * DAY)
        counts = joiner.counts
        assert (counts.pending_documents, counts.pending_labels, counts.unmatched) == (5, 0, 1)
        assert counts.expired == (2 if token == FIRST_TOKEN else 1)
