import pytest

from streamsel import Follower
from tests.support.harness import generate_documents, wait_until

pytestmark = pytest.mark.kafka


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr("streamsel.estimators.follower._PUBLICATION_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("streamsel.estimators.topic_feeds._DIAGNOSIS_INTERVAL_SECONDS", 0)


def test_wrong_topic_or_score(stream, caplog):
    stream.send_documents(generate_documents(200), partitions=2)
    stream.consume()
    for score in ("chi", "ig"):
        with pytest.raises(ValueError, match=rf"score='{score}' is not published.*\['chi2'\]"):
            stream.open_follower(score=score)
    with pytest.raises(
        ValueError, match=rf"not a vocabulary topic; use '{stream.topic}.vocabulary'"
    ):
        Follower(stream.address, stream.topic)
    with Follower(stream.address, f"{stream.topic}.vocab") as follower:
        assert follower.vocabulary is None
    assert f"does not exist; similar topics: '{stream.topic}.vocabulary'" in caplog.text

    # Invalid records at the end of a vocabulary topic do not make it another kind of topic.
    stream.send_raw([b"invalid"] * 600, ".vocabulary")
    assert stream.open_follower().vocabulary.documents == 200


def test_empty_topic_later_receives_documents(stream, caplog):
    stream.create_topic()
    with Follower(stream.address, stream.topic) as follower:
        stream.send_documents(generate_documents(10))
        wait_until(lambda: "is not a vocabulary topic" in caplog.text)
        assert follower.vocabulary is None
