"""Follow each hint that the file reader prints, as a user would, and check the documents."""

import ast
import json
import re
import shlex
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

from streamsel import cli
from streamsel.cli.source import DocumentFile, read_column_batches
from streamsel.files.settings import FileSettings
from tests.support.data_files import (
    LABELS,
    PAIRS,
    RECORDS,
    TEXTS,
    format_csv,
    format_jsonl,
    write_input,
)
from tests.support.workbooks import encode_workbook

FLAG = r"""--(?:skip-bad|no-header|[a-z-]+[ =](?:'[^']*'|"[^"]*"|[^\s,;)]+))"""
HEADER = ("text", "label")
JOINED_LABELS = ["3", "7", "3,7", "7", "3", "3,12"]
SPLIT_LABELS = ["3", "7", ("3", "7"), "7", "3", ("3", "12")]
RUSSIAN = "Посылка пришла очень поздно и коробка была повреждена"


class HintCase(NamedTuple):
    """``choices`` has, for each successive message, the index of the hint to follow."""

    content: object
    expected: list
    choices: tuple[int, ...] = (0,)
    time: float | None = None


def make_pairs(labels):
    return list(zip(TEXTS, labels, strict=True))


def make_table(labels, header=HEADER):
    return format_csv([header, *make_pairs(labels)])


def add_columns(names, cells):
    return format_csv([(*HEADER, *names), *((*pair, *cells) for pair in PAIRS)])


def make_records(labels):
    return format_jsonl({"text": text, "label": label} for text, label in make_pairs(labels))


def make_task(text, label, is_cancelled=False):
    result = [{"type": "choices", "value": {"choices": [label]}}]
    annotation = {"was_cancelled": is_cancelled, "result": result}
    return {"annotations": [annotation], "data": {"text": text}}


TWO_TEXTS = format_csv([("subject", "body", "label"), *(("Hi", *pair) for pair in PAIRS)])
SHEETS = encode_workbook({"May": [HEADER, PAIRS[0]], "All data": [HEADER, *PAIRS]})
SPLITS = json.dumps({"train": PAIRS, "test": PAIRS[::-1]})
CASES = {
    "one of two texts": HintCase(TWO_TEXTS, PAIRS, (1,)),
    "joined texts": HintCase(TWO_TEXTS, [(f"Hi\n{text}", label) for text, label in PAIRS], (2,)),
    "duplicate column": HintCase(add_columns(["text"], ["other"]), PAIRS),
    "two labels": HintCase(
        format_csv([("text", "topic", "class"), *((*pair, "x") for pair in PAIRS)]), PAIRS
    ),
    "name with a comma": HintCase(
        format_csv(
            [("id", "text", "Team, final"), *((index, *pair) for index, pair in enumerate(PAIRS))]
        ),
        PAIRS,
    ),
    "unknown JSON label": HintCase(
        format_jsonl({"text": text, "team": label} for text, label in PAIRS), PAIRS
    ),
    "no header, with dates": HintCase(
        format_csv(
            (index % 2, 9000 + index, f"Mon Apr 06 22:19:4{index} PDT 2009", "NO_QUERY", text)
            for index, text in enumerate(TEXTS)
        ),
        make_pairs("010101"),
    ),
    "one-hot columns": HintCase(
        format_csv([("id", "comment_text", "a", "b", "c")])
        + format_csv(
            (f"x{index}", text, index % 2, 0, int(index == 1)) for index, text in enumerate(TEXTS)
        ),
        make_pairs([(), ("a", "c"), (), ("a",), (), ("a",)]),
    ),
    "joined numbers": HintCase(make_table(JOINED_LABELS), make_pairs(SPLIT_LABELS)),
    "decimal commas": HintCase(make_table(JOINED_LABELS), make_pairs(JOINED_LABELS), (1,)),
    "joined numbers, no header": HintCase(
        format_csv(
            ((*pair, f"id{index}x") for index, pair in enumerate(make_pairs(JOINED_LABELS))),
            delimiter="\t",
        ),
        make_pairs(SPLIT_LABELS),
        (0, 0),
    ),
    "joined numbers after the sample": HintCase(
        format_csv([HEADER, *PAIRS * 200, ("a", "3;7")]), [*PAIRS * 200, ("a", ("3", "7"))]
    ),
    **{
        f"names joined by {separator!r}": HintCase(
            make_table([*LABELS[:5], f"pos{separator}neg"]),
            make_pairs([*LABELS[:5], ("pos", "neg")]),
        )
        for separator in ";|,/+ "
    },
    "unquoted list": HintCase(
        make_table(["[a, b]", "[a]"] * 3), make_pairs([("a", "b"), ("a",)] * 3)
    ),
    "joined indicators": HintCase(make_table(["1,0,0", "0,0,1"] * 3), make_pairs([(0,), (2,)] * 3)),
    "ragged indicators": HintCase(make_records([[1], [0, 0, 1]] * 3), make_pairs([(0,), (2,)] * 3)),
    "votes": HintCase(make_records([[1], [0, 0, 1]] * 3), make_pairs([(1,), (0, 1)] * 3), (1,)),
    "fractional classes": HintCase(make_records([[0.5, 0.25]] * 6), make_pairs([(0.5, 0.25)] * 6)),
    "minus one": HintCase(make_records([1, 0, -1] * 2), make_pairs([1, 0, None] * 2)),
    "missing value marker": HintCase(
        make_table(["a", "b", "\\N"] * 2), make_pairs(["a", "b", None] * 2)
    ),
    "label studio": HintCase(
        json.dumps([*(make_task(*pair) for pair in PAIRS), make_task("a", "pos", True)]),
        [*((text, (label,)) for text, label in PAIRS), ("a", None)],
    ),
    "nested pairs": HintCase(SPLITS, PAIRS),
    "nested pairs, second list": HintCase(SPLITS, PAIRS[::-1], (1,)),
    "nested records": HintCase(json.dumps({"title": "Reviews", "a": {"rows": RECORDS}}), PAIRS),
    "pages of records": HintCase(format_jsonl([{"data": RECORDS}] * 2), PAIRS * 2),
    "single quotes around a delimiter": HintCase(
        format_csv(
            [*((label, text) for text, label in PAIRS), ("neg", 'a; "b" c')],
            delimiter=";",
            quotechar="'",
        ),
        [*PAIRS, ('a; "b" c', "neg")],
    ),
    "single quotes everywhere": HintCase(
        format_csv([HEADER, *PAIRS], quotechar="'", quoting=1), PAIRS
    ),
    "apostrophes": HintCase(
        "label,text\npos,fine\nneg,'tis bad, say the others'\n",
        [("fine", "pos"), ("'tis bad, say the others'", "neg")],
        (1,),
    ),
    "several sheets": HintCase(SHEETS, PAIRS, (1,)),
    "label first": HintCase("".join(f"{label} {text}\n" for text, label in PAIRS), PAIRS),
    "partition directories": HintCase(
        {f"topic={label}/part-0.jsonl": format_jsonl([{"text": "a"}]) for label in "xy"},
        [("a", "x"), ("a", "y")],
    ),
    "first row is a document": HintCase(
        format_csv([("thanks", "other"), *PAIRS]), [("thanks", "other"), *PAIRS]
    ),
    "late legacy encoding": HintCase(
        format_csv([HEADER, *[("a" * 999, "x")] * 300, (RUSSIAN, "y")]).encode("cp1251"),
        [*[("a" * 999, "x")] * 300, (RUSSIAN, "y")],
    ),
    "invalid row": HintCase(format_jsonl(RECORDS) + "{\n", PAIRS),
    "weight of a product": HintCase(add_columns(["weight"], ["3 kg"]), PAIRS),
    "day first": HintCase(add_columns(["date"], ["02/01/1970"]), PAIRS, time=86_400),
    "month first": HintCase(add_columns(["date"], ["01/02/1970"]), PAIRS, (1,), 86_400),
    "excel date": HintCase(add_columns(["date"], ["25570"]), PAIRS, time=86_400),
    "compact date": HintCase(add_columns(["date"], ["19700102"]), PAIRS, time=86_400),
    "small epoch seconds": HintCase(add_columns(["date"], ["25570"]), PAIRS, (1,), 25_570),
    "date and time": HintCase(
        add_columns(["time", "date"], ["12:00", "1970-01-02"]), PAIRS, time=86_400
    ),
    "unknown time name": HintCase(add_columns(["opened"], ["1970-01-02"]), PAIRS, time=86_400),
}


@pytest.fixture
def run_reader(run, monkeypatch):
    """Return a function that gives the standard error and documents of a reading command."""
    documents = []

    def run_command(file: DocumentFile, settings: FileSettings, timed: bool = False):
        for batch in read_column_batches(file, settings, "require" if timed else "ignore", True):
            documents.extend(batch)

    def run_reader(*arguments):
        documents.clear()
        status, _, error_output = run("read", *arguments)
        return error_output, documents if status == 0 else None

    monkeypatch.setattr(cli, "COMMANDS", [*cli.COMMANDS, "read"])
    module = types.SimpleNamespace(run_command=run_command)
    monkeypatch.setitem(sys.modules, "streamsel.cli.read", module)
    return run_reader


@pytest.mark.parametrize("name", CASES)
def test_hint_gives_expected_documents(run_reader, tmp_path, name):
    case = CASES[name]
    arguments = [write_input(tmp_path / "data", case.content), *["--timed"] * bool(case.time)]
    for choice in case.choices:
        hints = re.findall(f"{FLAG}(?: {FLAG})*", run_reader(*arguments)[0])
        arguments += shlex.split(hints[choice])
    error_output, documents = run_reader(*arguments)
    assert documents, error_output
    assert [(document.content, document.label) for document in documents] == case.expected
    assert {(document.time, document.weight) for document in documents} == {(case.time, 1)}


def test_hint_nested_class_directories(run_reader, tmp_path):
    path = write_input(tmp_path / "my data", {"train/a/1.txt": "x", "train/b/1.txt": "y"})
    [directory] = shlex.split(re.search("pass (.*) instead", run_reader(path)[0])[1])
    assert [document.label for document in run_reader(directory)[1]] == ["a", "b"]


def test_every_suggested_flag_has_a_case(run_reader, tmp_path):
    package = Path(cli.__file__).parents[1]
    suggested = {
        flag
        for path in [*package.glob("files/*.py"), *package.glob("formats/*.py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"--[a-z][a-z-]+", node.value)
    }
    printed = set()
    for index, case in enumerate(CASES.values()):
        path = write_input(tmp_path / str(index), case.content)
        printed.update(
            re.findall(r"--[a-z-]+", run_reader(path, *["--timed"] * bool(case.time))[0])
        )
    # The rest are flags of the commands that read a topic.
    assert suggested - printed == {"--schema-registry", "--registry-option", "--decoder"}
