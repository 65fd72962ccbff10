import bz2
import gzip
import io
import json
import logging
import lzma
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsel.files import streams
from streamsel.files.delimited import split_rows
from streamsel.files.parsers import read_json_values
from streamsel.files.reader import read_documents
from streamsel.files.settings import FileSettings
from streamsel.formats.errors import FileFormatError
from streamsel.formats.json_records import MAX_RECORD_BYTES
from tests.support.data_files import encode_parquet, format_csv, format_jsonl

PAIRS = [
    ("Win £5, now", "spam"),
    ('"Hi" she said at the café', "ham"),
    ("Cheap pills; cheap", "spam"),
    ("See you at noon", "ham"),
]
RECORDS = [{"text": text, "label": label} for text, label in PAIRS]


def compress_zip(data, names=("data",)):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


CSV = format_csv([("text", "label"), *PAIRS])
LAYOUTS = {
    "jsonl": format_jsonl(RECORDS),
    "jsonl, blank lines and no last newline": "\n"
    + format_jsonl(RECORDS).replace("\n", "\r\n \n")[:-4],
    "jsonl, usual names": format_jsonl({"id": 1, "Message": t, "CATEGORY": c} for t, c in PAIRS),
    "jsonl, nested": format_jsonl({"data": {"body": t}, "meta": {"label": c}} for t, c in PAIRS),
    "json array": json.dumps(RECORDS),
    "json array, indented": json.dumps(RECORDS, indent=2),
    "json objects, indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "csv": CSV,
    "csv, byte-order mark": CSV.encode("utf-8-sig"),
    "csv, utf-16": CSV.encode("utf-16"),
    "csv, utf-16 big-endian": f"\ufeff{CSV}".encode("utf-16-be"),
    "jsonl, utf-16": format_jsonl(RECORDS).encode("utf-16"),
    "csv, cp1252": CSV.encode("cp1252"),
    "csv, semicolons": "sep=;\n" + format_csv([("Text ", " LABEL"), *PAIRS], delimiter=";"),
    "csv, titles and empty rows": "Report,\nMade by,me\n,\n" + CSV + ",\n",
    "csv, index column": format_csv(
        [("", "text", "label"), *((i, *p) for i, p in enumerate(PAIRS))]
    ),
    "csv, unknown names": format_csv([("v1", "v2", "", ""), *((c, t, "", "") for t, c in PAIRS)]),
    "csv, no header": format_csv(PAIRS),
    "csv, header repeated": format_csv(
        [("text", "label"), *PAIRS[:2], ("text", "label"), *PAIRS[2:]]
    ),
    "tsv, quoted": format_csv([("text", "label"), *PAIRS], delimiter="\t"),
    "tsv, bare quotes and no header": "".join(f"{c}\t{t}\n" for t, c in PAIRS),
    "fasttext": "".join(f"__label__{c} {t}\n" for t, c in PAIRS),
    "fasttext, label last": "".join(f"{t}\t__label__{c}\n" for t, c in PAIRS),
    "parquet": encode_parquet(pa.Table.from_pylist(RECORDS)),
    "parquet, nested": encode_parquet(
        pa.Table.from_pylist([{"mail": record} for record in RECORDS])
    ),
}
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, streams.zstd.compress, compress_zip]


def to_bytes(content):
    return content.encode() if isinstance(content, str) else content


@pytest.fixture
def read_file(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamsel")

    def read_file(content, times="read", need_labels=True, **flags):
        path = tmp_path / "data"
        path.write_bytes(to_bytes(content))
        batches = read_documents(
            path,
            FileSettings(**flags),
            times=times,
            need_labels=need_labels,
            progress=check_progress,
        )
        return [document for batch in batches for document in batch]

    def check_progress(_documents, fraction_read):
        assert 0 < fraction_read <= 1

    return read_file


def get_pairs(documents):
    return [(document.content, document.label) for document in documents]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_equivalent_layouts(read_file, layout):
    assert get_pairs(read_file(LAYOUTS[layout])) == PAIRS


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize("layout", ["csv", "parquet"])
def test_read_compressed(read_file, compress, layout):
    assert get_pairs(read_file(compress(to_bytes(LAYOUTS[layout])))) == PAIRS


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_read_truncated(read_file, compress):
    with pytest.raises(FileFormatError, match="corrupt or truncated"):
        read_file(compress(CSV.encode())[:-6])


@pytest.mark.parametrize("content", [CSV, LAYOUTS["parquet"], compress_zip(CSV)], ids=range(3))
def test_read_standard_input(monkeypatch, content):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(Pipe(to_bytes(content))))
    assert get_pairs(document for batch in read_documents("-") for document in batch) == PAIRS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_jsonl(RECORDS) + "\n{oops\n", "line 6: the record is not valid JSON"),
        ("// exported\n" + format_jsonl(RECORDS), "line 1: the record is not valid JSON"),
        (format_jsonl([*RECORDS, {"label": "x"}]), "line 5: the record has no text"),
        (format_jsonl(RECORDS).encode() + b'{"text": "\xff"}', "line 5 is not utf-8 text"),
        ('[{"text": "a", "label": 1},\n\n 3]', "line 3: the record is not an object"),
        ('[{"text": "a", "label": 1},\n{"text": }]', "line 2: not valid JSON"),
        ('[{"text": "a", "label": 1},\n', "line 2: the file ends inside the JSON array"),
        ('text,label\n"a\nb",x\nc\n', "line 4: the table has 2 columns, and this row has 1"),
        ("text,label\na,x\nb, c,y\n", "line 3: the table has 2 columns, and this row has 3"),
        ('text,label\na,x\n"b,y\nc,z\n', "line 3: a quote is not closed"),
        ("text,label,weight\na,x,1\nb,y,-1\n", "line 3: the weight must be"),
        ("text,label,date\na,x,01/02/2024\n", "line 2: .* --time-format day-first"),
        (
            encode_parquet(pa.table({"text": ["a", "b"], "y": [1, 2], "weight": [1, -1]})),
            "row 2: the weight",
        ),
        ("a" * (MAX_RECORD_BYTES + 1), "line 1 is over 16 MiB"),
        (json.dumps({"data": RECORDS}), "the documents are in a nested list"),
        ("", "it holds no documents"),
        ("text,label\n", "it holds no documents"),
        (compress_zip(CSV, ["a", "b"]), "the zip archive holds 2 files"),
        (compress_zip(CSV, ["a", "xl/workbook.xml"]), "the workbook cannot be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_location_and_cause(read_file, content, message):
    with pytest.raises(FileFormatError, match=f"data: {message}"):
        read_file(content)


@pytest.mark.parametrize(
    ("content", "hint", "flags", "first"),
    [
        (
            "subject,body,label\nHi,see you,ham\n",
            "--text-field subject --text-field body",
            {"text_field": ["subject", "body"]},
            ("Hi\nsee you", "ham"),
        ),
        (
            "3,Oil is up again,Prices rose on Monday\n3,Oil is down now,Prices fell on Friday\n",
            "--text-field 2 --text-field 3 --label-field 1",
            {"text_field": ["2", "3"], "label_field": "1"},
            ("Oil is up again\nPrices rose on Monday", "3"),
        ),
        (
            "id,text,Sent To\n1,card lost,bank\n2,no money,bank\n3,late box,post\n",
            "--label-field 'Sent To'",
            {"label_field": "sent to"},
            ("card lost", "bank"),
        ),
        (
            format_jsonl([{"text": "card lost", "team": "bank"}] * 2),
            "--label-field team",
            {"label_field": "team"},
            ("card lost", "bank"),
        ),
        (
            "text,topic,class\na,b,c\n",
            "--label-field topic or --label-field class",
            {"label_field": "class"},
            ("a", "c"),
        ),
        ("text,text,label\na,b,c\n", "--text-field 1.text", {"text_field": ["1.text"]}, ("a", "c")),
        (
            "text,tags\na,x|y\n",
            "--label-separator '|'",
            {"label_separator": "|"},
            ("a", ("x", "y")),
        ),
    ],
)
def test_ambiguous_file_hint(read_file, content, hint, flags, first):
    with pytest.raises(FileFormatError) as raised:
        read_file(content)
    assert hint in str(raised.value)
    assert get_pairs(read_file(content, **flags))[0] == first


def test_unknown_column(read_file):
    with pytest.raises(FileFormatError, match=r"no field 'wieght' .* 'text', 'label'"):
        read_file(CSV, weight_field="wieght")


def test_overflow_cells_joined(read_file, caplog):
    documents = read_file("v1,v2,,\nham,so far, so good,\nham,see you then,,\nspam,win it all,,\n")
    assert documents[0].content == "so far, so good"
    assert "joined to the text: 1" in caplog.text


def test_tsv_literal_quotes(read_file):
    lines = [
        'ham\t"Hello there',
        "spam\twin it",
        'ham\tbye now"',
        'ham\t"never closed',
        "spam\tend",
    ]
    assert [f"{label}\t{text}" for text, label in get_pairs(read_file("\n".join(lines)))] == lines


def test_first_row_as_document(read_file):
    assert len(read_file("spam,cheap pills\nham,see you at noon\n")) == 2
    assert len(read_file("spam,pills\nham,meeting at noon\nham,lunch at one\n", header=False)) == 3
    assert len(read_file("ham,see you\nspam,win it all\nspam,text\nspam,cheap pills\n")) == 4


def test_list_cells(read_file):
    content = format_csv([("tokens", "labels"), (["a", "b"], ["x", "y"]), (["c"], "['x' 'z']")])
    assert get_pairs(read_file(content)) == [(["a", "b"], ("x", "y")), (["c"], ("x", "z"))]


def test_fasttext_label_counts(read_file):
    assert get_pairs(read_file("__label__a __label__b x\ny\n")) == [("x", ("a", "b")), ("y", None)]


def test_row_statistics(read_file, caplog):
    content = format_jsonl([*RECORDS, {"text": "a"}, {"text": None, "label": "ham"}]).encode()
    assert len(read_file(content + b"\xff\xfe\n[1]\n", skip_bad=True)) == 6
    assert "skipped line 7" in caplog.text
    assert "6 documents, 1 unlabelled, 1 with no text, 2 skipped as bad" in caplog.text


def test_labels_absent_from_sample(read_file):
    unlabelled = format_jsonl([{"text": "a"}] * 1500)
    assert get_pairs(read_file(unlabelled + format_jsonl([{"text": "b", "labels": [1]}])))[-1] == (
        "b",
        (1,),
    )
    assert len(read_file(unlabelled, need_labels=False)) == 1500


def test_time_policy(read_file):
    content = "text,label,date,created\na,x,yesterday,45323\n"
    assert read_file(content, times="ignore")[0].time is None
    content = "text,label,Created At\na,x,02/01/1970\nb,y,13/01/1970\nc,z,\n"
    assert [document.time for document in read_file(content)] == [86_400, 12 * 86_400, None]
    with pytest.raises(FileFormatError, match="line 4: a duration requires each document's time"):
        read_file(content, times="require")
    with pytest.raises(FileFormatError, match="--time-field"):
        read_file(CSV, times="require")


def test_parquet_nanoseconds_and_nulls(read_file):
    times = pa.array([10**18 + 1, None], pa.timestamp("ns", "Asia/Tokyo"))
    documents = read_file(
        encode_parquet(pa.table({"text": ["a", None], "label": [0, 1], "time": times}))
    )
    assert [(d.content, d.label, d.time) for d in documents] == [("a", 0, 1e9), ("", 1, None)]


def test_encoding_with_nul_bytes(read_file):
    content = LAYOUTS["tsv, bare quotes and no header"].replace("said", "\0aid") + "\0am\tx y z\n"
    assert get_pairs(read_file(content))[0] == PAIRS[0]


def test_encoding_with_long_ascii_prefix(read_file):
    content = "text,label\n" + ("a" * 1000 + ",x\n") * 300 + "篮球,y\n"
    assert read_file(content)[-1].content == "篮球"


@pytest.mark.parametrize("layout", ["jsonl", "json", "csv"])
def test_memory_bounded(tmp_path, layout):
    def measure_peak_memory(size):
        rows = [("word " * 600, "x")] * size
        records = [{"text": text, "label": label} for text, label in rows]
        content = {"jsonl": format_jsonl, "json": json.dumps}.get(
            layout, lambda _: CSV + format_csv(rows)
        )
        (tmp_path / "data").write_text(content(records), encoding="utf-8")
        tracemalloc.start()
        assert sum(map(len, read_documents(tmp_path / "data"))) >= size
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(2500) * 1.3 > measure_peak_memory(10_000)


TEXTS = st.text('ab ,"\t\n[]{}\\é', max_size=8).map(lambda text: f"x{text}")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(TEXTS, min_size=2, max_size=2), max_size=5))
def test_split_rows_round_trip(rows):
    lines = format_csv(rows, lineterminator="\n").split("\n")
    assert [cells for _, cells in split_rows(lines, ",")] == rows


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(TEXTS, TEXTS | st.integers()), max_size=5), st.integers(1, 9))
def test_json_array_independent_of_block_size(records, size):
    text = json.dumps(records, indent=1)
    blocks = (text[start : start + size] for start in range(0, len(text), size))
    starts = [n for n, line in enumerate(text.split("\n"), 1) if line.startswith(" {")]
    assert list(read_json_values(blocks)) == list(zip(starts, records, strict=True))
