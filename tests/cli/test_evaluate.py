import json
from datetime import timedelta

import pytest
from river import evaluate, feature_extraction, metrics, naive_bayes

from streamsel import Classifier, Selector
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(1200)
TIMES = [1e9 + 60 * i for i in range(len(TEXTS))]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def file(tmp_path):
    rows = zip(TEXTS, LABELS, TIMES, strict=True)
    return write_records(
        tmp_path / "a.jsonl", [{"text": x, "label": y, "timestamp": t} for x, y, t in rows]
    )


def run_evaluate(run, *arguments):
    result = run("evaluate", *arguments, "--format", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def compute_river_metrics(model, samples=None, **keywords):
    metric = metrics.Accuracy() + metrics.MacroF1() + metrics.CrossEntropy()
    evaluate.progressive_val_score(
        samples or zip(TEXTS, LABELS, strict=True), model, metric, **keywords
    )
    accuracy, macro_f1, log_loss = metric.get()
    return pytest.approx([1 - accuracy, macro_f1, log_loss])


def get_metrics(result):
    return [result["error"], result["macro_f1"], result["log_loss"]]


@pytest.mark.parametrize(("flag", "delay"), [("none", None), ("50docs", 50), ("2h", 120)])
def test_evaluate_matches_river(run, file, flag, delay):
    result = run_evaluate(run, file, "-k", 100, "--delay", flag, "--baseline")
    classifier, baseline = result["models"]
    assert result["documents"] == 1200
    assert get_metrics(result) == get_metrics(classifier)
    assert get_metrics(classifier) == compute_river_metrics(
        Classifier(Selector(k=100)), delay=delay
    )
    peer = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    assert get_metrics(baseline) == compute_river_metrics(peer, delay=delay)
    assert (classifier["terms"], baseline["terms"]) == (100, peer[-1].n_terms)


def test_evaluate_event_times(run, file):
    samples = [(x, y, {"t": t}) for x, y, t in zip(TEXTS, LABELS, TIMES, strict=True)]
    model = Classifier(Selector(half_life=timedelta(hours=1)))
    assert get_metrics(run_evaluate(run, file, "--half-life", "1h")) == compute_river_metrics(
        model, samples
    )


def test_evaluate_no_label_leakage(run, tmp_path):
    labels = generate_topical_texts(1200, seed=1)[1]
    records = [{"text": f"own{i} own{i}", "label": label} for i, label in enumerate(labels)]
    assert (
        run_evaluate(run, write_records(tmp_path / "a.jsonl", records), "--min-df", 1)["error"]
        > 0.6
    )


def test_evaluate_parameter_grid(run, file):
    models = run_evaluate(run, file, "-k", "10,100", "--score", "chi2", "--score", "ig")["models"]
    assert [m["model"] for m in models] == ["chi2, k=10", "chi2, k=100", "ig, k=10", "ig, k=100"]
    assert get_metrics(models[2]) == compute_river_metrics(Classifier(Selector(k=10, score="ig")))
    assert 0 < models[0]["model_bytes"] < models[1]["model_bytes"]


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ([], Classifier()),
        (["--ngrams", 1], Classifier(Selector())),
        (["--class-weight", "balanced"], Classifier(class_weight="balanced")),
    ],
)
def test_evaluate_features(run, file, flags, model):
    result = run_evaluate(run, file, *flags)
    report = metrics.ClassificationReport()
    evaluate.progressive_val_score(zip(TEXTS, LABELS, strict=True), model, report)
    assert len(result["classes"]) == 3
    for row in result["classes"]:
        expected = [
            metric(report.cm, row["label"]).get() for metric in (metrics.Precision, metrics.Recall)
        ]
        assert [row["precision"], row["recall"]] == pytest.approx(expected)


def test_evaluate_multi_label(run, tmp_path):
    label_sets = [[label, "extra"][: index % 3] for index, label in enumerate(LABELS)]
    records = [
        {"text": f"{x} {' '.join(y)}", "labels": y} for x, y in zip(TEXTS, label_sets, strict=True)
    ]
    path = write_records(tmp_path / "a.jsonl", records)
    result = run_evaluate(run, path)
    assert {row["label"] for row in result["classes"]} == {"c0", "c1", "c2", "extra"}
    assert result["micro_f1"] > 0.9
    assert get_metrics(run_evaluate(run, path, "--delay", "1docs")) == pytest.approx(
        get_metrics(result)
    )


def test_evaluate_error_curve(run, file):
    (model,) = run_evaluate(run, file)["models"]
    ends, errors = zip(*model["curve"], strict=True)
    total = sum(e * (end - start) for e, start, end in zip(errors, (0, *ends), ends, strict=False))
    assert (ends[-1], len(ends)) == (1200, 38)
    assert total == pytest.approx(model["error"] * model["scored"])


def test_evaluate_table_and_plot(run, file, tmp_path):
    error = run_evaluate(run, file)["error"]
    result = run("evaluate", file, "--plot", tmp_path / "error.svg")
    assert str(round(100 * error, 2)) in result.out.splitlines()[-1].split()
    assert f"recommended: {error:.2%}" in (tmp_path / "error.svg").read_text()


def test_evaluate_tokens_and_missing_labels(run, tmp_path):
    records = [{"tokens": [], "label": "x"}, {"tokens": ["a"]}]
    records += [{"tokens": ["a"], "label": "x"}, {"tokens": ["b"], "labels": ["y"]}] * 20
    for model in run_evaluate(run, write_records(tmp_path / "a.jsonl", records), "--baseline")[
        "models"
    ]:
        assert (model["documents"], model["terms"]) == (41, 2)
        assert model["error"] < 0.2


@pytest.mark.parametrize(
    ("second", "flags", "status", "message"),
    [
        ({"labels": ["x", "y"]}, ["--baseline"], 2, "these are multi-label"),
        ({"label": "y", "previous_label": "x"}, [], 1, "document 2: it corrects"),
        ({"label": "y"}, ["--delay", "5docs"], 1, "no prediction to score"),
        ({"label": "y"}, ["--delay", "1h"], 1, "time"),
        ({"label": "y"}, ["--delay", "5"], 2, "with a unit"),
        ({"label": "y"}, ["-k", "0"], 2, "k must be"),
        ({"label": "y"}, ["--plot", "a.jsonl"], 2, ".png"),
    ],
)
def test_evaluate_invalid_input(run, tmp_path, second, flags, status, message):
    path = write_records(
        tmp_path / "a.jsonl", [{"text": "a", "label": "x"}, {"text": "b", **second}]
    )
    result = run("evaluate", path, *flags)
    assert (result.status, result.out) == (status, "")
    assert message in result.err.splitlines()[-1]
