import math

import numpy as np
import pytest
from hypothesis import given
from scipy import stats
from scipy.stats.contingency import association
from sklearn import datasets, feature_selection, metrics

from streamsel import Selector
from streamsel.selection.scores import SCORES
from tests.support import streams
from tests.support.reference import PER_CLASS, WHOLE_TABLE, Reference
from tests.support.streams import get_scores, seeded, train_selector

SINGLE_LABEL_ONLY = ("gain_ratio", "symmetrical_uncertainty", "cramers_v")


def create_selector(**settings):
    return Selector(**{"half_life": None, "min_df": 1, **settings})


def train_on_table(a, b, c, d):
    cells = [({"t": 1}, "in", a), ({"t": 1}, "out", b), ({}, "in", c), ({}, "out", d)]
    return train_selector(create_selector(), cells)


@pytest.mark.parametrize(
    ("table", "chi2", "ig", "ece"),
    [
        # The first is from Manning, Raghavan and Schütze, Introduction to Information Retrieval.
        ((49, 27652, 141, 774106), 284.2863183, 1.105355861e-4, 1.009299689e-4),
        ((3, 1, 1, 3), 2.0, 0.1887218755, 0.0943609378),
        ((61, 17493, 95, 84145), 52.30687193, 2.954117114e-4, 2.249877025e-4),
    ],
)
def test_scores_known_values(table, chi2, ig, ece):
    selector = train_on_table(*table)
    assert selector.table("t", "in") == table
    for name, value in {"chi2": chi2, "ig": ig, "ece": ece}.items():
        assert selector.rank(score=name)[0].score == pytest.approx(value, rel=1e-9)
    scaled = train_on_table(*(cell * 1e6 for cell in table))
    assert scaled.rank()[0].score == pytest.approx(chi2 * 1e6, rel=1e-9)


@pytest.mark.parametrize(("name", "value"), [("cd_ece", 0.0530780275), ("x2_ig", 0.1061560550)])
def test_product_scores_known_values(name, value):
    selector = train_on_table(3, 1, 1, 3)
    assert selector.rank(score=name, label="in")[0].score == pytest.approx(value)
    assert selector.rank(score=name, aggregate="max")[0].score == pytest.approx(value)


def test_reference_covers_all_scores():
    assert set(SCORES) == {*WHOLE_TABLE, *PER_CLASS}


def assert_scores_match_reference(documents, names):
    selector, reference = train_selector(create_selector(), documents), Reference(documents)
    for name in names:
        for aggregate in ("max", "mean", "weighted") if name in PER_CLASS else ("max",):
            expected = {term: reference.score(name, term, aggregate) for term in reference.df}
            actual = get_scores(selector.rank(score=name, aggregate=aggregate))
            assert actual == pytest.approx(expected, rel=1e-9, abs=1e-7), (name, aggregate)


@seeded
@given(streams.single_label)
def test_scores_single_label_reference(documents):
    assert_scores_match_reference(documents, SCORES)


@seeded
@given(streams.multi_label)
def test_scores_multi_label_reference(documents):
    assert_scores_match_reference(
        documents, [name for name in SCORES if name not in SINGLE_LABEL_ONLY]
    )


@seeded
@given(streams.multi_label)
def test_rank_label_one_vs_rest(documents):
    selector = train_selector(create_selector(), documents)
    for label in Reference(documents).classes:
        one_vs_rest = Reference([(x, [label in labels], w) for x, labels, w in documents])
        tables = {term: one_vs_rest.table(term, True) for term in one_vs_rest.df}
        correlated = [term for term, (a, b, c, d) in tables.items() if a * d > b * c]
        for name in SCORES:
            expected = {
                term: one_vs_rest.score_class(name, term, True)
                if name in PER_CLASS
                else one_vs_rest.score_whole_table(name, term)
                for term in correlated
            }
            assert get_scores(selector.rank(score=name, label=label)) == pytest.approx(expected)


@seeded
@given(streams.single_label)
def test_ece_bounded_by_ig(documents):
    selector = train_selector(create_selector(), documents)
    ig = get_scores(selector.rank(score="ig"))
    assert all(0 <= item.score <= ig[item.term] + 1e-12 for item in selector.rank(score="ece"))


def test_scores_match_scipy_and_scikit_learn():
    texts, labels = streams.generate_topical_texts(400, classes=4, vocabulary=30)
    selector = create_selector(aggregate="max")
    selector.learn_many(texts, labels)
    for term in ("w0", "w7", "w29"):
        present = [term in text.split() for text in texts]
        crosstab = stats.contingency.crosstab(present, labels).count
        tables = [np.stack([column, crosstab.sum(1) - column]) for column in crosstab.T]
        gain = metrics.mutual_info_score(present, labels)
        expected = {
            "chi2": max(stats.chi2_contingency(t, correction=False).statistic for t in tables),
            "ig": gain / math.log(2),
            "gain_ratio": metrics.homogeneity_score(present, labels),
            "symmetrical_uncertainty": metrics.normalized_mutual_info_score(present, labels),
            "cramers_v": association(crosstab, method="cramer"),
            "ece": np.mean(present) * stats.entropy(crosstab[1], crosstab.sum(0), base=2),
        }
        actual = selector.explain(term).scores
        assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_chi2_tf_on_iris():
    iris = datasets.load_iris()
    selector = create_selector(k=2, score="chi2_tf")
    for row, label in zip(iris.data, iris.target, strict=True):
        selector.learn_one(dict(zip(iris.feature_names, row, strict=True)), label)
    actual = [get_scores(selector.rank(k=4))[name] for name in iris.feature_names]
    assert actual == pytest.approx([10.81782088, 3.7107283, 116.31261309, 67.0483602])
    assert actual == pytest.approx(feature_selection.chi2(iris.data, iris.target)[0])
    assert selector.vocabulary.terms == ("petal length (cm)", "petal width (cm)")


def test_chi2_presence_vs_chi2_tf_values():
    selector = create_selector()
    selector.learn_many([{"once": 1, "often": 10 * (i > 0)} for i in range(100)], ["a"] * 100)
    selector.learn_many([{}] * 100, ["b"] * 100)
    assert selector.rank(score="chi2").terms == ("once", "often")
    assert selector.rank(score="chi2_tf").terms == ("often", "once")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in SCORES if name != "df"])
def test_scores_empty_margin(name):
    selector = create_selector(score=name)
    selector.learn_many(["the cheap", "the pills"], ["spam", "spam"])
    assert get_scores(selector.rank()) == {"the": 0, "cheap": 0, "pills": 0}
    selector.learn_one("the meeting", "ham")
    assert get_scores(selector.rank())["the"] == 0


@pytest.mark.parametrize("name", SINGLE_LABEL_ONLY)
def test_single_label_score_multi_label_error(name):
    selector = create_selector(score=name)
    with pytest.raises(ValueError, match=f"{name} has no meaning"):
        selector.learn_one("a", ["x", "y"])
    assert selector.documents == 0
    with pytest.raises(ValueError, match=f"{name} has no meaning"):
        train_selector(create_selector(), [("a", ["x", "y"], 1)]).rank(score=name)


def test_odds_ratio_default_aggregate():
    assert train_on_table(30, 10, 10, 30).rank(score="odds_ratio")[0].score > 3


def test_score_custom_function():
    def compute_precision(a, b, c, d):
        return a / (a + b)

    selector = create_selector(score=compute_precision, aggregate="max")
    selector.learn_many(["a b", "b", "b", "c"], ["x", "x", "y", "y"])
    assert get_scores(selector.rank()) == pytest.approx({"a": 1, "c": 1, "b": 2 / 3})
    assert selector.rank(aggregate="round_robin").terms == ("a", "c", "b")
    assert selector.vocabulary.score == "compute_precision"
    with pytest.raises(ValueError, match="one value for each cell"):
        Selector(score=lambda a, b, c, d: 1.0)
