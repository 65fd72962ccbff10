"""`read_columns` against `read_documents`, which defines the valid records."""

import csv
import io
import itertools
import json
import logging
import random

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamsel.files.reader import read_columns, read_documents
from streamsel.files.settings import FileSettings
from streamsel.formats.errors import FileFormatError
from tests.support.irregular_records import (
    JSON_IRREGULARITIES,
    LABEL_LISTS,
    ROW_COUNT,
    SINGLE_LABELS,
    THIRD_COLUMNS,
    generate_records,
)

# Each is inserted between two rows. The columns are text, label and a third one.
CSV_IRREGULARITIES = [
    *["", " ", ",,", " , ,", '"","",""', "\xa0,\u3000,", ",,7", ",a,1", "x,,1", "x", "x,a"],
    *["x,a,1,", "x,a,1,2", '"x"y,a,1', 'x"y,a,1', '"x,a,1', 'x,a,1"', '"x" ,a,1', ' "x,y",a,1'],
    *[" x,a,1", ' x,"a",1', '"x", a,1', "x, a,1", "text,label,THIRD", '"text","label","THIRD"'],
    *["x,label,1", "Total,,9", "\ufeffx,a,1", "x,A,1", "x,1.0,1", "x,1;2,1", "x,NA,1", "x,a,-1"],
    *["x,a,", "x,a,reject", "x,\"['a', 'b']\",1", "x," + "a" * 300 + ",1", '"x,a,1\ny",b,1'],
    *['"x,a,1\ny,b,1"', "x\ry,a,1", "x\x85y\u2028z,a,1"],
]


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    for module in ("parsers", "tables"):
        monkeypatch.setattr(f"streamsel.files.{module}.SAMPLE_SIZE", 25)
    monkeypatch.setattr("streamsel.files.text_reader.BLOCK_SIZE", 400)
    for module in ("parsers", "decoding"):
        monkeypatch.setattr(f"streamsel.files.{module}.COLUMN_BLOCK_SIZE", 500)


def format_row(cells, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerow(cells)
    return file.getvalue().removesuffix("\r\n")


def compare_readers(path, caplog, times="read", encoding="utf-8", **settings):
    """Assert equal documents, logs and errors, and return how many documents were in columns."""
    outcomes, batches = [], []
    for read_file in (read_documents, read_columns):
        caplog.clear()
        with caplog.at_level(logging.INFO, "streamsel"):
            try:
                batches = list(
                    read_file(path, FileSettings(encoding=encoding, **settings), times=times)
                )
            except FileFormatError as error:
                outcomes.append(str(error))
                continue
        # The repr tells the labels 1, 1.0 and True apart.
        documents = [repr(document) for batch in batches for document in batch]
        messages = [record.message for record in caplog.records if record.module != "compilation"]
        outcomes.append((documents, sorted(messages)))
    assert outcomes[1] == outcomes[0]
    return sum(len(batch.texts) for batch in batches if not isinstance(batch, list))


@pytest.mark.parametrize(
    ("delimiter", "third_name"), [("\t", "note"), *itertools.product([",", None], THIRD_COLUMNS)]
)
def test_read_columns_irregular_text(tmp_path, caplog, delimiter, third_name):
    rng, column_counts = random.Random(f"{delimiter}{third_name}"), []
    for irregularity in CSV_IRREGULARITIES if delimiter else JSON_IRREGULARITIES:
        records = generate_records(rng, third_name, SINGLE_LABELS + LABEL_LISTS * (not delimiter))
        irregularity = irregularity.replace("THIRD", third_name)
        if delimiter:
            irregularity = irregularity.replace(",", delimiter)
            if delimiter == "\t":  # Cells that span lines would make each block irregular.
                records = [row | {"text": row["text"].replace("\n", "")} for row in records]
            lines = [
                format_row(cells, delimiter) for cells in [records[0], *map(dict.values, records)]
            ]
        else:
            lines = [json.dumps(record, ensure_ascii=rng.random() < 0.5) for record in records]
        lines.insert(rng.randrange(60, ROW_COUNT - 20), irregularity)
        lines += rng.choice([[], [""], [irregularity, *[delimiter or ""] * 600]])
        (tmp_path / "data").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode())
        times = rng.choice(["read", "require"]) if third_name == "timestamp" else "ignore"
        arguments, id_field = (
            (tmp_path / "data", caplog, times),
            "id" if third_name == "id" else None,
        )
        compare_readers(*arguments, id_field=id_field)
        column_counts.append(compare_readers(*arguments, id_field=id_field, skip_bad=True))
    assert sum(column_counts) > len(column_counts) * ROW_COUNT / 5


@pytest.mark.parametrize("third_name", THIRD_COLUMNS)
@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_read_columns_irregular_parquet(tmp_path, caplog, third_name, text_type):
    rng, column_counts = random.Random(third_name), []
    for change in [{}, {"text": None}, {"text": ""}, {"label": None}, {third_name: None}]:
        records = generate_records(rng, third_name, SINGLE_LABELS + LABEL_LISTS)
        records[rng.randrange(ROW_COUNT)] |= change
        table = pa.Table.from_pylist(records)
        table = table.set_column(0, "text", table["text"].cast(text_type))
        if rng.random() < 0.5 and not pa.types.is_list(table["label"].type):
            table = table.set_column(1, "label", table["label"].dictionary_encode())
        pyarrow.parquet.write_table(table, tmp_path / "data", row_group_size=50)
        column_counts.append(compare_readers(tmp_path / "data", caplog))
    assert sum(column_counts) > len(column_counts) * ROW_COUNT / 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_columns_encoding(tmp_path, caplog, encoding):
    content = "text;spam;urgent\n" + "déjà vu;0;1\n'a;b';1;1\nété;0;0\n" * ROW_COUNT
    (tmp_path / "data").write_text(content, encoding)
    settings = {"encoding": encoding, "quote_char": "'", "label_field": ["spam", "urgent"]}
    assert compare_readers(tmp_path / "data", caplog, **settings) > 2 * ROW_COUNT


@pytest.mark.parametrize("row", [b"x y z,a,%b\n", b'{"text": "x", "label": "a", "z": "%b"}\n'])
def test_read_columns_undecodable_byte(tmp_path, caplog, row):
    header = b"" if row.startswith(b"{") else b"text,label,z\n"
    (tmp_path / "data").write_bytes(header + row % b"z" * 300 + row % b"\xff" + row % b"z" * 300)
    assert compare_readers(tmp_path / "data", caplog, skip_bad=True) > 300
    with pytest.raises(FileFormatError, match=f"line {301 + bool(header)} is not utf-8"):
        list(read_columns(tmp_path / "data", FileSettings(encoding="utf-8")))


@pytest.mark.parametrize("line_end", ["\r\n", "\r", "\n"])
def test_read_columns_line_end_at_every_block_offset(tmp_path, line_end):
    rows = [f'{"x" * (index % 23)} y,a{line_end}"z{line_end}é",b{line_end}' for index in range(900)]
    (tmp_path / "data").write_bytes(f"text,label{line_end}{''.join(rows)}".encode())
    documents = itertools.chain.from_iterable(read_columns(tmp_path / "data"))
    expected = [text for index in range(900) for text in (f"{'x' * (index % 23)} y", "z\né")]
    assert [document.content for document in documents] == expected


@pytest.mark.parametrize("irregularity", ["x,a,1,2", '5" disk,a,1'])
def test_read_columns_irregular_row_in_every_full_block(
    tmp_path, caplog, monkeypatch, irregularity
):
    monkeypatch.setattr("streamsel.files.decoding.COLUMN_BLOCK_SIZE", 16_000)
    rows = (["x y z,a,1"] * 1500 + [irregularity]) * 10
    (tmp_path / "data").write_text("\n".join(["text,label,note", *rows]))
    assert compare_readers(tmp_path / "data", caplog, skip_bad=True) > len(rows) / 2


def test_read_columns_concatenated_files_with_byte_order_marks(tmp_path, caplog):
    parts = [
        '\ufeff"text",label\n' + "x y,a\nz,b\n" * size + "w" * size + ",a\n"
        for size in range(30, 90)
    ]
    (tmp_path / "data").write_text("".join(parts))
    compare_readers(tmp_path / "data", caplog)
    documents = itertools.chain.from_iterable(read_documents(tmp_path / "data"))
    assert {document.label for document in documents} == {"a", "b"}


@pytest.mark.parametrize("row_count", [8, 15, 300])
def test_read_columns_rows_between_stray_quotes(tmp_path, caplog, row_count):
    rows = "x y,a\nz,b\n" * 200
    path = tmp_path / "data"
    path.write_text(f'text,label\n{rows}"open,a\n{"x,a\n" * row_count}5",a\n{rows}')
    with pytest.raises(FileFormatError, match=f"line 402: .* rows up to line {403 + row_count}"):
        list(read_columns(path))
    assert compare_readers(path, caplog, skip_bad=True)
    assert sum(map(len, read_columns(path, FileSettings(skip_bad=True)))) == 801 + row_count


@pytest.mark.parametrize("line", ["Austin, TX", "a line of verse,", "1,2", "x,a,b"])
def test_read_columns_text_with_a_comma_on_each_line(tmp_path, caplog, line):
    rows, text = "x y,a\nz,b\n" * 200, "\n".join([line] * 12)
    (tmp_path / "data").write_text(f'text,label\n{rows}"{text}",a\n{rows}')
    assert compare_readers(tmp_path / "data", caplog)
    documents = list(itertools.chain.from_iterable(read_columns(tmp_path / "data")))
    assert (len(documents), documents[400].content) == (801, text)
