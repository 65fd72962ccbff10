"""`Selector` and `Classifier` as scikit-learn estimators. Import them from `streamsel.sklearn`."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted

import streamsel
from streamsel._numba.arrays import Array, Floats
from streamsel.estimators.frames import as_list, extract_documents
from streamsel.settings import ScoreFunction


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.target_tags.required = True
        return tags


class TextVectorizer(TransformerMixin, _TextEstimator):  # type: ignore[misc]
    """Counts the ``k`` best terms of texts, like ``CountVectorizer`` followed by ``SelectKBest``.

    The columns are the terms in order of rank, so `partial_fit` can change their meaning. The
    parameters are those of `streamsel.Selector` and `streamsel.Tokenizer`; ``score_func`` is the
    selector's ``score``. Counts do not decay.

    Attributes
    ----------
    selector_
        The trained `streamsel.Selector`.
    vocabulary_
        The column of each selected term.
    """

    def __init__(
        self,
        k: int = 2000,
        score_func: str | ScoreFunction = "chi2",
        min_df: int | None = None,
        ngrams: int = 1,
        char_ngrams: tuple[int, int] | None = None,
    ) -> None:
        self.k, self.score_func, self.min_df = k, score_func, min_df
        self.ngrams, self.char_ngrams = ngrams, char_ngrams

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select terms from the texts ``X`` and their labels ``y``."""
        self.__dict__.pop("selector_", None)
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add documents to the counts, and select the terms again."""
        selector = getattr(self, "selector_", None) or streamsel.Selector(
            self.k,
            self.score_func,
            half_life=None,
            min_df=self.min_df,
            tokenizer=streamsel.Tokenizer(self.ngrams, char_ngrams=self.char_ngrams),
        )
        selector.learn_many(X, y, sample_weight)
        self.selector_, self._ranking = selector, selector.rank()
        self.vocabulary_ = dict(self._ranking.ranks)
        return self

    def transform(self, X: Any) -> Any:
        """Return a sparse matrix of term counts."""
        check_is_fitted(self)
        rows = list(map(self._ranking.filter, extract_documents(X)))
        columns = [self.vocabulary_[term] for row in rows for term in row]
        values = np.array([value for row in rows for value in row.values()], float)
        indptr = np.cumsum([0, *map(len, rows)])
        shape = len(rows), len(self.vocabulary_)
        return sparse.csr_matrix((values, columns, indptr), shape).sorted_indices()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.fromiter(self.vocabulary_, object, len(self.vocabulary_))


class TextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """`streamsel.Classifier` on raw texts, for ``Pipeline``, ``GridSearchCV`` and the like.

    Parameters
    ----------
    k
        Use only this many selected words. The default is the recommended features.
    class_weight, on
        As for `streamsel.Classifier`.
    random_state
        Seeds the order in which `fit` learns the documents. `partial_fit` keeps their order.

    Attributes
    ----------
    model_
        The trained `streamsel.Classifier`.
    classes_
        The labels, sorted.
    """

    def __init__(
        self,
        k: int | None = None,
        class_weight: Literal["balanced"] | None = None,
        on: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.k, self.class_weight, self.on, self.random_state = k, class_weight, on, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model in one pass over the shuffled documents."""
        self.__dict__.pop("model_", None)
        columns = [extract_documents(X, self.on), column_or_1d(y, warn=True)]
        if sample_weight is not None:
            columns.append(as_list("sample_weight", sample_weight))
        check_consistent_length(*columns)
        order = check_random_state(self.random_state).permutation(len(columns[0]))
        documents, labels, *weights = ([column[index] for index in order] for column in columns)
        return self.partial_fit(documents, labels, None, *weights)

    def partial_fit(
        self, X: Any, y: Any, classes: Sequence[Any] | None = None, sample_weight: Any = None
    ) -> Self:
        """Continue training. ``classes`` is optional, and new classes may appear at any time."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if hasattr(self, "model_"):
            model, known = self.model_, [self.classes_]
        else:
            selector = None if self.k is None else streamsel.Selector(self.k, half_life=None)
            model, known = (
                streamsel.Classifier(selector, class_weight=self.class_weight, on=self.on),
                [],
            )
        all_classes = unique_labels(y, *known, *([] if classes is None else [classes]))
        model.learn_many(X, y, sample_weight)
        self.model_: streamsel.Classifier = model
        self.classes_: Array = all_classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return a row of probabilities for each document, in the order of ``classes_``."""
        check_is_fitted(self)
        rows = self.model_.predict_proba_many(list(extract_documents(X, self.on)))
        classes = self.classes_.tolist()
        probabilities = [[row.get(label, 0.0) for label in classes] for row in rows]
        return np.array(probabilities).reshape(len(rows), len(classes))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each document."""
        check_is_fitted(self)
        labels = self.model_.predict_many(list(extract_documents(X, self.on)))
        return np.array(labels, self.classes_.dtype)
