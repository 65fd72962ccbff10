import json

import pytest

from streamsel import Classifier
from tests.support.harness import generate_documents
from tests.support.kafka_stream import run_cli
from tests.support.models import train_classifier, write_model

DOCUMENTS = generate_documents(600, topical=10)
TRAINING, HELD_OUT = DOCUMENTS[:500], DOCUMENTS[500:]


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def predict_file(capsys, *arguments):
    capsys.readouterr()
    assert run_cli("predict", *arguments) == 0
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def test_train_sorted_file_then_predict(tmp_path, capsys):
    training = write_records(tmp_path / "train.jsonl", sorted(TRAINING, key=lambda d: d["label"]))
    assert run_cli("train", training, "--save", "model") == 0
    texts = [document["text"] for document in HELD_OUT]
    unlabelled = write_records(tmp_path / "new.jsonl", ({"text": text} for text in texts))
    predictions = predict_file(capsys, unlabelled, "--model", "model")
    assert [item["label"] for item in predictions] == [document["label"] for document in HELD_OUT]
    assert [item["id"] for item in predictions] == list(map(str, range(1, 101)))
    expected = Classifier.load("model").predict_proba_many(texts)
    assert [item["probability"] for item in predictions] == [max(p.values()) for p in expected]


@pytest.mark.parametrize("count", [3, 30_000])
def test_id_column_and_service_environment(tmp_path, capsys, monkeypatch, count):
    """The larger file is read as columns. A row with no id gets its number."""
    monkeypatch.setenv("STREAMSEL_HTTP", "0")
    train_classifier(TRAINING).save("model")
    ids = ["", *(f"t\u2028{number}" for number in range(1, count))]
    rows = [f"{id},{DOCUMENTS[index % 600]['text']}\n" for index, id in enumerate(ids)]
    (tmp_path / "new.csv").write_text("".join(["ID,text\n", *rows]), "utf-8")
    predictions = predict_file(capsys, "new.csv", "--model", "model")
    assert [item["id"] for item in predictions] == ["1", *ids[1:]]
    assert all(item["label"] == DOCUMENTS[i % 600]["label"] for i, item in enumerate(predictions))


def test_multi_label(tmp_path, capsys):
    records = [
        {"text": f"{a['text']} {b['text']}", "labels": sorted({a["label"], b["label"]})}
        for a, b in zip(DOCUMENTS, generate_documents(600, seed=1, topical=10), strict=True)
    ]
    assert run_cli("train", write_records(tmp_path / "a.jsonl", records[:550]), "--save", "m") == 0
    predictions = predict_file(
        capsys, write_records(tmp_path / "b.jsonl", records[550:]), "--model", "m"
    )
    assert [sorted(item["label"]) for item in predictions] == [r["labels"] for r in records[550:]]
    assert all(len(item["probability"]) == len(item["label"]) for item in predictions)


@pytest.mark.parametrize(
    ("arguments", "version"),
    [(["."], 2), (["model/classifier.model"], 2), ([".", "--model-version", "1"], 1)],
)
def test_published_model_with_id_field(tmp_path, capsys, arguments, version):
    classifier = train_classifier(TRAINING)
    for number in (1, 2):
        write_model(tmp_path, classifier, number)
    file = write_records(tmp_path / "new.jsonl", [{"ticket": "a\x1b", "text": HELD_OUT[0]["text"]}])
    (item,) = predict_file(capsys, file, "--id-field", "ticket", "--model", *arguments)
    assert (item["id"], item["label"]) == ("a\x1b", HELD_OUT[0]["label"])
    assert item["model_version"] == version


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("predict a.jsonl", 2, "--model or --model-topic is required"),
        ("predict a.jsonl --model missing", 1, "missing: No such file"),
        ("predict a.jsonl --model a.jsonl", 1, "not a saved"),
        ("predict a.jsonl --model .", 1, "has no model yet"),
        ("predict a.jsonl --model-topic docs.model", 2, "--bootstrap-servers is required"),
        ("predict a.jsonl --model . --http 0", 2, "not both"),
        ("predict --model .", 2, "nothing to predict"),
        ("predict --model . --http 0 --id-from row", 2, "id_from must be"),
        ("train a.jsonl --save a.jsonl", 2, "would overwrite"),
        ("train a.jsonl --save missing/model", 2, "no directory"),
        ("train a.jsonl --save model", 1, "fewer than two classes"),
    ],
)
def test_invalid_arguments(tmp_path, capsys, arguments, status, message):
    write_records(tmp_path / "a.jsonl", DOCUMENTS[:1])
    assert run_cli(*arguments.split()) == status
    assert message in capsys.readouterr().err
