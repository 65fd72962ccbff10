"""Seeded fuzzing of the record decoder. ``FUZZ_BATCHES=2000`` makes a longer run."""

import json
import os
import random
import tracemalloc

from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.document_json import decode_document, encode_document
from streamsel.formats.settings import Fields

KEYS = "text Text tokens label labels previous_label weight timestamp id answer a b".split()  # noqa: SIM905
SCALARS = [
    *(None, True, 0, 1, -1, 1.0, 0.5, 1e9, 1e308, 2**63, 10**400, float("nan"), float("inf")),
    *("", " ", "a", "0", "1.0", "3,7", "٣", "\0", "\ud800", "reject", "9" * 5000, "1e999"),
    *(
        "[1 0 0]",
        "['a', {}]",
        "{[]: 1}",
        "{1: 1, None: 0}",
        "(b'a', 1j, ...)",
        "['\\d']",
        "[0x" + "f" * 5000 + "]",
    ),
    *(
        "[" * 300 + "]" * 300,
        "[" + "-" * 5000 + "1]",
        "[" + "np.a(" * 2000 + "]",
        "[" + "'\" " * 999 + "]",
    ),
    *(
        "2024-03-14T12:00Z",
        "1/2/2024",
        "0001-01-01T00:00+23:59",
        "9" * 30 + ":00",
        "1 Jan 2024 1:00 +9999",
    ),
]
FIELDS = [
    Fields(),
    Fields(["a.b", "text"], "a.0", id_field="id", time_format="%d.%m.%y"),
    Fields(label_field=["a", "b"], unlabelled_value=["-1"], time_format="excel"),
    Fields(label_separator=",", label_lists="indicators", time_format="day-first"),
]


def generate_value(generator, depth=0):
    choice = generator.random() if depth < 3 else 1
    if choice < 0.15:
        return [generate_value(generator, depth + 1) for _ in range(generator.randrange(4))]
    return generate_record(generator, depth + 1) if choice < 0.25 else generator.choice(SCALARS)


def generate_record(generator, depth=0):
    keys = generator.sample(KEYS, generator.randrange(4))
    return {"text": "a"} | {key: generate_value(generator, depth) for key in keys}


def generate_bytes(generator):
    record = generate_record(generator)
    if generator.random() < 0.2:
        before = generator.choice([generate_record, generate_value])(generator)
        record = {"op": generator.choice(["c", "u", "d", []]), "before": before, "after": record}
    if generator.random() < 0.1:
        record = {"schema": None, "payload": record}
    data = json.dumps(record).encode()
    if generator.random() < 0.2:
        start = generator.randrange(len(data))
        data = data[:start] + generator.randbytes(generator.randrange(3)) + data[start + 1 :]
    return data


def test_decode_random_records():
    generator, causes, document_count = random.Random(0), set(), 0
    for _ in range(int(os.environ.get("FUZZ_BATCHES", 40))):
        values = [generate_bytes(generator) for _ in range(100)]
        decoder = RecordDecoder(generator.choice(FIELDS), texts=generator.random() < 0.8)
        documents, rejects = decoder.decode_many(values)
        assert len(documents) + len(rejects) == len(values)
        assert all(len(str(error)) < 1000 for error in rejects.values())
        for document in documents:
            data = encode_document(document)
            assert encode_document(decode_document(data)) == data
        causes.update(error.cause for error in rejects.values())
        document_count += len(documents)
    assert document_count > 1000
    assert causes >= {"not_json", "bad_text", "bad_label", "bad_time", "bad_weight", "no_change"}


def test_decode_memory_bounded_by_input():
    size = 50_000
    values = [
        json.dumps({"text": "a", key: value}).encode()
        for key in ("label", "timestamp")
        for value in ("[" + "1," * size + "]", "[" * size + "]", "1," * size, [[]] * size)
    ]
    tracemalloc.start()
    _, rejects = RecordDecoder().decode_many(values)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(rejects) == len(values)
    assert peak_bytes < 30 * sum(map(len, values))
