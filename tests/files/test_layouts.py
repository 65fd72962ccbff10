import gzip
import json
import sys

import pandas as pd
import pyarrow as pa
import pytest

from streamsel.files.reader import read_documents
from streamsel.files.settings import FileSettings
from streamsel.formats.errors import FileFormatError
from tests.support.data_files import (
    LABELS,
    PAIRS,
    RECORDS,
    TEXTS,
    encode_parquet,
    format_csv,
    format_jsonl,
    write_input,
)
from tests.support.workbooks import encode_workbook

FRAME = pd.DataFrame(RECORDS)
HEADER = ("text", "label")


@pytest.fixture
def read_pairs(tmp_path):
    def read_pairs(content, **settings):
        path = write_input(tmp_path / "data", content)
        batches = read_documents(path, FileSettings(**settings), need_labels=True)
        return [(document.content, document.label) for batch in batches for document in batch]

    return read_pairs


def encode_records(records):
    return encode_parquet(pa.Table.from_pylist(records))


LAYOUTS = {
    **{
        f"pandas {orient}, indent {indent}": FRAME.to_json(orient=orient, indent=indent)
        for orient in ("columns", "index", "split", "values")
        for indent in (0, 2)
    },
    "column lists": json.dumps({"text": TEXTS, "label": LABELS}),
    "column lists, unknown names": json.dumps({"v1": LABELS, "v2": TEXTS, "version": 3}),
    "arrays with a header": json.dumps([HEADER, *PAIRS]),
    "arrays by line": format_jsonl(PAIRS),
    "two columns": format_csv([("Review", "Liked"), *PAIRS], delimiter="\t"),
    "header in the middle": format_csv([*PAIRS[:3], ("tweet", "polarity"), *PAIRS[3:]]),
    "title and late header": format_csv([("Made by", "us"), *PAIRS[:3], HEADER, *PAIRS[3:]]),
    "workbook": encode_workbook({"Data": [("Reviews",), HEADER, *PAIRS], "Empty": []}),
    "workbook with notes": encode_workbook(
        {"Notes": [("Exported in May",)], "Data": [HEADER, *PAIRS]}
    ),
    "total row": format_csv(
        [(*HEADER, "stars"), *((*pair, 1) for pair in PAIRS), ("Total", "", 6)]
    ),
    "sparse columns": json.dumps(
        FRAME.assign(user="a").to_dict() | {"user": dict.fromkeys("0124", "a"), "version": 1}
    ),
    "title without header": format_csv([("Report", ""), *((label, text) for text, label in PAIRS)]),
    "two header rows": format_csv([("Input", "Output"), ("Review", "Liked"), *PAIRS]),
    "row of units": format_csv([HEADER, ("", "-"), *PAIRS]),
    "workbook, compressed": gzip.compress(encode_workbook({"Data": [HEADER, *PAIRS]})),
    "arff": "% Reviews\n@RELATION r\n@attribute 'the text' string\n@attribute class {pos,neg}\n"
    + "@data\n"
    + "".join(f"'{text}', {label}\n" for text, label in PAIRS),
    "parquet parts": {
        "part-2.parquet": encode_records(RECORDS[:4]),
        "part-10.parquet": encode_records(RECORDS[4:]),
        "_SUCCESS": "",
        ".part-2.parquet.crc": b"\0\1",
    },
    "mixed parts": {
        "a.csv": format_csv([HEADER, *PAIRS[:2]]),
        "b.csv": format_csv([HEADER]),
        "c/d.jsonl.gz": gzip.compress(format_jsonl(RECORDS[2:]).encode()),
        "README.md": "Reviews",
    },
    "connect envelopes": format_jsonl({"schema": {}, "payload": record} for record in RECORDS),
    "change events": format_jsonl(
        [{"op": "c", "before": None, "after": record} for record in RECORDS]
        + [{"op": "d", "before": RECORDS[0], "after": None}]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_layout(read_pairs, layout):
    assert read_pairs(LAYOUTS[layout]) == PAIRS


def test_column_json_over_record_limit(read_pairs, monkeypatch):
    monkeypatch.setattr("streamsel.files.parsers.MAX_RECORD_BYTES", 1000)
    content = json.dumps({"text": TEXTS * 5000, "label": LABELS * 5000})
    assert read_pairs(content) == PAIRS * 5000


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"tokens": ["a", "b"], "labels": ["x", "y"]}, (["a", "b"], ("x", "y"))),
        ({"text": "a", "label": "x", "spans": [{"start": 0}, {"start": 1}]}, ("a", "x")),
        ({"data": {"body": "a"}, "meta": {"label": "x"}}, ("a", "x")),
    ],
)
def test_single_record_is_not_a_table(read_pairs, record, expected):
    assert read_pairs(json.dumps(record)) == [expected]


@pytest.mark.parametrize(
    "content", [{"text": TEXTS, "label": LABELS[1:]}, {"spam": TEXTS[:3], "ham": TEXTS[3:]}]
)
def test_lists_that_are_not_columns(read_pairs, content):
    with pytest.raises(FileFormatError, match="not the columns of a table"):
        read_pairs(json.dumps(content))


def test_header_far_below_first_row(read_pairs):
    assert read_pairs(format_csv([*PAIRS * 10, HEADER, *PAIRS])) == PAIRS * 11


def test_two_columns_without_label(read_pairs):
    with pytest.raises(FileFormatError, match="found no label"):
        read_pairs(format_csv([("id", "text"), *enumerate(TEXTS)]))


def test_class_directories_interleaved(read_pairs):
    files = {f"{label}/{index}.txt": f"{text}\n" for index, (text, label) in enumerate(PAIRS)}
    pairs = read_pairs(files | {"README": "Reviews", "pos/.DS_Store": b"\0"})
    assert sorted(pairs) == sorted(PAIRS)
    assert [label for _, label in pairs] == ["neg", "pos"] * 3


def test_class_directories_mixed_encodings(read_pairs):
    texts = ["Отличный товар, быстрая доставка", "Очень плохое качество, не советую", "Да"]
    files = {f"a/{index}": text.encode("cp1251") for index, text in enumerate(texts)}
    pairs = read_pairs(files | {"b/0": texts[0].encode("utf-8-sig")})
    assert sorted(pairs) == sorted([*((text, "a") for text in texts), (texts[0], "b")])


def test_partition_directories(read_pairs):
    files = {
        f"day=1/label={label}/part-0.parquet": encode_records([{"text": TEXTS[0]}])
        for label in ("a%2Fb", "__HIVE_DEFAULT_PARTITION__")
    }
    assert {label for _, label in read_pairs(files)} == {"a/b", None}


def test_state_directory_rejected(read_pairs):
    with pytest.raises(FileFormatError, match="state directory"):
        read_pairs({"snapshots/1.snapshot": b"PK"})


def test_workbook_numbers(read_pairs):
    content = encode_workbook({"Data": [HEADER, ("a b", 1), (2024, 0.5)]})
    assert read_pairs(content) == [("a b", "1"), ("2024", "0.5")]


def test_workbook_without_extra(read_pairs, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(FileFormatError, match=r"streamsel\[excel\]"):
        read_pairs(LAYOUTS["workbook"])


def test_arff_escapes_and_missing_label(read_pairs):
    content = "@relation r\n@attribute text string\n@attribute class {a}\n@data\n"
    content += "'it\\'s, \\nok',a\n% comment\n\"b c\",?\n"
    assert read_pairs(content) == [("it's, \nok", "a"), ("b c", None)]


def test_vowpal_wabbit_weights_and_namespaces(tmp_path):
    content = "1 2.5 'a|title cheap pills:2 |body now\n-1 b|title see you\n2,3 |title hi\n"
    [batch] = read_documents(write_input(tmp_path / "data", content))
    assert [(document.content, document.label, document.weight) for document in batch] == [
        ("cheap pills now", "1", 2.5),
        ("see you", "-1", 1),
        ("hi", ("2", "3"), 1),
    ]


@pytest.mark.parametrize("delimiter", ["|", " | "])
def test_bar_table_is_not_vowpal_wabbit(read_pairs, delimiter):
    content = "".join(f"{index % 2}{delimiter}{text}\n" for index, text in enumerate(TEXTS))
    assert [text.strip() for text, _ in read_pairs(content)] == TEXTS


def test_trec_lines(read_pairs):
    assert read_pairs("LOC:city Where, then ?\nHUM:ind Who ?\n") == [
        ("Where, then ?", "LOC:city"),
        ("Who ?", "HUM:ind"),
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1, 0, 0], [0, 1, 1], [0, 0, 0]], [(0,), (1, 2), ()]),
        ([[1, 0], [0, 1]], [(0,), (1,)]),
        ([[1, 0], [0, 1], [1]], [(1, 0), (0, 1), (1,)]),
        ([[1, 0], [2, 5]], [(1, 0), (2, 5)]),
        ([{"a": 1.0, "b": 0.0}, {"a": 1.0, "b": 1.0}], [("a",), ("a", "b")]),
    ],
)
@pytest.mark.parametrize("encode", [format_jsonl, encode_records])
def test_label_containers(read_pairs, encode, values, expected):
    content = encode([{"text": "a", "cats": value} for value in values])
    assert [label for _, label in read_pairs(content)] == expected


def test_names_with_separators_stay_single(read_pairs):
    labels = ["Arts, Crafts", "Arts, Music", "very good", "good", "Sci/Tech"]
    rows = [("a b", label) for label in labels]
    assert read_pairs(format_csv([HEADER, *rows])) == rows


@pytest.mark.parametrize(
    "encode", [format_jsonl, encode_records, lambda records: pd.DataFrame(records).to_csv()]
)
def test_rejected_annotation_unlabelled(read_pairs, encode):
    answers = ["accept", "reject", "ignore"]
    content = encode([{"text": "a", "label": "x", "answer": answer} for answer in answers])
    assert [label for _, label in read_pairs(content)] == ["x", None, None]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Przesyłka dotarła bardzo późno, a żółte pudełko było uszkodzone"),
        ("cp1253", "Το δέμα έφτασε πολύ αργά και το κουτί ήταν κατεστραμμένο"),
        ("cp1254", "Kargo çok geç ulaştı ve kutunun içindeki ürün kırılmıştı"),
        ("cp1256", "وصل الطرد متأخرا جدا وكانت العلبة تالفة"),
        ("cp874", "พัสดุมาถึงช้ามากและกล่องได้รับความเสียหาย"),
        ("koi8-r", "Посылка пришла очень поздно и коробка была повреждена"),
        ("cp932", "荷物の到着がとても遅く、箱が壊れていました"),
    ],
)
def test_legacy_encoding(read_pairs, encoding, text):
    rows = [(text, label) for label in LABELS]
    assert read_pairs(format_csv([HEADER, *rows]).encode(encoding)) == rows


def test_wide_table_operation_count(read_pairs):
    def count_calls(width):
        calls = 0

        def count_call(_frame, _event, function):
            nonlocal calls
            # list.count and list.index scan their list in one call.
            is_scan = getattr(function, "__qualname__", "") in ("list.count", "list.index")
            calls += len(function.__self__) if is_scan else 1

        header = [*HEADER, *(f"c{index}" for index in range(width))]
        content = format_csv([header, *([*pair, *"0" * width] for pair in PAIRS)])
        sys.setprofile(count_call)
        try:
            assert read_pairs(content) == PAIRS
        finally:
            sys.setprofile(None)
        return calls

    count_calls(1)  # Loads the encoding detector.
    assert count_calls(4000) < 4.5 * count_calls(1000)
