import pickle

import numpy as np
import pytest

from streamsel import Selector
from streamsel.counting import signatures
from streamsel.selection.explanation import Explainer
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(600)


def fit_selector(texts=TEXTS, labels=LABELS, **settings):
    selector = Selector(**{"k": 10**6, "min_df": "distinct", "half_life": None, **settings})
    selector.learn_many(texts, labels)
    return selector


def find_common_terms(texts):
    term_sets = {frozenset(text.split()) for text in texts}
    terms, counts = np.unique([term for terms in term_sets for term in terms], return_counts=True)
    return set(terms[counts >= 5].tolist())


def test_distinct_matches_reference():
    selector = fit_selector(TEXTS + TEXTS[:300], LABELS + LABELS[:300])
    assert set(selector.rank().terms) == find_common_terms(TEXTS)


@pytest.mark.parametrize("half_life", [None, "auto", 1000])
def test_distinct_counts_copies_once(half_life):
    selector = fit_selector(half_life=half_life)
    selector.learn_many(["ann's password is hunter"] * 8, ["c0", "c1"] * 4)
    selector.learn_one("Password is: hunter, hunter, ANN's", "c2", w=100)
    assert "hunter" not in selector.rank()
    selector.learn_many([f"hunter w{i}" for i in range(3)], ["c0"] * 3)
    assert "hunter" not in selector.rank()
    selector.learn_one("hunter w3", "c0")
    assert "hunter" in selector.rank()
    selector.min_df = 200
    assert "hunter" not in selector.rank()


def test_distinct_after_merge_and_restart():
    merged = fit_selector([], [])
    for start in range(0, 600, 50):  # Every document is in two parts.
        part = fit_selector(TEXTS[start : start + 100], LABELS[start : start + 100], min_df=1)
        merged.merge(part)
        merged = pickle.loads(pickle.dumps(merged))
    assert set(merged.rank().terms) == find_common_terms(TEXTS)


def test_distinct_after_term_eviction():
    selector = fit_selector(k=100, max_terms=500)
    for start in range(0, 600, 50):
        selector.learn_many(["secret w0"] * 20, ["c0"] * 20)
        selector.learn_many(TEXTS[start : start + 50], LABELS[start : start + 50])
    assert selector.evictions
    assert selector.table("secret", "c0").a == 240
    assert set(selector.rank(k=10**6).terms) <= find_common_terms(TEXTS)


def test_distinct_after_revert():
    selector, texts = fit_selector(), [f"hunter w{i}" for i in range(5)]
    selector.learn_many(texts, ["c0"] * 5)
    for text in texts:
        selector.revert(text, "c0")
        assert "hunter" not in selector.rank()
    selector.learn_many(texts[:1] * 5, ["c0"] * 5)
    assert "hunter" not in selector.rank()


def test_distinct_hides_rare_labels():
    selector = fit_selector()
    selector.learn_many([TEXTS[0]] * 8 + TEXTS[1:4], ["ann@example.com"] * 11)
    selector.rescore()
    assert b"example" not in selector.vocabulary.to_json()
    assert "example" not in repr(selector.explain("w0"))
    assert selector.get_publishable_classes() == selector.classes[:3]
    selector.learn_one(TEXTS[4], "ann@example.com")
    assert "ann@example.com" in dict(selector.rank().classes)


@pytest.mark.parametrize(("min_df", "is_hidden"), [(None, True), ("distinct", True), (1, False)])
def test_copy_counts_explains_rare_term_as_unseen(min_df, is_hidden):
    selector = fit_selector(min_df=min_df)

    def explain_term():
        counts = selector.copy_counts()
        return Explainer(counts.counter, counts.settings, counts.vocabulary).explain(["hunter"])

    unseen = explain_term()
    selector.learn_many(["hunter w0"] * 8, ["c0"] * 8)
    selector.rescore()
    assert (explain_term() == unseen) == is_hidden
    assert ("fewer than 5 documents" in unseen[0].reason) == is_hidden
    assert ("hunter" in selector.vocabulary) == (min_df != "distinct")


def test_add_fingerprint_saturates_on_fifth_distinct_value():
    rng = np.random.default_rng(0)
    extremes = [1, 2, 0x7FFF, 0x8000, 0x8001, 0xFF00, 0xFFFE]
    for fingerprints in rng.choice(extremes, (300, 8)).tolist():
        signature = 0
        for size, fingerprint in enumerate(fingerprints, 1):
            signature = signatures.add_fingerprint(signature, fingerprint)
            assert (signature == signatures.SATURATED) == (len(set(fingerprints[:size])) >= 5)
