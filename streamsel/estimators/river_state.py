"""Access to the per-term state of River's classifiers. No other module reads their internals."""

import collections
import functools
import inspect
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from river import base, linear_model, multiclass, naive_bayes, optim, utils

from streamsel.documents import Term

_NAIVE_BAYES = (naive_bayes.MultinomialNB, naive_bayes.ComplementNB, naive_bayes.BernoulliNB)
_LINEAR = (
    linear_model.LogisticRegression,  # Includes Perceptron.
    linear_model.PAClassifier,
    linear_model.ALMAClassifier,
    linear_model.AdPredictor,
)
_MULTICLASS = (
    multiclass.OneVsRestClassifier,
    multiclass.OneVsOneClassifier,
    multiclass.OutputCodeClassifier,
)


def prune_terms(model: Any, selected_terms: Container[Term]) -> None:
    """Remove all other terms from ``model``. A model of an unknown type is not modified."""
    if isinstance(model, _NAIVE_BAYES):
        _prune_counts(model, selected_terms)
    elif isinstance(model, _MULTICLASS):
        for member in model.classifiers.values():
            prune_terms(member, selected_terms)
    elif isinstance(model, linear_model.SoftmaxRegression):
        for weights in model.weights.values():
            _prune_keys(weights, selected_terms)
        for optimizer in model.optimizers.values():
            prune_terms(optimizer, selected_terms)
    elif isinstance(model, optim.Newton):
        _prune_inverse_hessian(model, selected_terms)
    elif isinstance(model, (*_LINEAR, optim.base.Optimizer)):
        for mapping in _iter_feature_mappings(model):
            _prune_keys(mapping, selected_terms)
        prune_terms(getattr(model, "optimizer", None), selected_terms)


def has_no_term_counts(model: Any) -> bool:
    """Return whether a naive Bayes model has no counts, and so would divide by 0 on any term."""
    if isinstance(model, _MULTICLASS):
        return any(map(has_no_term_counts, model.classifiers.values()))
    return isinstance(model, _NAIVE_BAYES) and not model.feature_counts


def accepts_sample_weight(classifier: Any) -> bool:
    """Return whether ``learn_one`` accepts ``w``, directly or through a wrapper's ``kwargs``."""
    parameters = inspect.signature(classifier.learn_one).parameters
    if "kwargs" in parameters and isinstance(classifier, base.Wrapper):
        return accepts_sample_weight(classifier._wrapped_model)
    return "w" in parameters


def _iter_feature_mappings(owner: Any) -> Iterator[Any]:
    """In a linear model or an optimiser, every mapping is keyed by feature."""
    return (value for value in vars(owner).values() if isinstance(value, dict | utils.VectorDict))


def _prune_keys(mapping: Any, selected_terms: Container[Term]) -> None:
    intercept_keys = _find_intercept_keys()
    for key in [key for key in mapping if key not in selected_terms and key not in intercept_keys]:
        del mapping[key]


@functools.cache
def _find_intercept_keys() -> frozenset[Any]:
    """Return the keys under which AdPredictor stores its intercept among the feature weights."""
    model = linear_model.AdPredictor()
    model.learn_one({}, True)
    return frozenset(model.means)


def _prune_counts(model: Any, selected_terms: Container[Term]) -> None:
    _prune_keys(model.feature_counts, selected_terms)
    _prune_keys(getattr(model, "feature_totals", {}), selected_terms)
    if hasattr(model, "class_totals"):
        # Recompute the totals: subtracting fractional values would accumulate rounding error.
        model.class_totals = collections.Counter()
        for counts in model.feature_counts.values():
            model.class_totals.update(counts)


def _prune_inverse_hessian(newton: Any, selected_terms: Container[Term]) -> None:
    # Newton has no public state. Its step would restore the weight of every feature in `_idx`.
    retained = {term: index for term, index in newton._idx.items() if term in selected_terms}
    indices = list(retained.values())
    newton._idx = {term: index for index, term in enumerate(retained)}
    newton._H_inv, newton._cap = (
        np.asfortranarray(newton._H_inv[np.ix_(indices, indices)]),
        len(retained),
    )
