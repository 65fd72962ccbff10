import pickle

import pytest
from river import checks, linear_model, multiclass, naive_bayes, optim, tree

from streamsel import Follower, Pruned, Selector
from tests.support.streams import generate_topical_texts

NAIVE_BAYES = [naive_bayes.MultinomialNB, naive_bayes.BernoulliNB, naive_bayes.ComplementNB]
OPTIMIZERS = [
    cls()
    for cls in optim.base.Optimizer.__subclasses__()
    if cls not in (optim.Averager, optim.Newton)
]
CLASSIFIERS = [
    *(cls() for cls in NAIVE_BAYES),
    *(linear_model.LogisticRegression(optimizer) for optimizer in OPTIMIZERS),
    linear_model.LogisticRegression(optim.Averager(optim.Adam())),
    linear_model.LogisticRegression(l1=0.001),
    linear_model.Perceptron(),
    linear_model.PAClassifier(),
    linear_model.ALMAClassifier(),
    linear_model.AdPredictor(),
    linear_model.SoftmaxRegression(optim.AdaGrad()),
    linear_model.SoftmaxRegression(optim.Newton()),
    multiclass.OneVsRestClassifier(linear_model.LogisticRegression(optim.Adam())),
    multiclass.OneVsRestClassifier(naive_bayes.MultinomialNB()),
    multiclass.OneVsOneClassifier(linear_model.PAClassifier()),
    multiclass.OutputCodeClassifier(linear_model.LogisticRegression(), 8, seed=1),
]


def train_model(model, repetitions=40):
    for _ in range(repetitions):
        model.learn_one("cheap deselected", True)
        model.learn_one("meeting", False)


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=str)
def test_deselected_term_removed(classifier):
    model = Pruned(Selector(), classifier.clone())
    train_model(model)
    assert b"deselected" in pickle.dumps(model.classifier)
    model.selector.never_keep = ["deselected"]
    model.predict_one("")
    assert b"deselected" not in pickle.dumps(model.classifier)
    assert b"cheap" in pickle.dumps(model.classifier)
    train_model(model)
    assert (model.predict_one("cheap"), model.predict_one("meeting")) == (True, False)


@pytest.mark.parametrize("cls", NAIVE_BAYES)
def test_naive_bayes_matches_reference_without_term(cls):
    model, reference = Pruned(Selector(), cls()), cls()
    for x, y in [({"old": 9, "k": 1}, "a"), ({"k": 1, "b": 2}, "b")] * 100:
        model.learn_one(x, y)
        reference.learn_one(
            {t: v for t, v in model.selector.transform_one(x).items() if t != "old"}, y
        )
    model.selector.never_keep = ["old"]
    for x in ({"k": 1}, {"b": 1}):
        assert model.predict_proba_one({**x, "old": 1}) == pytest.approx(
            reference.predict_proba_one(x)
        )


def test_selected_weights_unchanged():
    model = Pruned(Selector(), linear_model.LogisticRegression())
    train_model(model)
    expected = model.classifier.weights
    del expected["deselected"]
    model.selector.never_keep = ["deselected"]
    model.predict_one("")
    assert model.classifier.weights == expected


def test_ad_predictor_intercept_retained():
    model = Pruned(Selector(), linear_model.AdPredictor())
    train_model(model)
    model.learn_one("", True)
    expected = model.predict_proba_one("")
    model.selector.never_keep = ["deselected"]
    assert model.predict_proba_one("") == expected != {True: 0.5, False: 0.5}


@pytest.mark.parametrize("cls", NAIVE_BAYES)
def test_naive_bayes_without_term_counts(cls, tmp_path):
    selector = Selector()
    train_model(selector)
    (tmp_path / "chi2.json").write_bytes(selector.vocabulary.to_json())
    with Follower(path=tmp_path / "chi2.json") as follower:
        model = Pruned(follower, cls())
        model.learn_one("nothing selected", True)
        assert model.predict_proba_one("cheap") == {True: 1.0}


def test_term_count_bounded_by_k():
    model = Pruned(Selector(k=30), naive_bayes.MultinomialNB())
    plain = Selector(k=30) | naive_bayes.MultinomialNB()
    for text, label in zip(*generate_topical_texts(1500), strict=True):
        model.learn_one(text, label)
        plain.learn_one(text, label)
    assert model.classifier.n_terms <= 30 < plain[-1].n_terms / 2


def test_unknown_classifier_filtered_input():
    model = Pruned(Selector(k=2), tree.HoeffdingTreeClassifier(grace_period=10))
    train_model(model)
    features = model.selector.transform_one("cheap unknown")
    assert model.predict_proba_one("cheap unknown") == model.classifier.predict_proba_one(features)


@pytest.mark.parametrize(
    "classifier",
    [naive_bayes.MultinomialNB(), multiclass.OneVsRestClassifier(naive_bayes.MultinomialNB())],
)
def test_sample_weight_unsupported(classifier):
    model = Pruned(Selector(), classifier)
    model.learn_one("a", "x", w=3)
    assert model.selector.table("a", "x").a == 3


def test_sample_weight_forwarded():
    model, reference = (
        Pruned(Selector(), linear_model.LogisticRegression()),
        linear_model.LogisticRegression(),
    )
    model.learn_one("a", True, w=3)
    reference.learn_one({"a": 1}, True, w=3)
    assert model.classifier.weights == reference.weights


@pytest.mark.parametrize(
    "classifier", [naive_bayes.MultinomialNB(), linear_model.LogisticRegression()]
)
def test_river_checks(classifier):
    checks.check_estimator(Pruned(Selector(k=5), classifier))


def test_missing_values_and_labels_dropped():
    model = Pruned(Selector(), naive_bayes.MultinomialNB())
    for _ in range(30):
        model.learn_one({"cheap": 1, "meeting": None}, ["spam"])
        model.learn_one({"cheap": float("nan"), "meeting": 1}, "ham")
        model.learn_one("cheap", float("nan"))
    probabilities = model.predict_proba_one("cheap")
    assert (probabilities.keys(), probabilities["spam"] > 0.9) == ({"spam", "ham"}, True)
