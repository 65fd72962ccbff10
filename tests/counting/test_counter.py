import math
import random
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsel import Selector
from streamsel.documents import Document
from tests.support import streams
from tests.support.reference import Reference
from tests.support.streams import (
    generate_topical_texts,
    get_counts,
    get_scores,
    seeded,
    train_selector,
)

START = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
HOUR = 3600


def make_exact_selector(**settings):
    return Selector(**{"half_life": None, "min_df": 1, **settings})


def assert_tables(selector, documents):
    reference = Reference(documents)
    for term in [*reference.df, "unseen"]:
        for label in [*reference.classes, "unseen"]:
            expected = pytest.approx(reference.table(term, label), abs=1e-9)
            assert selector.table(term, label) == expected


@seeded
@given(streams.multi_label)
def test_table_matches_reference(documents):
    assert_tables(train_selector(make_exact_selector(), documents), documents)


@seeded
@given(streams.multi_label, st.sampled_from([0.01, 1, 7.5]))
def test_decay_by_documents(documents, half_life):
    ages = reversed(range(len(documents)))
    aged = [
        (x, y, w * 2 ** (-age / half_life)) for (x, y, w), age in zip(documents, ages, strict=True)
    ]
    assert_tables(train_selector(make_exact_selector(half_life=half_life), documents), aged)


@seeded
@given(streams.multi_label, st.randoms())
def test_decay_by_time_shuffled(documents, rng):
    # Far more half-lives than one document may jump, but with no gap in them.
    times = [START + 7 * HOUR * i for i in range(len(documents))]
    stream = list(zip(documents, times, strict=True))
    selector = make_exact_selector(half_life="1h")
    for (x, y, w), t in rng.sample(stream, len(stream)):
        selector.learn_one(x, y, w, t)
    assert_tables(selector, [(x, y, w * 2 ** ((t - times[-1]) / HOUR)) for (x, y, w), t in stream])
    assert selector.documents == len(documents)


@seeded
@given(streams.multi_label, st.integers(0, 25), st.sampled_from([None, 3, "1h"]))
def test_merge_any_split(documents, cut, half_life):
    whole, *parts = (make_exact_selector(half_life=half_life) for _ in range(3))
    for i, (x, y, w) in enumerate(documents):
        for selector in (whole, parts[i >= cut]):
            selector.learn_one(x, y, w, START + 1000 * i)
    parts[0].merge(parts[1])
    assert get_counts(parts[0]) == pytest.approx(get_counts(whole))
    assert get_scores(parts[0].rank(score="chi2_tf")) == pytest.approx(
        get_scores(whole.rank(score="chi2_tf"))
    )


def test_merge_half_life_mismatch():
    with pytest.raises(ValueError, match="half_life"):
        make_exact_selector().merge(make_exact_selector(half_life=10))


def test_table_late_term_and_class():
    selector = make_exact_selector()
    selector.learn_many(["old"] * 999 + ["new"], ["a"] * 999 + ["b"])
    assert selector.table("new", "b") == (1, 0, 0, 999)


def test_table_multi_label_and_unlabelled():
    selector = make_exact_selector()
    selector.learn_many(["foo", "bar", "foo bar", "foo"], [[1], [2], [1, 2, 1], None])
    assert selector.table("foo", 1) == (2, 0, 0, 1)
    selector.learn_one("foo", [])
    selector.learn_one("foo", {1: False, 2: True})
    assert selector.table("foo", 1) == (2, 2, 0, 1)


def test_weight_equals_copies():
    weighted = train_selector(Selector(), [("a", "x", 2), ("b", "y", 1)])
    copied = train_selector(Selector(), [("a", "x", 1), ("a", "x", 1), ("b", "y", 1)])
    assert weighted.rank() == copied.rank()
    assert weighted.rank().terms == ("a",)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"w": -1}, "w must be"),
        ({"w": math.nan}, "w must be"),
        ({"w": "2"}, "w must be"),
        ({"t": datetime(9999, 1, 1, tzinfo=UTC)}, "past the wall clock"),
        ({"t": START * 1000}, "epoch seconds"),
        ({"t": "monday"}, "t must be"),
        ({"x": None}, "a document must be"),
        ({"x": {"text": "cheap"}}, "'text' is a str"),
        ({"x": {"a": math.inf}}, "'a' must be finite"),
        ({"y": object()}, "a label must be"),
        ({"y": [1, 0, 0]}, "indicator vector"),
        ({"y": list(range(10_001))}, "10,001 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_learn_invalid_document_is_atomic(bad, cause):
    selector = train_selector(make_exact_selector(half_life="1h"), [("a", "x", 1), ("b", "y", 1)])
    before = get_counts(selector)
    good = {"x": "c", "y": "z", "w": 1, "t": START}
    with pytest.raises((TypeError, ValueError), match=cause):
        selector.learn_one(**{**good, **bad})
    with pytest.raises((TypeError, ValueError), match=cause):
        selector.learn_many(*([good[name]] * 5000 + [bad.get(name, good[name])] for name in good))
    assert (get_counts(selector), selector.classes) == (before, ["x", "y"])


def test_zero_and_missing_values_are_absent():
    selector = train_selector(
        make_exact_selector(), [({"zero": 0, "nan": math.nan, "none": None, "minus": -2}, "x", 1)]
    )
    assert selector.rank().terms == ("minus",)


def test_decay_no_overflow():
    rng = random.Random(0)
    documents = [({rng.choice("abc"): 1}, [rng.choice("xy")], 1) for _ in range(10_000)]
    selector = make_exact_selector(half_life=2)
    selector.learn_many([x for x, _, _ in documents], [y for _, y, _ in documents])
    aged = [(x, y, 2 ** (-age / 2)) for age, (x, y, _) in enumerate(reversed(documents))]
    assert_tables(selector, aged)


def test_score_fully_decayed_class():
    selector = make_exact_selector(half_life=10)
    selector.learn_many(["gone the"] * 100 + ["here the", "the"] * 250, ["a"] * 100 + ["b"] * 500)
    assert min(selector.table("the", "a") + selector.table("gone", "b")) >= 0
    for score in ("chi2", "ig", "ece", "bns"):
        assert set(get_scores(selector.rank(score=score)).values()) == {0}


@pytest.mark.parametrize("position", [0, 1, 100])
@pytest.mark.parametrize("outlier", [0, time.time()], ids=["1970", "today"])
def test_decay_outlier_time(outlier, position):
    times = [START + 60 * i for i in range(300)]
    selector, clean = make_exact_selector(half_life="1h"), make_exact_selector(half_life="1h")
    for i, t in enumerate(times):
        if i == position:
            selector.learn_one("outlier", "x", t=outlier)
        for each in (selector, clean):
            each.learn_one("early" if i < 100 else "late", "xy"[i % 2], t=t)
    for term in ("early", "late"):
        assert selector.table(term, "x").a == pytest.approx(clean.table(term, "x").a)
    assert selector.documents == 301


def test_vocabulary_retained_after_pause():
    selector = make_exact_selector(k=50, half_life=timedelta(hours=1), rescore_every=10)
    texts, labels = generate_topical_texts(1000)
    selector.learn_many(texts, labels, t=[START + i for i in range(1000)])
    before, resumed = selector.vocabulary, START + 100 * HOUR
    for i in range(40):
        selector.learn_one(f"new{i % 2}", labels[i], t=resumed + i)
        selector.rescore()
        assert len(selector.vocabulary.diff(before).left) < 10
    assert selector.table("new0", "c0").a + selector.table("new0", "c0").b == pytest.approx(
        20, 0.01
    )
    assert selector.rank().total == pytest.approx(40, 0.01)
    selector.learn_many(["new0", "new1"] * 200, ["c0", "c1"] * 200, t=[resumed + 50] * 400)
    assert selector.vocabulary.terms[:2] == ("new0", "new1")


def test_decay_missing_time():
    selector = make_exact_selector(half_life="1h")
    selector.learn_many(["a", "b", "c"], ["x"] * 3, t=[START, START + HOUR, None])
    assert get_scores(selector.rank(score="df")) == {"a": 0.5, "b": 1, "c": 1}


@seeded
@given(streams.multi_label, st.sampled_from([None, "auto", 3, "1h"]))
def test_revert_restores_counts(documents, half_life):
    selector = make_exact_selector(half_life=half_life)
    for i, (x, y, w) in enumerate(documents):
        selector.learn_one(x, y, w, START + 600 * i)
    before = get_counts(selector)
    mislabelled = {"x": {"a": 2, "new": 1}, "y": ["w", "new"], "w": 2, "t": START}
    selector.learn_one(**mislabelled)
    selector.revert(**mislabelled)
    assert get_counts(selector) == pytest.approx(before)
    assert selector.documents == len(documents)


@pytest.mark.parametrize("half_life", [None, "auto", "1h"])
@pytest.mark.parametrize("weight", [1e6, 1e9 + 0.5, 1e12])
def test_revert_large_weight(half_life, weight):
    selector = Selector(half_life=half_life)
    selector.learn_many(*generate_topical_texts(300), t=[START] * 300)
    expected = get_counts(selector)
    document = {"x": " ".join(f"w{i}" for i in range(500)), "y": "c0", "w": weight, "t": START}
    selector.learn_one(**document)
    selector.revert(**document)
    assert get_counts(selector) == expected


def test_revert_decayed_documents():
    selector = Selector(half_life=20)
    selector.learn_many(["cheap pills", "the meeting"] * 1050, ["spam", "ham"] * 1050)
    for _ in range(100):
        selector.revert("cheap pills", "spam")
    assert (selector.documents, selector.table("cheap", "spam").a) == (2000, 0)
    with pytest.raises(ValueError, match="no such document"):
        selector.revert("never seen", "spam")


def test_retraction_and_edited_correction():
    selector = make_exact_selector()
    selector.learn_many(["a b", "c d", "e"], ["x", "x", "y"])
    selector.learn_documents(
        [
            Document("a b", None, previous_label="x"),
            Document("c f", "y", previous_label="x", previous_content="c d"),
        ]
    )
    expected = train_selector(make_exact_selector(), [("e", "y", 1), ("c f", "y", 1)])
    assert get_counts(selector) == get_counts(expected)


def test_revert_after_eviction():
    selector = make_exact_selector(k=2, max_terms=50)
    selector.learn_one("lost kept", "x")
    selector.learn_many([f"kept once{i}" for i in range(300)], ["y"] * 300)
    selector.learn_one("lost", "y")
    selector.revert("lost kept", "x")
    assert selector.table("lost", "y") == (1, 0, 300, 0)
    assert selector.table("kept", "x") == (0, 300, 0, 1)
    for label in ("x", "never"):
        with pytest.raises(ValueError, match=f"no such document .* label '{label}'"):
            selector.revert("kept", label)


def test_revert_unknown_document():
    selector = train_selector(make_exact_selector(), [("c", "x", 1), ("c", "x", 2)])
    with pytest.raises(ValueError, match="no such document"):
        selector.revert("c d", "x")
    selector.learn_documents([Document("a b", "y", previous_label="x")])
    assert selector.table("c", "x") == (3, 0, 0, 1)


def test_correction_uses_document_time():
    mislabelled, expected = make_exact_selector(half_life="1h"), make_exact_selector(half_life="1h")
    later = Document("b", "ham", time=START + HOUR)
    mislabelled.learn_documents(
        [
            Document("a", "ham", time=START),
            later,
            Document("a", "spam", time=START, previous_label="ham"),
        ]
    )
    expected.learn_documents([Document("a", "spam", time=START), later])
    assert get_counts(mislabelled) == pytest.approx(get_counts(expected))
    assert mislabelled.documents == 2


def generate_unique_texts(size, words, offset=0):
    return [" ".join(f"u{i:x}x{j}" for j in range(words)) for i in range(offset, offset + size)]


def test_eviction_keeps_informative_terms_exact():
    selector, sizes = make_exact_selector(k=100, max_terms=10_000), []
    for start in range(0, 50_000, 5000):
        texts = [
            f"{text} {'cheap' if i % 2 else 'meeting'}"
            for i, text in enumerate(generate_unique_texts(5000, 20, start))
        ]
        selector.learn_many(texts, ["ham", "spam"] * 2500)
        sizes.append(selector._raw_memory_usage)
        assert selector.n_terms < 11_000
    assert max(sizes) < 2 * sizes[0]
    assert selector.table("cheap", "spam") == (25_000, 0, 0, 25_000)


def test_eviction_emerging_term():
    selector = make_exact_selector(k=20, max_terms=1000)
    old = [" ".join(f"old{(i * 10 + j) % 990}" for j in range(10)) for i in range(5000)]
    selector.learn_many(old, ["x", "y"] * 2500)
    texts = [
        text + " emerging" * (i % 10 == 0) for i, text in enumerate(generate_unique_texts(4000, 5))
    ]
    selector.learn_many(texts, ["x", "y"] * 2000)
    assert selector.vocabulary.terms[0] == "emerging"


def test_eviction_protects_selected_terms():
    selector = make_exact_selector(k=1, max_terms=100, aggregate="max", always_keep=["dull"])
    selector.k = 2
    selector.learn_many(["rare dull", "rare"], ["tiny", "tiny"])
    selector.learn_many(
        [text for text in generate_unique_texts(300, 5) for _ in range(4)], ["x", "y"] * 600
    )
    assert selector.evictions > 1000
    assert selector.table("rare", "tiny") == (2, 0, 0, 1200)
    assert selector.table("dull", "tiny").a == 1
