"""`consume --classifier`."""

import shutil

import pytest

from streamsel import Classifier, Selector
from streamsel.estimators.classifier_factory import load_classifier
from streamsel.runtime.checkpoints import StateError
from streamsel.serialization.published_model import MODEL_NAME, PublishedModel, open_model_directory
from tests.support.harness import generate_documents, wait_until
from tests.support.kafka_stream import http_get

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(700, topical=30)
PROBES = [document["text"] for document in DOCUMENTS[600:]]


def read_published_model(stream):
    path = open_model_directory(stream.state_dir / "model").get_path(MODEL_NAME)
    return PublishedModel.from_bytes(path.read_bytes())


def test_model_equals_in_process_model_after_restart_and_lost_volume(stream):
    versions = []
    for start in (0, 200, 400):
        stream.send_documents(DOCUMENTS[start : start + 200])
        shutil.rmtree(stream.state_dir) if start == 400 else None
        stream.consume(Selector(), classifier=True)
        versions.append(read_published_model(stream).version)
    assert versions == sorted(set(versions))
    assert stream.read_records(".model")[-1].value.count(b'"documents":600') == 1

    expected = Classifier()
    expected.learn_many(*zip(*((d["text"], d["label"]) for d in DOCUMENTS[:600]), strict=True))
    served = load_classifier(read_published_model(stream).data)
    exported = load_classifier(expected.export())
    for actual, reference in zip(
        served.predict_proba_many(PROBES), exported.predict_proba_many(PROBES), strict=True
    ):
        assert actual == pytest.approx(reference)


def test_live_scores_and_private_terms(stream):
    private = {"text": "zebulon quixote", "label": "private label"}
    stream.send_documents([*DOCUMENTS[:300], *[private] * 8])
    with stream.create_service(Selector(), classifier=True, http="0") as service:
        stream.wait_for_documents(308)
        metrics = http_get(f"{service.url}/metrics")[2]
        assert '"macro_f1":' in wait_until(lambda: http_get(f"{service.url}/dashboard/data")[2])
    values = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if line[0] != "#")
    # The first documents are predicted by an untrained model, so some are wrong.
    assert 0.8 < float(values["streamsel_model_accuracy"]) < 1
    assert float(values['streamsel_model_recall{class="class0"}']) > 0.8
    assert "private" not in metrics
    served = load_classifier(read_published_model(stream).data)
    assert "private label" not in served.predict_proba_one(private["text"])
    assert not served.explain_one(private["text"])


def test_stored_classifier_is_discarded_only_on_request(stream):
    stream.send_documents(DOCUMENTS[:50])
    stream.consume(classifier=True)
    with pytest.raises(StateError, match="--no-classifier to discard"):
        stream.consume()
    with pytest.raises(StateError, match="needs a new one"):
        stream.consume(classifier=True, multi_label=True)
    stream.consume(classifier=False)
    stream.send_documents([{**d, "label": [d["label"], "all"]} for d in DOCUMENTS[50:300]])
    stream.consume(classifier=True, multi_label=True)
    assert load_classifier(read_published_model(stream).data).predict_one(PROBES[0])["all"]
