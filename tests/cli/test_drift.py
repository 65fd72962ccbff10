import json

import pytest

from streamsel import Selector
from tests.support.topics import generate_steady_stream, generate_texts, swap_labels

TEXTS, LABELS = generate_steady_stream(1500)


def write_records(path, texts, labels=None):
    records = [{"text": text, "timestamp": 1.6e9 + 60 * i} for i, text in enumerate(texts)]
    for record, label in zip(records, labels or (), strict=False):
        record["label"] = label
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_drift_json_label_swap(run, tmp_path):
    file = write_records(tmp_path / "news.jsonl", TEXTS, swap_labels(LABELS, 1000))
    status, out, _ = run("drift", file, "-k", 50, "--format", "json")
    report = json.loads(out)
    (alarm,) = report["alarms"]
    assert (status, report["documents"]) == (0, 1500)
    assert 1000 < alarm["document"] < 1060
    assert alarm["time"] == 1.6e9 + 60 * alarm["document"]
    assert alarm["terms"][0].startswith(("sport", "trade"))
    assert [entry["document"] for entry in report["history"] if entry["changed_class"]][-1] > 1000


def test_drift_unlabelled_escapes_terms(run, tmp_path):
    tokens = [text.split() for text in TEXTS]
    file = tmp_path / "tokens.jsonl"
    file.write_text(
        "\n".join(
            json.dumps({"tokens": t + ["\x1b[2J"] * (i >= 1000)}) for i, t in enumerate(tokens)
        )
    )
    status, out, _ = run("drift", file)
    assert status == 0
    assert "(since 1,000). Terms surged: \\x1b[2J" in out
    assert "\x1b" not in out
    assert out.endswith("1 alarm in 1,500 documents\n")


def test_drift_empty_texts_critical(run, tmp_path):
    file = write_records(tmp_path / "news.jsonl", TEXTS[:1000] + [""] * 500, LABELS)
    status, out, _ = run("drift", file)
    assert status == 0
    assert out.startswith(
        "[critical] Document 1,199, 2020-09-14 08:25 UTC (since 1,000). Texts are"
    )


def test_drift_no_alarms(run, tmp_path):
    file = write_records(tmp_path / "news.jsonl", TEXTS, LABELS)
    assert run("drift", file)[:2] == (0, "0 alarms in 1,500 documents\n")
    status, _, err = run("drift", file, "--false-alarm-rate", 3)
    assert (status, "false_alarm_rate" in err or "false-alarm-rate" in err) == (2, True)


@pytest.fixture
def vocabularies(tmp_path):
    old, new = Selector(k=20), Selector(k=20)
    old.learn_many(TEXTS, LABELS)
    topics = [label.replace("travel", "chess") for label in LABELS]
    new.learn_many(generate_texts(topics), swap_labels(topics, 0))
    (tmp_path / "old.json").write_bytes(old.rank().to_json())
    new.save(tmp_path / "new.selector")
    return tmp_path / "old.json", tmp_path / "new.selector"


def test_diff_vocabulary_and_selector(run, vocabularies):
    change = json.loads(run("diff", *vocabularies, "--format", "json").out)
    assert "chess0" in change["entered"]
    assert "travel0" in change["left"]
    assert ["sport0", "sport", "trade"] in change["changed_class"]
    status, out, _ = run("diff", *vocabularies, "--rows", 1)
    assert status == 0
    assert f"overlap {change['overlap']:.1%}" in out
    assert "new classes: chess" in out
    assert "chess0" in out
    assert "chess1" not in out


def test_diff_invalid_file(run, vocabularies, tmp_path):
    for path in (write_records(tmp_path / "news.jsonl", TEXTS[:3]), tmp_path / "missing.json"):
        status, _, err = run("diff", vocabularies[0], path)
        assert (status, path.name in err) == (1, True)
