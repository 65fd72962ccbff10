import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from scipy.stats import chi2_contingency

import streamsel
from tests.support.streams import generate_topical_texts


@pytest.fixture
def write_records(tmp_path):
    def write_records(records):
        path = tmp_path / "documents.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write_records


@pytest.fixture
def mail_file(write_records):
    """Return a file that is sorted by label and has invalid timestamps."""
    texts = [("the cheap pills", 1)] * 30 + [("the pills", 0)] * 10 + [("the meeting", 0)] * 20
    return write_records(
        {"text": text, "label": label, "timestamp": "soon"} for text, label in texts
    )


def test_rank_json_matches_scipy(run, mail_file):
    status, out, err = run("rank", mail_file, "--format", "json")
    tables = {"cheap": [[30, 0], [0, 30]], "pills": [[30, 10], [0, 20]]}
    scores = {item.term: item.score for item in streamsel.Vocabulary.from_json(out)}
    for term, table in tables.items():
        assert scores[term] == pytest.approx(chi2_contingency(table, correction=False).statistic)
    assert (status, json.loads(out)["total"]) == (0, 60)
    assert "60 documents" in err


def test_rank_multiple_scores(run, mail_file):
    arguments = ["rank", mail_file, "-k", 1, "--score", "chi2", "--score", "ig"]
    header, _, row = run(*arguments).out.splitlines()
    assert header.split() == ["rank", "term", "chi2", "class", "term", "ig", "class"]
    assert row.split() == ["1", "cheap", "60", "1", "cheap", "1", "1"]
    assert [v["score"] for v in json.loads(run(*arguments, "--format", "json").out)] == [
        "chi2",
        "ig",
    ]


def test_rank_numeric_class(run, mail_file):
    ranking = json.loads(run("rank", mail_file, "--class", "0", "--format", "json").out)
    assert [item["term"] for item in ranking["terms"]] == ["meeting"]
    status, _, err = run("rank", mail_file, "--class", "spam")
    assert (status, "the classes are 0, 1" in err) == (1, True)


def test_output_escaping(run, write_records):
    terms = ["=1+1", "[red]x", "\x1b[2J", "\x9b2J", "@cmd"]
    path = write_records([{"tokens": terms, "label": "-x"}, {"tokens": ["b"], "label": "y"}] * 2)
    for command in (["rank", path], ["explain", path, "\x1b[2J"], ["rank", path, "--format=json"]):
        assert not set(run(*command).out) & {"\x1b", "\x9b"}
    assert "[red]x" in run("rank", path).out
    assert set(terms) < {t["term"] for t in json.loads(run(*command).out)["terms"]}
    rows = list(csv.DictReader(run("rank", path, "--format", "csv").out.splitlines()))
    assert {("'=1+1", "'-x"), ("'@cmd", "'-x")} < {(row["term"], row["label"]) for row in rows}


def test_rank_table_row_limit(run, write_records):
    words = " ".join(f"w{number}" for number in range(40))
    path = write_records([{"text": words, "label": "a"}, {"text": "b", "label": "b"}] * 2)
    _, out, err = run("rank", path)
    assert (len(out.splitlines()), "the first 25 of 41 terms" in err) == (27, True)
    assert len(run("rank", path, "-k", 30).out.splitlines()) == 32


def test_rank_duration_requires_times(run, write_records):
    records = [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}]
    status, out, err = run("rank", write_records(records), "--half-life", "1h")
    assert (status, out, "--time-field" in err) == (1, "", True)
    path = write_records(record | {"timestamp": 1e9 + 3600 * i} for i, record in enumerate(records))
    out = run("rank", path, "--half-life", "1h", "--format", "json").out
    assert json.loads(out)["total"] == pytest.approx(1.5)


def test_rank_unknown_score(run, mail_file):
    status, _, err = run("rank", mail_file, "--score", "chi3")
    assert (status, "chi2, ece, ig" in err) == (2, True)


def test_rank_save_to_input_path(run, mail_file):
    before = mail_file.read_bytes()
    assert run("rank", mail_file, "--save", mail_file).status == 2
    assert mail_file.read_bytes() == before


def test_explain_contingency_tables(run, mail_file):
    lines = [line.split() for line in run("explain", mail_file, "Pills", "-k", 1).out.splitlines()]
    assert lines[0][:4] == ["'pills'", "is", "not", "selected:"]
    assert ["chi2", "30"] in lines
    index = lines.index(["1", "observed", "30", "10", "0", "20"])
    assert lines[index + 1] == ["expected", "20", "20", "10", "10"]
    assert "no labelled document had" in run("explain", mail_file, "unseen").out


def test_explain_stored_settings(run, mail_file, tmp_path):
    saved = tmp_path / "state" / "snapshots" / "1.snapshot"
    saved.parent.mkdir(parents=True)
    run("rank", mail_file, "--min-df", 35, "--half-life", "1000docs", "--save", saved)
    assert streamsel.Selector.load(saved).documents == 60
    for source in (saved, tmp_path / "state"):
        arguments = ["explain", source, "cheap", "--format", "json"]
        assert "min_df is 35" in json.loads(run(*arguments).out)["reason"]
        assert json.loads(run(*arguments, "--min-df", 2).out)["selected"]
    assert "recount" in run(*arguments, "--ngrams", 2).err


def test_rank_closed_pipe(mail_file):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "streamsel", "rank", mail_file]
    root = Path(streamsel.__file__).parents[1]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=root)
    os.close(writer)
    assert result.stderr.endswith("60 documents\n")


def test_rank_exact_after_eviction(run, write_records):
    # "late" is evicted among the first class's one-off words, and then marks the second class.
    records = [{"text": f"early once{i}x" + " late" * (i == 0), "label": "a"} for i in range(300)]
    path = write_records(records + [{"text": "late", "label": "b"}] * 300)
    flags = ["--format", "json", "--max-terms", 40]
    exact = run("rank", path, "-k", 2, "--format", "json")
    assert run("rank", path, "-k", 2, *flags).out == exact.out
    assert [item["df"] for item in json.loads(exact.out)["terms"]] == [300, 301]
    assert json.loads(run("explain", path, "ONCE7X", *flags).out)["df"] == 1


def test_rank_any_thread_count(run, write_records, monkeypatch):
    records = [{"text": f"a{i % 7} b", "labels": [i % 7, "x"], "weight": 2} for i in range(300)]
    path = write_records([*records, {"text": 5, "label": 1}])
    calls = [("rank", path, "--format", "json", *flags) for flags in ([], ["--skip-bad"])]
    monkeypatch.setenv("STREAMSEL_THREADS", "1")
    expected = [run(*call) for call in calls]
    assert [result.status for result in expected] == [1, 0]
    monkeypatch.setenv("STREAMSEL_THREADS", "3")
    assert [run(*call) for call in calls] == expected


def test_rank_header_below_title(run, tmp_path):
    rows = ["Tickets;;;", "Opened;Customer message;Team;Amount"]
    rows += [
        f"0{i}.01.2024;My parcel {i} is not here;T{i % 3};{'5' * (i < 3)}" for i in range(1, 8)
    ]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    assert (
        "--text-field 'Customer message' --label-field Team" in run("rank", tmp_path / "a.csv").err
    )


def test_rank_and_explain_class_directories(run, tmp_path):
    for index in range(6):
        label, text = [("spam", "cheap pills"), ("ham", "meeting at noon")][index % 2]
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{index}.txt").write_text(text)
    assert json.loads(run("rank", tmp_path, "--format", "json").out)["total"] == 6
    assert json.loads(run("explain", tmp_path, "cheap", "--format", "json").out)["df"] == 3


def test_rank_columns_equal_rows(run, write_records, monkeypatch):
    labels = ["a", "b", 3, 3.0]
    records = [{"text": f"w{i % 97} É{i % 13}", "label": str(labels[i % 4])} for i in range(20_000)]
    records[15_000]["label"] = None
    arguments = ["rank", write_records(records), "--format", "json"]
    monkeypatch.setattr("streamsel.files.decoding.COLUMN_BLOCK_SIZE", 0)
    expected = run(*arguments)
    monkeypatch.setattr("streamsel.files.decoding.COLUMN_BLOCK_SIZE", 50_000)
    assert run(*arguments) == expected
    assert json.loads(expected.out)["total"] == 19_999


def test_rank_cached_start_imports(run, write_records):
    path = write_records([{"text": f"a{i % 2} é", "label": i % 2} for i in range(9)])
    expected = run("rank", path)  # This also caches the kernels.
    command = [sys.executable, "-X", "importtime", "-m", "streamsel", "rank", path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == expected.out
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numba" in modules
    assert not modules & {"scipy.linalg", "scipy.sparse", "pandas", "pyarrow", "kafka"}


def test_explain_file_agrees_with_rank(run, write_records):
    texts, labels = generate_topical_texts(2900)
    path = write_records([{"text": x, "label": y} for x, y in zip(texts, labels, strict=True)])
    terms = json.loads(run("rank", path, "-k", 300, "--format", "json").out)["terms"]
    for item in terms[-5:]:
        reason = run("explain", path, item["term"], "-k", 300).out.splitlines()[0]
        assert reason.endswith("the top 300 are selected.")
