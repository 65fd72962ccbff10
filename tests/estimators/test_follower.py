import copy
import gc
import json
import os
import pickle
import subprocess
import sys
import threading

import pytest

from streamsel import Follower, Selector, Tokenizer, Vocabulary
from streamsel.estimators.feeds import Payload
from streamsel.estimators.subscription import Subscription, SubscriptionState
from streamsel.serialization.archive import write_atomically
from tests.support.harness import ROOT, wait_until


def publish_vocabulary(path, word, version=1, series="a", tokenizer=None):
    selector = Selector(tokenizer=tokenizer)
    selector.learn_many([word, "other"] * 2, ["yes", "no"] * 2)
    published = {**selector.rank().to_dict(), "series": series, "version": version}
    write_atomically(path, json.dumps(published).encode())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chi2.json"


def test_cold_start_then_updates(path):
    with Follower(path=path) as follower:
        assert follower.transform_one("One two") == {"one": 1, "two": 1}
        assert follower.age is None
        publish_vocabulary(path, "one", version=5)
        wait_until(lambda: follower.transform_one("One two") == {"one": 1})
        assert follower.age < 30
        publish_vocabulary(path, "two", version=1, series="rebuilt")
        wait_until(lambda: follower.transform_one("One two") == {"two": 1})


def test_age_from_modification_time(path):
    publish_vocabulary(path, "one")
    os.utime(path, (0, path.stat().st_mtime - 1000))
    with Follower(path=path) as follower:
        assert 999 < follower.age < 1100


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [(lambda path: write_atomically(path, b"{"), "not a vocabulary"), (os.unlink, "No such file")],
    ids=["invalid", "deleted"],
)
def test_source_error_keeps_vocabulary(path, caplog, corrupt_file, message):
    publish_vocabulary(path, "one")
    with Follower(path=path) as follower:
        corrupt_file(path)
        wait_until(lambda: message in caplog.text)
        assert follower.transform_one("One two") == {"one": 1}
        publish_vocabulary(path, "two", version=2)
        wait_until(lambda: "two" in follower.vocabulary)


def test_stale_version_ignored(path):
    def open_feed(_):
        for word, version in (("one", 5), ("two", 4)):
            publish_vocabulary(path, word, version)
            yield [Payload(path.read_bytes(), 0.0)]
        yield []

    subscription = Subscription(
        open_feed, Vocabulary.from_json, SubscriptionState(), None, cold_message="", warm_message=""
    )
    subscription.start()
    assert subscription.caught_up.wait(30)
    subscription.stop()
    vocabulary = subscription.state.value
    assert (vocabulary.version, "one" in vocabulary) == (5, True)


def test_unversioned_ranking_reapplied(path):
    publish_vocabulary(path, "one", 0, "x")
    with Follower(path=path) as follower:
        for word, series in (("two", "y"), ("one", "x")):
            publish_vocabulary(path, word, 0, series)
            wait_until(lambda word=word: word in follower.vocabulary)


def test_copies_continue_following(path):
    publish_vocabulary(path, "one")
    follower = Follower(path=path)
    clone, pickled = follower.clone(), pickle.dumps(follower)
    path.unlink()
    copies = [clone, pickle.loads(pickled), copy.deepcopy(follower)]
    follower.close()
    assert all("one" in instance.vocabulary for instance in copies)
    publish_vocabulary(path, "two", version=2)
    wait_until(lambda: all("two" in instance.vocabulary for instance in copies))
    assert "one" in follower.vocabulary


def test_garbage_collection_stops_thread(path):
    before = set(threading.enumerate())
    follower = Follower(path=path)
    (thread,) = set(threading.enumerate()) - before
    del follower
    gc.collect()
    wait_until(lambda: not thread.is_alive())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_continues_following(path):
    publish_vocabulary(path, "one")
    with Follower(path=path) as follower:
        if not (child := os.fork()):
            try:
                wait_until(lambda: "two" in follower.vocabulary, 10)
                os._exit(0)
            finally:
                os._exit(1)
        publish_vocabulary(path, "two", version=2)
        assert os.waitpid(child, 0)[1] == 0


def test_tokenizer_from_vocabulary(path):
    publish_vocabulary(path, "red wine", tokenizer=Tokenizer(ngrams=2))
    assert len(Follower(path=path).transform_one("Red wine")) == 3
    publish_vocabulary(path, "A-B", tokenizer=Tokenizer(split=str.split))
    with pytest.raises(ValueError, match="split function"):
        Follower(path=path)
    assert len(Follower(path=path, split=str.split).transform_one("A-B c")) == 1


@pytest.mark.parametrize(
    "arguments",
    [{}, {"topic": "t"}, {"path": "a", "url": "http://a"}, {"url": "file:///etc"}],
)
def test_invalid_source_arguments(arguments):
    with pytest.raises(ValueError, match=r"takes one of|url must be"):
        Follower(**arguments)


def test_file_source_imports_no_kafka_or_web_library(path):
    code = f"""import sys, streamsel
streamsel.Follower(path={str(path)!r})
assert not {{"kafka", "starlette", "uvicorn", "typer"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_parameters_read_only(path):
    with Follower(path=path) as follower, pytest.raises(AttributeError, match="change score"):
        follower.score = "ig"


@pytest.mark.parametrize("source", ["", "vocabulary/chi2.json"], ids=["directory", "file"])
def test_unpublished_score(tmp_path, source, monkeypatch):
    monkeypatch.setattr("streamsel.estimators.follower._PUBLICATION_TIMEOUT_SECONDS", 0)
    (tmp_path / "vocabulary").mkdir()
    publish_vocabulary(tmp_path / "vocabulary" / "chi2.json", "one")
    with pytest.raises(ValueError, match=r"score='ig' is not published.*\['chi2'\]"):
        Follower(path=tmp_path / source, score="ig")


def test_mistyped_score_before_first_vocabulary(tmp_path):
    with pytest.raises(ValueError, match="such as 'chi2', not 'chi'"):
        Follower(path=tmp_path, score="chi")
    with Follower(path=tmp_path, score="smoothed_precision") as follower:
        assert follower.vocabulary is None
