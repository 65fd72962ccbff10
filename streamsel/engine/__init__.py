"""Validates and queues the documents of one stream. `BaseEngine` counts them.

Evictions, switches of horizon and rescorings occur at positions that depend only on the
documents, not on call boundaries, reads or saves. Single documents, batches and a restarted run
give the same result.
"""

import copy
import functools
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.batch import (
    as_weight,
    convert_labels,
    convert_times,
    convert_weights,
    require_lengths,
)
from streamsel.counting.batch_builder import Observer
from streamsel.counting.classes import PLAIN_LABELS, as_labels, as_tuple
from streamsel.counting.counter import TermCounter
from streamsel.counting.decay import as_seconds
from streamsel.counting.deduplication import TokenHashes
from streamsel.counting.document_columns import (
    compress_column,
    flag_labelled,
    flag_late_labels,
    split_at_corrections,
    split_documents,
)
from streamsel.documents import MAX_CLASSES, Content, Document, Label, Labels
from streamsel.engine.base import BaseEngine
from streamsel.selection.rules import flag_eligible_classes, flag_eligible_terms
from streamsel.selection.schedule import FLUSH_INTERVAL
from streamsel.selection.scores import require_label_support
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import Settings
from streamsel.text.analyzer import Prepared
from streamsel.text.tokens import Tokens


class CountsCopy:
    """An engine's counts at one moment. Creating it only copies memory; reads need no lock.

    It is meant for display, so `settings` and `ranker` have the privacy default of ``min_df``.
    """

    def __init__(self, engine: Engine) -> None:
        self._state = engine.counter.to_state()
        self.settings = engine.resolved_settings.apply_privacy_default()
        self.ranker = copy.copy(engine.ranker)
        self.ranker.settings = self.settings
        self.vocabulary = engine.vocabulary
        self.horizon_changes = list(engine.adaptive_decay.changes)
        self.n_cells = len(engine.counter.counts.cells)

    @functools.cached_property
    def counter(self) -> TermCounter:
        counter = TermCounter.from_state(self._state, self.settings.half_life)
        self._state.clear()
        return counter


class Engine(BaseEngine):
    """Counts a stream and updates its vocabularies. A call that raises changes no count."""

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.ranker.first

    @property
    def resolved_settings(self) -> Settings:
        """The settings, with keep lists of terms in place of typed strings. Does not flush."""
        return self.ranker.keep_lists.resolve_settings(self.settings, self._counter.counts)

    @property
    def n_queued(self) -> int:
        return len(self._pending)

    def copy_counts(self) -> CountsCopy:
        return CountsCopy(self)

    def flag_publishable_terms(self, tokens: Tokens) -> Array:
        """Return a mask of the tokens that may leave the process. The queue is not flushed."""
        counts = self._counter.counts
        ids = counts.terms.find_ids(tokens)
        flags: Array = ids >= 0
        flags[flags] = flag_eligible_terms(
            counts, self.settings.apply_privacy_default(), ids[flags]
        )
        return flags

    def flag_publishable_classes(self) -> Array:
        """Return a mask of the class ids whose labels may leave the process, without a flush."""
        return flag_eligible_classes(self._counter.counts, self.settings.apply_privacy_default())

    def add_observer(self, observer: Observer) -> None:
        """Pass every later document to ``observer``. It is not part of the engine's state."""
        self.flush()
        self._batch_builder.observers.append(observer)

    def learn_one(self, x: Content, y: Any, w: Any = 1.0, t: Any = None) -> None:
        """Validate a document and queue it. The queue is flushed before any read of the counts."""
        content = self.analyzer.prepare_one(x)
        weight = 1.0 if w == 1 else as_weight(w)
        seconds = math.nan if t is None else as_seconds(t)
        if type(y) not in PLAIN_LABELS or y not in self._counter.counts.classes.ids:
            if (y := as_labels(y)) is not None:
                self.require_label_support([y])
                self._register_classes(as_tuple(y))
            elif not self._batch_builder.observers:
                return
        if self._uses_time and y is not None:
            seconds = float(self._fill_arrival_times(np.array([seconds]))[0])
        self._enqueue_document(content, y, weight, seconds)

    def _enqueue_document(
        self, content: Prepared, labels: Labels, weight: float, seconds: float
    ) -> None:
        self._pending.append((content, labels, weight, seconds))
        seen = self._n_seen + len(self._pending)
        if (
            seen % FLUSH_INTERVAL == 0
            or seen >= self.schedule.due
            or (self._uses_time and self.schedule.is_interval_elapsed(seconds, seen))
        ):
            self.flush()

    def learn_many(
        self,
        contents: Sequence[Any],
        labels: Sequence[Any],
        weights: Sequence[Any] | None = None,
        times: Sequence[Any] | None = None,
        is_late: Array | None = None,
    ) -> None:
        """``is_late`` is from `flag_late_labels`, and only observers read it."""
        size = len(contents)
        require_lengths(size, labels, weights, times)
        prepared = self.analyzer.prepare_many(contents)
        labels, distinct = convert_labels(labels)
        w, t = convert_weights(weights, size), convert_times(times, size)
        labelled: Any = slice(None)
        if None in distinct:
            labelled = flag_labelled(labels)
            if not self._batch_builder.observers:
                prepared = compress_column(prepared, labelled)
                labels, w, t = compress_column(labels, labelled), w[labelled], t[labelled]
                labelled = slice(None)
        targets = [target for target in distinct if target is not None]
        self.require_label_support(targets)
        if self._uses_time:
            t[labelled] = self._fill_arrival_times(t[labelled])
        new = self.classes.find_new_labels(itertools.chain.from_iterable(map(as_tuple, targets)))
        if needs_eviction := len(self.classes) + len(new) > MAX_CLASSES:
            new = []
        self.classes.add_labels(new)
        if needs_eviction:
            self._count_with_eviction(prepared, labels, w, t, is_late)
        elif size < FLUSH_INTERVAL and not self._batch_builder.observers:
            for document in zip(prepared, labels, w.tolist(), t.tolist(), strict=True):
                self._enqueue_document(*document)
        else:
            self.flush()
            self._count_documents(prepared, labels, w, t, is_late)

    def _count_with_eviction(
        self,
        contents: Sequence[Prepared],
        labels: Sequence[Labels],
        weights: Floats,
        times: Floats,
        is_late: Array | None,
    ) -> None:
        """Add each class at its first document, and evict classes where `learn_one` would."""
        self.flush()
        contents, labels, start = list(contents), list(labels), 0

        def count_until(stop: int) -> None:
            nonlocal start
            rows, start = slice(start, stop), stop
            flags = None if is_late is None else is_late[rows]
            self._count_documents(contents[rows], labels[rows], weights[rows], times[rows], flags)

        for index, label in enumerate(labels):
            if label is not None:
                if self._count_excess_classes(as_tuple(label)) > 0:
                    count_until(index)
                self._register_classes(as_tuple(label))
        count_until(len(labels))

    def learn_tracked(
        self,
        contents: Sequence[Any],
        labels: Sequence[Any],
        weights: Any,
        times: Any,
        is_late: Array,
    ) -> list[tuple[int, Vocabulary]]:
        """Like `learn_many`. Return each new vocabulary with the document index that it follows."""
        log: list[tuple[int, Vocabulary]] = []
        if self._batch_builder.duplicates:  # The document count then does not give the index.
            for index, document in enumerate(zip(contents, labels, weights, times, strict=True)):
                old = self.vocabulary
                if is_late[index]:
                    x, y, w, t = document
                    self.learn_many([x], [y], [w], [t], is_late[index : index + 1])
                else:
                    self.learn_one(*document)
                if (new := self.vocabulary) is not old and new is not None:
                    log.append((index, new))
            return log
        first, outer_log = self._n_seen + len(self._pending) + 1, self._vocabulary_log
        self._vocabulary_log = log
        try:
            self.learn_many(contents, labels, weights, times, is_late)
        finally:
            self._vocabulary_log = outer_log
        # An alarm's callback may have added documents.
        rows = np.flatnonzero(flag_labelled(labels))
        return [(rows.item(n - first), new) for n, new in log if 0 <= n - first < len(rows)]

    def learn_documents(self, documents: Sequence[Document]) -> None:
        """Like `learn_many`. A correction whose old label is unknown counts as a new document."""
        runs = split_at_corrections(documents)
        if len(runs) > 1:
            self.require_label_support([d.label for d in documents if d.label is not None])
        for rows, old in runs:
            self._learn_additions(documents[rows] if len(runs) > 1 else documents)
            if old:
                self.revert(old.content, old.label, old.weight, old.time)

    def _learn_additions(self, documents: Sequence[Document]) -> None:
        contents, labels, weights, times = split_documents(documents)
        if self._batch_builder.observers:
            self.learn_many(contents, labels, weights, times, flag_late_labels(documents))
        else:
            self.learn_many(contents, labels, weights, times if self._uses_time else None)

    def revert(self, x: Content, y: Any, w: Any = 1.0, t: Any = None) -> bool:
        """Subtract a document. Returns false, changing nothing, if it was never counted."""
        tokens = self.analyzer.tokenize_documents([self.analyzer.prepare_one(x)])
        labels, weight, seconds = as_labels(y), as_weight(w), as_seconds(t)
        counts = self.counter.counts
        if labels is None or not counts.classes.ids.keys() >= set(as_tuple(labels)):
            return False
        duplicates, targets = self._batch_builder.duplicates, counts.classes.encode_labels([labels])
        if duplicates and not duplicates.revert_document(
            TokenHashes.from_tokens(tokens).documents, targets
        ):
            return True  # One of its duplicates was already reverted.
        self.adaptive_decay.prepare_revert(counts, tokens, targets.ids, weight)
        return self._counter.subtract_document(tokens, as_tuple(labels), weight, seconds)

    def merge(self, other: Engine) -> None:
        """Add the long-run counts of an engine with the same tokenizer and decay."""
        for name, expected, actual in (
            ("tokenizer", self.analyzer.to_state(), other.analyzer.to_state()),
            ("half_life", self.settings.fixed_half_life, other.settings.fixed_half_life),
        ):
            if actual != expected:
                raise ValueError(f"cannot merge counts made with {name} {actual} into {expected}")
        if other is self:
            raise ValueError("cannot merge a selector into itself")
        counter = other.counter
        with other.adaptive_decay.use_long_run_counts(counter.counts):
            self.merge_counter(counter, other._has_event_times)

    def require_label_support(self, targets: Sequence[Any]) -> None:
        for score in self.ranker.scores:
            require_label_support(score, any(len(as_tuple(target)) != 1 for target in targets))

    def _count_excess_classes(self, labels: Sequence[Label]) -> int:
        return len(self.classes) + len(self.classes.find_new_labels(labels)) - MAX_CLASSES

    def _register_classes(self, labels: Sequence[Label]) -> None:
        """Add the classes of one document, after an eviction if they exceed `MAX_CLASSES`."""
        if (n_excess := self._count_excess_classes(labels)) > 0:
            self._evict_classes(n_excess, labels)
        self.classes.add_labels(labels)

    def _fill_arrival_times(self, times: Floats) -> Floats:
        """Use the wall clock for missing times, until some document has an event time."""
        if not self._has_event_times and len(times):
            known = np.flatnonzero(~np.isnan(times))
            self._has_event_times = len(known) > 0
            if self._has_event_times:
                times[: known[0]] = times[known[0]]
            else:
                times[:] = time.time()
        return times
