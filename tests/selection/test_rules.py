import itertools
import random

import numpy as np
import pytest
from scipy import stats

from streamsel import Selector
from tests.support.streams import generate_topical_texts, get_scores, train_selector


@pytest.fixture
def spam_selector():
    selector = Selector()
    selector.learn_many(["the cheap"] * 20 + ["the meeting"] * 20, ["spam"] * 20 + ["ham"] * 20)
    return selector


def fit_selector(texts, labels, **settings):
    selector = Selector(**{"half_life": None, **settings})
    selector.learn_many(texts, labels)
    return selector


def test_rank_dependent_and_independent_terms(spam_selector):
    assert get_scores(spam_selector.rank()) == {"cheap": 40, "meeting": 40, "the": 0}
    assert [item.label for item in spam_selector.rank(k=2)] == ["spam", "ham"]
    assert spam_selector.rank(label="spam").terms == ("cheap",)


def test_rank_k_above_term_count(spam_selector):
    assert len(spam_selector.rank(k=10**9)) == 3


def test_rank_unknown_label_error(spam_selector):
    with pytest.raises(ValueError, match="label 'Spam'; the classes are 'ham', 'spam'"):
        spam_selector.rank(label="Spam")


@pytest.mark.parametrize(
    "setting",
    [
        {"k": 0},
        {"k": -1},
        {"k": 1.5},
        {"half_life": 0},
        {"half_life": "soon"},
        {"score": "chi"},
        {"aggregate": "sum"},
        {"min_df": 0},
        {"percentile": 101},
        {"p_value": 0},
        {"margin": -1},
        {"rescore_every": "5"},
        {"never_keep": "word"},
        {"tokenizer": 5},
    ],
    ids=str,
)
def test_selector_invalid_setting_error(setting):
    [name] = setting
    with pytest.raises(ValueError, match=f"^{name} must be "):
        Selector(**setting)


@pytest.mark.parametrize("score", ["chi2", "ig", "bns"])
@pytest.mark.parametrize("aggregate", ["mean", "round_robin"])
def test_rank_order_invariance(score, aggregate):
    documents = list(zip(*generate_topical_texts(300), strict=True))
    settings = {"k": 150, "min_df": 1, "score": score, "aggregate": aggregate}
    shuffled = fit_selector(*zip(*documents, strict=True), **settings)
    by_label = fit_selector(
        *zip(*sorted(documents, key=lambda d: d[1], reverse=True), strict=True), **settings
    )
    assert shuffled.rank().to_json() == by_label.rank().to_json()


def test_rank_ties_sorted_by_term():
    words = [f"{n:x}é" for n in random.Random(0).sample(range(10**6), 3000)]
    selector = fit_selector([words, []], ["x", "y"], min_df=1)
    for k in (1, 7, 3000):
        assert selector.rank(k=k).terms == tuple(sorted(words)[:k])


def test_rank_zero_p_values_sorted_by_score():
    documents = [("z a", "x", 1e5), ("z", "x", 1e3), ("", "y", 1e5)]
    selector = train_selector(Selector(p_value=0.01), documents)
    assert selector.explain("a").p_value == selector.explain("z").p_value == 0
    assert selector.rank().terms == ("z", "a")


def test_min_df_compares_undecayed_documents():
    selector = fit_selector(
        ["old", "old", "once"] + ["new"] * 50, ["x", "y"] * 26 + ["x"], half_life=5
    )
    assert set(selector.rank().terms) == {"old", "new"}


def test_round_robin_low_scoring_class():
    texts = ["a1 a2 a3"] * 50 + ["b1 b2 b3"] * 50 + ["c1"] * 3 + [""] * 20
    labels = ["a"] * 50 + ["b"] * 50 + ["c"] * 23
    assert "c1" not in fit_selector(texts, labels, k=4, aggregate="max").rank()
    assert fit_selector(texts, labels, k=4, aggregate="round_robin").rank().terms == (
        "a1",
        "b1",
        "c1",
        "a2",
    )


def test_round_robin_interleaves_class_rankings():
    selector = fit_selector(*generate_topical_texts(1000, classes=5), k=60, aggregate="round_robin")
    class_rankings = [selector.rank(label=label)[:] for label in selector.classes]
    rounds = (
        sorted(items, key=lambda i: (-i.score, i.term))
        for items in zip(*class_rankings, strict=True)
    )
    expected = dict.fromkeys(item.term for item in itertools.chain.from_iterable(rounds))
    assert selector.rank().terms == tuple(expected)[:60]


def test_rank_percentile_and_min_score():
    texts, labels = generate_topical_texts(500)
    full_ranking = fit_selector(texts, labels).rank(k=10**6)
    assert (
        fit_selector(texts, labels, percentile=10).rank()
        == full_ranking[: -(-len(full_ranking) // 10)]
    )
    above_threshold = [item for item in full_ranking if item.score >= 4]
    assert 5 < len(above_threshold) < len(full_ranking)
    assert fit_selector(texts, labels, min_score=4).rank() == above_threshold
    assert fit_selector(texts, labels, min_score=4, k=5).rank() == above_threshold[:5]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ((61, 17493, 95, 84145), 4.7471e-13),
        ((3, 1, 1, 3), 2 * stats.fisher_exact([[3, 1], [1, 3]], "greater").pvalue),
        ((49, 27652, 141, 774106), 2 * stats.hypergeom.sf(48, 801948, 190, 27701)),
        ((0, 9, 500, 500), 2 * stats.fisher_exact([[0, 9], [500, 500]], "less").pvalue),
    ],
)
def test_p_value_small_expected_count(table, expected):
    cells = zip(["t", "t", "", ""], ["in", "out"] * 2, table, strict=True)
    selector = train_selector(Selector(half_life=None), cells)
    assert selector.explain("t").p_value == pytest.approx(expected, rel=1e-4, abs=0)


@pytest.mark.parametrize("half_life", [None, 300])
@pytest.mark.parametrize("classes", [2, 40])
def test_p_value_false_positive_rate(classes, half_life):
    texts, labels = generate_topical_texts(3000, classes=classes)
    random.Random(0).shuffle(labels)
    selector = fit_selector(texts, labels, half_life=half_life, p_value=0.05)
    assert len(selector.rank()) <= 0.05 * selector.explain("w0").eligible
    assert len(fit_selector(texts, labels, half_life=half_life, fdr=0.05).rank()) == 0


def test_fdr_matches_scipy():
    texts, labels = generate_topical_texts(600, vocabulary=60)
    selector = fit_selector(texts, labels, fdr=0.01)
    terms = [f"w{i}" for i in range(60)]
    adjusted = stats.false_discovery_control([selector.explain(term).p_value for term in terms])
    assert 0 < len(selector.rank()) < 60
    assert set(selector.rank().terms) == set(itertools.compress(terms, adjusted <= 0.01))


def test_fdr_without_eligible_terms():
    assert fit_selector(["a", "b"], ["x", "y"], fdr=0.05).rank() == []


def test_keep_lists_mutation(spam_selector):
    spam_selector.mutate({"k": 3, "always_keep": ["The", "unseen"], "never_keep": {"CHEAP"}})
    assert (
        spam_selector.vocabulary.terms == spam_selector.rank().terms == ("meeting", "the", "unseen")
    )
    assert spam_selector.transform_one("the cheap unseen") == {"the": 1, "unseen": 1}
    assert "cheap" not in spam_selector.rank(label="spam")
    assert spam_selector.explain("cheap").classes == []
    spam_selector.mutate({"always_keep": None, "never_keep": None})
    assert spam_selector.rank()[0][:2] == ("cheap", 40)


def test_never_keep_without_vocabulary():
    assert Selector(never_keep=["Smith"]).transform_one("dear SMITH") == {"dear": 1}


def compute_mean_swaps(texts, labels, margin):
    selector, versions = Selector(k=300, half_life=None, rescore_every=250, margin=margin), []
    for start in range(0, len(texts), 250):
        selector.learn_many(texts[start : start + 250], labels[start : start + 250])
        versions.append(selector.vocabulary)
    return np.mean([len(new.diff(old).entered) for old, new in itertools.pairwise(versions[12:])])


def test_margin_reduces_swaps():
    stream = generate_topical_texts(10_000)
    assert compute_mean_swaps(*stream, Selector().margin) < compute_mean_swaps(*stream, 0) / 2


def test_margin_admits_new_top_term():
    selector = fit_selector(*generate_topical_texts(3000), k=300, rescore_every=50)
    selector.learn_many(["omicron"] * 50, ["c0"] * 50)
    assert "omicron" in selector.vocabulary
    selector.rescore(exact=True)
    assert selector.vocabulary == selector.rank()


def test_explain_fields_and_reasons(spam_selector):
    spam_selector.learn_one("rare", "spam")
    spam_selector.k = 2
    cheap = spam_selector.explain("Cheap")
    assert (cheap.term, cheap.selected, cheap.rank, cheap.eligible) == ("cheap", True, 2, 3)
    assert cheap.classes[1].label == "spam"
    assert cheap.classes[1].observed == (20, 0, 1, 20)
    assert cheap.classes[1].expected == pytest.approx(
        stats.contingency.expected_freq([[20, 0], [1, 20]]).ravel()
    )
    assert cheap.scores["ig"] == get_scores(spam_selector.rank(score="ig"))["cheap"]
    assert spam_selector.explain("the").reason == "it ranks 3 by chi2, and the top 2 are selected"
    assert "min_df is 2" in spam_selector.explain("rare").reason
    assert spam_selector.explain("absent").reason == "no labelled document had this term"
    spam_selector.p_value = 1e-30
    assert "p_value=1e-30" in spam_selector.explain("cheap").reason
