import collections
import random
import stat

import numpy as np
import pytest

from streamsel import Classifier, DriftMonitor, LabelJoiner, Selector
from streamsel.documents import Document
from streamsel.errors import CorruptStateError, StreamselError
from tests.support.topics import TOPICS, generate_texts

DAY = 86_400.0


@pytest.fixture
def joiner():
    with LabelJoiner() as joiner:
        yield joiner


def get_labels(documents):
    return [(document.previous_label, document.label) for document in documents]


def add_records(joiner, records):
    documents, timestamps, is_label = zip(*records, strict=True)
    return joiner.add_batch(documents, np.array(timestamps, float), np.array(is_label))[0]


def advance_clock(joiner, seconds):
    for index in range(5):
        joiner.add_document(f"clock-{seconds}-{index}", "tick", t=seconds)


def test_label_is_counted_at_document_time(joiner):
    assert joiner.add_document(1, "cheap pills", w=2, t=100) == [
        Document("cheap pills", None, 2, 100, id="1")
    ]
    assert joiner.add_label(1, "spam", t=160) == [
        Document("cheap pills", "spam", 2, 100, id="1", is_late_label=True)
    ]
    assert (joiner.counts.joined, joiner.counts.delay_seconds) == (1, 60)


def test_repeat_correction_and_retraction(joiner):
    joiner.add_document("a", "text", t=0)
    steps = [("x", 1), ("x", 5), ("y", 3), ("y", 6), (None, 7), (None, 8), ("x", 9)]
    assert [get_labels(joiner.add_label("a", y, t)) for y, t in steps] == [
        [(None, "x")], [], [], [("x", "y")], [("y", None)], [], [(None, "x")],
    ]  # fmt: skip
    assert joiner.add_document("a", "other text", t=10) == []


def test_label_before_document(joiner):
    assert joiner.add_label("a", ["x", "y"], t=5) + joiner.add_label("a", "older", t=4) == []
    assert joiner.counts.pending_labels == 1
    assert joiner.add_document("a", ["token"], t=9) == [
        Document(["token"], ("x", "y"), 1, 9, id="a")
    ]
    assert joiner.add_label("a", ["y", "x"], t=10) == []
    assert (joiner.counts.pending_labels, joiner.counts.pending_documents) == (0, 0)


def test_expiry(joiner):
    joiner.add_document("late", "text", t=0)
    joiner.add_document("never", "text", t=0)
    joiner.add_label("orphan", "x", t=0)
    assert joiner.add_label("late", "x", t=7 * DAY + 1) == []
    assert (joiner.counts.unmatched, joiner.counts.expired) == (1, 0)
    advance_clock(joiner, 8 * DAY)
    counts = joiner.counts
    assert (counts.unmatched, counts.expired) == (2, 2)
    assert (counts.pending_documents, counts.pending_labels) == (5, 0)
    assert joiner.add_label("never", "x", t=DAY / 2) == []
    assert (counts.unmatched, counts.pending_labels) == (3, 0)


def test_one_future_timestamp_expires_nothing(joiner):
    advance_clock(joiner, 0)
    joiner.add_document("a", "text", t=1)
    joiner.add_document("wrong clock", "text", t=1000 * DAY)
    advance_clock(joiner, 2)
    assert get_labels(joiner.add_label("a", "x", t=3)) == [(None, "x")]


def test_refused_label_is_not_subtracted(joiner):
    joiner.add_document("a", "text", t=0)
    (refused,) = joiner.add_label("a", "refused", t=1)
    joiner.undo_label(refused)
    assert get_labels(joiner.add_label("a", "x", t=2)) == [(None, "x")]


def test_roll_back_to_commit(tmp_path):
    path = tmp_path / "join.sqlite"
    with LabelJoiner(path) as joiner:
        joiner.add_document("a", "text \ud83d", t=0)
        first = joiner.commit()
        joiner.add_label("a", "x", t=1)
        second = joiner.commit()
        joiner.add_label("a", "uncommitted", t=2)
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    with LabelJoiner(path) as joiner:
        assert get_labels(joiner.add_label("a", "y", t=3)) == [("x", "y")]
        assert joiner.roll_back(first)
        assert joiner.add_label("a", "z", t=0.5) == [
            Document("text \ud83d", "z", 1, 0, id="a", is_late_label=True)
        ]
        assert joiner.counts.joined == 1
        assert not joiner.roll_back(second)


def test_expired_entries_are_deleted_with_their_commits(tmp_path):
    with LabelJoiner(tmp_path / "join.sqlite") as joiner:
        joiner.add_document("a", "a private text", t=0)
        token = joiner.commit()
        advance_clock(joiner, 9 * DAY)
        joiner.commit()
        assert joiner.roll_back(joiner.commit())
        assert not joiner.roll_back(token)
    assert b"private" not in (tmp_path / "join.sqlite").read_bytes()


def test_invalid_arguments(tmp_path):
    (tmp_path / "other").write_bytes(b"not a database" * 100)
    with pytest.raises(CorruptStateError, match="not a join store"):
        LabelJoiner(tmp_path / "other")
    with pytest.raises(ValueError, match="window must be a duration"):
        LabelJoiner(window="100docs")


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_final_labels_in_any_order(joiner, seed):
    rng = random.Random(seed)
    texts = {str(id): f"w{rng.randrange(5)} w{rng.randrange(5, 9)}" for id in range(60)}
    records = [(Document(x, time=0, id=id), 0, False) for id, x in [*texts.items()] * 2]
    final_labels = {}
    for timestamp in range(1, 150):
        id, label = str(rng.randrange(70)), rng.choice(["x", "y", "z", None])
        final_labels[id] = label
        records += [(Document("", label, id=id), timestamp, True)] * rng.randint(1, 2)
    rng.shuffle(records)
    selector = Selector(half_life=None)
    while records:
        size = rng.randint(1, 40)
        selector.learn_documents(add_records(joiner, records[:size]))
        del records[:size]

    labelled = {id: y for id, y in final_labels.items() if y and id in texts}
    expected = collections.Counter((w, y) for id, y in labelled.items() for w in texts[id].split())
    cells = [(f"w{index}", y) for index in range(9) for y in "xyz"]
    assert {cell: selector.table(*cell).a for cell in cells} == {c: expected[c] for c in cells}
    assert joiner.counts.pending_documents == len(texts) - len(labelled)
    assert joiner.counts.pending_labels == sum(map(bool, final_labels.values())) - len(labelled)


@pytest.mark.parametrize("uses_classifier", [False, True])
def test_monitor_does_not_take_late_labels_for_traffic(uses_classifier):
    topics = [*TOPICS, "chess"] * 1200
    texts = generate_texts(topics)
    texts[9::10] = [""] * 600
    # A review of old documents: those of one topic, of which half have no text.
    reviewed = [index for index, topic in enumerate(topics[:4000]) if topic == "chess"]
    with LabelJoiner() as joiner:
        documents = [d for id, text in enumerate(texts) for d in joiner.add_document(id, text)]
        documents += [d for id in reviewed for d in joiner.add_label(id, "game")]

    def list_alarm_kinds():
        monitor = DriftMonitor(selector := Selector())
        (Classifier(selector) if uses_classifier else selector).learn_documents(documents)
        return {alarm.kind for alarm in monitor.alarms}

    assert list_alarm_kinds() == set()
    for document in documents:
        document.is_late_label = False
    assert len(list_alarm_kinds()) == 2


def test_full_disk_is_an_error_that_names_the_store(tmp_path):
    with LabelJoiner(tmp_path / "join") as joiner:
        joiner._store._connection.execute("PRAGMA max_page_count = 20")
        with pytest.raises(StreamselError, match=r"cannot write the join store \(.* is full\)"):
            joiner.add_document(1, "x" * 10**6)
