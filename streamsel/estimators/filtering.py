"""The base class of `Selector` and `Follower`: filtering by the current vocabulary."""

import abc
import functools
from collections.abc import Mapping
from typing import Any

from river import base

from streamsel.documents import Content, Term
from streamsel.estimators.fields import extract_features
from streamsel.estimators.locking import create_lock
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings

_DEFAULT_ANALYZER = Analyzer(TokenSettings())


class VocabularyFilter(base.Transformer):
    """Keeps the terms of a vocabulary or, until there is one, all terms."""

    #: The field that has the text, if documents are dicts of text and metadata.
    on: str | None = None

    def __init__(self) -> None:
        #: Shared with the classifiers and monitors that are built on this object.
        self.lock = create_lock()

    @property
    @abc.abstractmethod
    def vocabulary(self) -> Vocabulary | None:
        """The vocabulary in use, or ``None`` before the first."""

    def _count_all_terms(self, x: Content) -> dict[Term, Any]:
        """Return the output of `transform_one` while there is no vocabulary."""
        return _DEFAULT_ANALYZER.count_terms(x)

    def _record_unfiltered_call(self, document_count: int) -> None:
        """Called when a transformation finds no vocabulary."""

    def apply_vocabulary(self, vocabulary: Vocabulary | None, x: Content) -> dict[Any, Any]:
        """Transform a document by a value of `vocabulary` that the caller has read before."""
        count_terms = self._count_all_terms if vocabulary is None else vocabulary.filter
        if self.on is not None and isinstance(x, Mapping):
            return extract_features(x, self.on, count_terms)
        return count_terms(x)

    def transform_one(self, x: Content) -> dict[Any, Any]:
        """Return the selected terms of a text, a list of tokens or a feature dict."""
        vocabulary = self.vocabulary
        if vocabulary is None:
            self._record_unfiltered_call(1)
        elif self.on is None:
            return vocabulary.filter(x)
        return self.apply_vocabulary(vocabulary, x)

    def transform_many(self, X: Any) -> Any:
        """Filter a mini-batch.

        A column of texts or a frame of features gives a frame of the same library, which is sparse
        for pandas. A list gives a list of dicts.
        """
        from streamsel.estimators.frames import transform_batch  # Narwhals is slow to import.

        vocabulary = self.vocabulary
        transform = functools.partial(self.apply_vocabulary, vocabulary)
        if vocabulary is None:
            result = transform_batch(X, transform, None, None, self.on)
            self._record_unfiltered_call(len(result))
            return result
        fallback_term = next(iter(vocabulary.terms), None)
        return transform_batch(X, transform, vocabulary.count_texts, fallback_term, self.on)
