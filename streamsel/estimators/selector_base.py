"""The members of `Selector` that monitors, services and commands use instead of its engine."""

import itertools
import warnings
import weakref
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.counter import TermCounter
from streamsel.documents import Content, Label, Labels, Term
from streamsel.drift.adaptive_decay import HorizonChange
from streamsel.engine import CountsCopy, Engine
from streamsel.estimators.base import StatefulEstimator
from streamsel.estimators.fields import extract_features
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.locking import hold_lock
from streamsel.reentrancy import require_not_scoring
from streamsel.selection.rules import get_term_variants
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import Settings
from streamsel.text.settings import TokenSettings
from streamsel.text.tokens import Tokens

if TYPE_CHECKING:
    from streamsel.drift.detector import DriftDetector

_UNTRAINED_DOCUMENT_LIMIT = 250
# A pipeline transforms its first mini-batch, of any size, twice before the selector learns it.
_MAX_DOCUMENTS_PER_CALL = 100
_UNTRAINED_WARNING = (
    "this Selector has learned no label, so it selects nothing and passes all terms. Call "
    "learn_one(x, y) on it or on its pipeline. River's union (a + b) trains a copy of each member: "
    'use that copy, such as union["Selector"], or put the selector after the union, as in '
    '(BagOfWords(on="text") + other) | selector, or use Selector(on="text") instead of a union'
)


class BaseSelector(StatefulEstimator, VocabularyFilter):
    """The interface between `Selector` and the rest of streamsel. It is not a public API."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        #: The results of `attach_detector`. Their monitors store them; the selector does not.
        self.detectors: list[DriftDetector] = []
        self._untrained_document_count = 0
        self._has_warned = False
        self._clones: weakref.WeakSet[BaseSelector] = weakref.WeakSet()

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        clone = super().clone(new_params, include_attributes)
        if include_attributes:  # A union does this, and then trains only the clone.
            clone._clones = self._clones
            self._clones.add(clone)
        return clone

    @property
    def settings(self) -> Settings:
        """All settings except the tokenizer's."""
        return self._engine.settings

    @property
    def token_settings(self) -> TokenSettings:
        """The tokenizer settings of the counts."""
        return self._engine.analyzer.settings

    @property
    def score_names(self) -> list[str]:
        """The names of the configured scores, even before the first vocabulary."""
        return [score.name for score in self._engine.ranker.scores]

    @property
    def n_queued(self) -> int:
        """The number of documents that are validated but not counted yet."""
        return self._engine.n_queued

    @property
    @hold_lock
    def max_evicted_weight(self) -> float:
        """An upper bound on the weight that any one term has lost to eviction."""
        counter = self._engine.counter
        return counter.counts.floors.highest / counter.clock.unit

    @property
    @hold_lock
    def class_evictions(self) -> int:
        """The number of classes evicted to stay within 10,000."""
        return self._read_counter().counts.class_evictions

    @property
    @hold_lock
    def horizon_start(self) -> int:
        """The labelled document from which ``"auto"`` counts now: 0 for the whole stream."""
        self._engine.flush()
        return self._engine.adaptive_decay.start

    @property
    @hold_lock
    def horizon_changes(self) -> list[HorizonChange]:
        """The last 100 times that ``"auto"`` switched to another horizon."""
        self._engine.flush()
        return list(self._engine.adaptive_decay.changes)

    @property
    @hold_lock
    def horizon_change_count(self) -> int:
        """How many times ``"auto"`` has switched to another horizon."""
        self._engine.flush()
        return self._engine.adaptive_decay.change_count

    @hold_lock
    def get_publishable_classes(self) -> list[Label]:
        """Return the labels that ``min_df`` allows in logs, metrics and pages."""
        labels = self._read_counter().counts.classes.labels
        return list(itertools.compress(labels, self._engine.flag_publishable_classes()))

    @hold_lock
    def flag_publishable_terms(self, tokens: Tokens) -> Array:
        """Return a mask of the ``tokens`` that ``min_df`` allows in a published model."""
        self._engine.flush()
        return self._engine.flag_publishable_terms(tokens)

    @hold_lock
    def learn_tracked(
        self, X: Any, y: Any, w: Floats, t: Floats, is_late: Array
    ) -> list[tuple[int, Vocabulary]]:
        """Count validated columns. Return each new vocabulary with the index that it follows."""
        if self.on is not None:
            X = list(map(self._extract_content, X))
        require_not_scoring()
        return self._engine.learn_tracked(X, y, w, t, is_late)

    def require_label_support(self, labels: Iterable[Labels]) -> None:
        """Raise ``ValueError`` if a score cannot count a document with one of ``labels``."""
        self._engine.require_label_support([label for label in labels if label is not None])

    @hold_lock
    def try_revert(self, x: Content, y: Any, w: float, t: Any) -> bool:
        """Subtract a document. Return false, with no change, if it was never counted."""
        require_not_scoring()
        return self._engine.revert(self._extract_content(x), y, w, t)

    @hold_lock
    def may_have_lost_counts(self, terms: Collection[Term]) -> bool:
        """Return whether eviction may have lowered the counts of any of ``terms``."""
        counts = self._engine.counter.counts
        return counts.floors.may_have_lost(counts.terms.find_ids(Tokens.from_terms(list(terms))))

    @hold_lock
    def flush(self) -> None:
        """Count the queued documents. Every read of the counts does this first."""
        self._engine.flush()

    @hold_lock
    def attach_detector(self) -> DriftDetector:
        """Return a new detector that observes every later document, labelled or not."""
        from streamsel.drift.detector import DriftDetector  # It imports SciPy, which is slow.

        detector = DriftDetector(self._engine)
        self._engine.add_observer(detector)
        self.detectors.append(detector)
        return detector

    @hold_lock
    def copy_counts(self) -> CountsCopy:
        """Return a copy of the counts that another thread can read during learning."""
        return self._engine.copy_counts()

    @hold_lock
    def merge_counter(self, counter: TermCounter) -> None:
        """Add counts that were made with the same tokenizer and half-life."""
        self._engine.merge_counter(counter)

    def defer_rescoring(self) -> None:
        """Allow scheduled rescorings to be skipped, for a caller that calls ``rescore`` itself."""
        self._engine.schedule.allows_deferral = True

    @hold_lock
    def advance_version(self, version: int) -> None:
        """Make the next vocabulary's version higher than ``version``."""
        self._engine.ranker.version = max(self._engine.ranker.version, version)

    def _count_all_terms(self, x: Content) -> dict[Term, Any]:
        terms = self._engine.analyzer.count_terms(x)
        for term in get_term_variants(self._engine.resolved_settings.never_keep):
            terms.pop(term, None)
        return terms

    @hold_lock
    def _extract_content(self, x: Content) -> Content:
        if self.on is None or not isinstance(x, Mapping):
            return x
        return extract_features(x, self.on, self._engine.analyzer.count_terms)

    @hold_lock
    def _record_unfiltered_call(self, document_count: int) -> None:
        self._untrained_document_count += min(document_count, _MAX_DOCUMENTS_PER_CALL)
        if self._untrained_document_count >= _UNTRAINED_DOCUMENT_LIMIT:
            self._warn_if_untrained()

    def _read_counter(self) -> TermCounter:
        """Return the flushed counts, and warn if the caller probably meant those of a clone."""
        if not self._engine.classes and any(clone._engine.classes for clone in self._clones):
            self._warn_if_untrained()
        return self._engine.counter

    def _warn_if_untrained(self) -> None:
        if not (self._engine.classes or self._has_warned):
            self._has_warned = True
            warnings.warn(_UNTRAINED_WARNING, skip_file_prefixes=(str(Path(__file__).parent),))
