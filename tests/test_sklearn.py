import pickle

import numpy as np
import pytest
from sklearn import feature_selection
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

import streamsel.sklearn
from streamsel import Classifier, Selector
from streamsel.selection.scores import SCORES
from streamsel.sklearn import TextClassifier, TextVectorizer
from tests.support.streams import generate_topical_texts, get_scores

TEXTS, LABELS = generate_topical_texts(300, vocabulary=200)
VECTORIZER = CountVectorizer()
X = VECTORIZER.fit_transform(TEXTS)


def compute_selector_scores(labels, **settings):
    selector = Selector(half_life=None, min_df=1, **settings)
    selector.learn_many(TEXTS, labels)
    return get_scores(selector.rank())


def index_by_term(values):
    return dict(zip(VECTORIZER.get_feature_names_out(), values, strict=True))


@pytest.mark.parametrize("name", SCORES)
def test_select_k_best_matches_selector(name):
    best = feature_selection.SelectKBest(getattr(streamsel.sklearn, name), k=5).fit(X, LABELS)
    assert index_by_term(pickle.loads(pickle.dumps(best)).scores_) == pytest.approx(
        compute_selector_scores(LABELS, score=name)
    )


def test_score_func_dense_multi_label():
    labels = [[label, "extra"][: i % 3] for i, label in enumerate(LABELS)]
    indicator = MultiLabelBinarizer().fit_transform(labels)
    assert index_by_term(streamsel.sklearn.chi2(X.toarray(), indicator)) == pytest.approx(
        compute_selector_scores(labels)
    )
    expected = feature_selection.chi2(X, indicator)[0]
    assert streamsel.sklearn.chi2_tf(X, indicator) == pytest.approx(expected)


def test_select_fdr_matches_selector():
    score_func = streamsel.sklearn.ScoreFunc(p_values=True)
    fitted = feature_selection.SelectFdr(score_func, alpha=0.05).fit(X, LABELS)
    names = fitted.get_feature_names_out(VECTORIZER.get_feature_names_out())
    assert set(names) == set(compute_selector_scores(LABELS, fdr=0.05)) != set()


def test_vectorizer_matches_count_vectorizer():
    vectorizer = TextVectorizer(k=30).fit(TEXTS, LABELS)
    names = vectorizer.get_feature_names_out()
    expected = CountVectorizer(vocabulary=names).transform(TEXTS)
    assert len(names) == 30
    assert (vectorizer.transform(TEXTS) != expected).nnz == 0
    incremental = TextVectorizer(k=30).partial_fit(TEXTS[:100], LABELS[:100])
    assert incremental.partial_fit(TEXTS[100:], LABELS[100:]).vocabulary_ == vectorizer.vocabulary_
    assert vectorizer.fit(TEXTS[:50], LABELS[:50]).selector_.documents == 50


@pytest.mark.parametrize(
    ("pipeline", "parameter"),
    [
        (make_pipeline(TextVectorizer(), MultinomialNB()), "textvectorizer__k"),
        (make_pipeline(TextClassifier()), "textclassifier__k"),
    ],
)
def test_grid_search(pipeline, parameter):
    search = GridSearchCV(pipeline, {parameter: [1, 100]}, cv=2).fit(TEXTS, LABELS)
    assert search.best_params_ == {parameter: 100}
    assert pickle.loads(pickle.dumps(search)).score(TEXTS, LABELS) > 0.7


def test_classifier_partial_fit():
    model, reference = TextClassifier(), Classifier()
    with pytest.raises(NotFittedError):
        model.predict(TEXTS)
    model.partial_fit(np.array(TEXTS[:100]), LABELS[:100], classes=["unseen"])
    model.partial_fit(TEXTS[100:], np.array(LABELS[100:]))
    reference.learn_many(TEXTS, LABELS)
    assert model.classes_.tolist() == ["c0", "c1", "c2", "unseen"]
    assert model.predict(TEXTS).tolist() == reference.predict_many(TEXTS)
    expected = {**reference.predict_proba_one(TEXTS[0]), "unseen": 0.0}
    assert dict(zip(model.classes_, model.predict_proba(TEXTS)[0], strict=True)) == expected
