import collections
import json

import pytest

from tests.support.harness import generate_documents
from tests.support.kafka_stream import run_cli

pytestmark = pytest.mark.kafka


def test_labels_are_dated_with_their_documents(stream):
    """Otherwise a reader would find thousands of documents, and then all their labels."""
    documents = generate_documents(30_000)
    del documents[5]["label"]
    (file := stream.directory / "docs.jsonl").write_text("\n".join(map(json.dumps, documents)))
    assert run_cli("produce", file, *stream.flags, "--label-topic", f"{stream.topic}.labels") == 0
    records, labels = stream.read_records(""), {r.key: r for r in stream.read_records(".labels")}
    assert len(labels) == 29_999
    for record, document in zip(records, documents, strict=True):
        label = labels.get(record.key)
        assert json.loads(record.value) | (json.loads(label.value) if label else {}) == document
        assert label is None or label.timestamp == record.timestamp
    timestamps = [record.timestamp for record in records]
    assert timestamps == sorted(timestamps)
    assert max(collections.Counter(timestamps).values()) <= 200
