import copy
import pickle

import pytest

from streamsel import Follower, ModelFollower
from streamsel.estimators.classifier_factory import load_classifier
from streamsel.serialization.atomic_write import write_atomically
from tests.support.harness import generate_documents, wait_until
from tests.support.models import publish_model, train_classifier, write_model

DOCUMENTS = generate_documents(300, topical=10)
TEXTS = [document["text"] for document in DOCUMENTS[:20]]


@pytest.fixture(scope="module")
def classifiers():
    """Two models, whose labels differ in letter case."""
    renamed = [{**document, "label": document["label"].upper()} for document in DOCUMENTS]
    return train_classifier(DOCUMENTS), train_classifier(renamed)


def test_cold_start_then_updates(tmp_path, classifiers, caplog):
    with ModelFollower(path=tmp_path) as follower:
        assert (follower.predict_one(TEXTS[0]), follower.model_version) == (None, None)
        for version, classifier in enumerate(classifiers, 1):
            write_model(tmp_path, classifier, version)
            wait_until(lambda version=version: follower.model_version == version)
            expected = load_classifier(classifier.export())
            assert follower.predict_many(TEXTS) == classifier.predict_many(TEXTS)
            assert follower.predict_proba_many(TEXTS) == expected.predict_proba_many(TEXTS)
            assert follower.predict_proba_one(TEXTS[0]) == expected.predict_proba_one(TEXTS[0])
            assert follower.explain_one(TEXTS[0]) == expected.explain_one(TEXTS[0])
        write_atomically(tmp_path / "model" / "classifier.model", b"invalid")
        wait_until(lambda: not follower.is_up_to_date)
        assert "keeping the last good model" in caplog.text
        assert follower.predict_one(TEXTS[0]) == DOCUMENTS[0]["label"].upper()


def test_pinned_version(tmp_path, classifiers):
    for version, classifier in enumerate(classifiers, 1):
        write_model(tmp_path, classifier, version)
    with ModelFollower(path=tmp_path, version=1) as follower:
        assert follower.predict_one(TEXTS[0]) == DOCUMENTS[0]["label"]
    with pytest.raises(ValueError, match="cannot get version 3"):
        ModelFollower(path=tmp_path, version=3)


def test_invalid_file(tmp_path):
    (tmp_path / "chi2.json").write_text("{}")
    with pytest.raises(ValueError, match="not a saved"):
        ModelFollower(path=tmp_path / "chi2.json")


def test_copies_continue_following(tmp_path, classifiers):
    write_model(tmp_path, classifiers[0], 1)
    with ModelFollower(path=tmp_path) as follower:
        copies = [follower.clone(), copy.deepcopy(follower), pickle.loads(pickle.dumps(follower))]
    assert {instance.predict_one(TEXTS[0]) for instance in copies} == {DOCUMENTS[0]["label"]}
    write_model(tmp_path, classifiers[1], 2)
    wait_until(lambda: all(instance.model_version == 2 for instance in copies))


def test_pickle_omits_password(tmp_path):
    with ModelFollower(path=tmp_path, kafka={"sasl_plain_password": "made-up"}) as follower:
        assert b"made-up" not in pickle.dumps(follower)


@pytest.mark.kafka
def test_follow_topic(stream, classifiers, monkeypatch):
    monkeypatch.setattr("streamsel.estimators.follower._PUBLICATION_TIMEOUT_SECONDS", 0)
    topic = f"{stream.topic}.model"
    with ModelFollower(stream.address, topic) as follower:
        for version, classifier in enumerate(classifiers, 1):
            publish_model(stream.cluster, topic, stream.state_dir, classifier, version)
        wait_until(lambda: follower.model_version == 2)
        assert follower.predict_one(TEXTS[0]) == DOCUMENTS[0]["label"].upper()
    with ModelFollower(stream.address, topic, version=1) as pinned:
        assert pinned.predict_one(TEXTS[0]) == DOCUMENTS[0]["label"]

    stream.send_documents(DOCUMENTS)
    stream.consume()
    for wrong_topic in (stream.topic, f"{stream.topic}.vocabulary"):
        with pytest.raises(ValueError, match="not a model topic"):
            ModelFollower(stream.address, wrong_topic)
    with pytest.raises(ValueError, match=r"\['classifier'\]"):
        Follower(stream.address, topic)
