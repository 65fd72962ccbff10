"""The join of labels to the documents that they belong to."""

import math
import os
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Self

import msgspec
import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.batch import as_weight
from streamsel.counting.classes import as_labels
from streamsel.counting.decay import as_seconds
from streamsel.documents import Content, Document
from streamsel.runtime.join_batch import JoinBatch, JoinStep
from streamsel.runtime.join_entries import (
    JoinEntries,
    JoinEntry,
    decode_label,
    encode_id,
    encode_label,
)
from streamsel.runtime.join_rules import CORRECTED, EXPIRED, RETRACTED, UNMATCHED
from streamsel.runtime.join_store import JoinStore
from streamsel.runtime.settings import parse_window

#: The upper bounds of the histogram of label delays, in seconds.
DELAY_BOUNDS = (1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0, 259_200.0, 604_800.0)
_DELAY_BOUNDS = np.array(DELAY_BOUNDS)
# The clock advances to a time once this many consecutive records have reached it, so that one
# record with a wrong timestamp cannot expire the pending documents.
_CONFIRMING_RECORD_COUNT = 5
# Expired entries stay on disk for this share of the window, so that a recent snapshot can be
# restored without reading the topics again.
_RETAINED_WINDOW_SHARE = 1 / 7
# Entries whose timestamps are this close may be stored and deleted together.
_PERIOD_WINDOW_SHARE = 1 / 42
# Finite, as JSON has no infinity.
_BEGINNING = -1e300


class JoinCounts(msgspec.Struct):
    """What has become of the documents and the labels. The field names are the stored keys."""

    #: Documents in the window that have no label, and labels that have no document.
    pending_documents: int = 0
    pending_labels: int = 0
    #: Documents that got a label, and later labels that replaced or retracted one.
    joined: int = 0
    corrected: int = 0
    retracted: int = 0
    #: Documents that left the window with no label, and labels that found no document in it.
    expired: int = 0
    unmatched: int = 0
    #: The joined labels by `DELAY_BOUNDS`, with a last bucket for longer delays.
    delay_counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(DELAY_BOUNDS) + 1))
    delay_seconds: float = 0.0


class JoinState(msgspec.Struct):
    """The part of a join that is not in its store. The field names are the stored keys."""

    counts: JoinCounts = msgspec.field(default_factory=JoinCounts)
    #: Entries with an earlier timestamp have expired.
    horizon: float = _BEGINNING
    recent_timestamps: list[float] = []


class LabelJoiner:
    """Joins labels to documents by id, when the labels arrive later, earlier, twice or corrected.

    Each call returns the documents to pass to ``learn_documents``. Of several labels for one id,
    the one with the latest time holds, and ``None`` retracts it. A joiner is not thread-safe.

    Parameters
    ----------
    path
        The SQLite file for the pending documents. It resumes from its last `commit`. By default, a
        temporary file.
    window
        The most time between a document and its label.

    Examples
    --------
    >>> from streamsel import Selector
    >>> selector = Selector(half_life=None)
    >>> with LabelJoiner() as joiner:
    ...     selector.learn_documents(joiner.add_document("mail-1", "cheap pills"))
    ...     selector.learn_documents(joiner.add_label("mail-1", "ham"))
    ...     selector.learn_documents(joiner.add_label("mail-1", "spam"))
    >>> selector.table("cheap", "spam").a, selector.table("cheap", "ham").a
    (1.0, 0.0)
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, window: str | timedelta = "7d"
    ) -> None:
        self._window_seconds = parse_window("window", window)
        self._store = JoinStore(path, self._window_seconds * _PERIOD_WINDOW_SHARE)
        self.state = JoinState()
        self._committed_horizon = _BEGINNING
        self.roll_back()

    @property
    def counts(self) -> JoinCounts:
        """The pending, joined, corrected, retracted, expired and unmatched counts."""
        return self.state.counts

    def add_document(
        self, id: object, x: Content, w: float = 1.0, t: datetime | float | None = None
    ) -> list[Document]:
        """Add a document of weight ``w`` and time ``t`` (now by default). An id counts once."""
        if not isinstance(x, str | list | tuple):
            raise TypeError(f"x must be a text or a list of tokens, not {type(x).__name__}")
        return self._add_one(id, Document(x, None, as_weight(w)), t, is_label=False)

    def add_label(self, id: object, y: Any, t: datetime | float | None = None) -> list[Document]:
        """Add a label of time ``t`` (now by default). ``y=None`` retracts the current one."""
        return self._add_one(id, Document("", as_labels(y)), t, is_label=True)

    def _add_one(self, id: object, document: Document, t: Any, is_label: bool) -> list[Document]:
        seconds = as_seconds(t)
        document.id, document.time = str(id), time.time() if math.isnan(seconds) else seconds
        record = JoinEntry.from_document(document, document.time, is_label)
        stored = self._store.get_entry(record.id, self.state.horizon)
        outputs, entry, documents = JoinStep.apply_record(record, stored, self._window_seconds)
        self._count_outcomes(outputs.counts, [d for d in outputs.delays if not math.isnan(d)])
        if entry:
            self._store.put_entry(entry, self._count_pending(entry.list_pending_changes(stored)))
        self._expire_entries(np.array([record.timestamp]))
        return documents

    def add_batch(
        self, documents: Sequence[Document], timestamps: Floats, is_label: Array
    ) -> tuple[Sequence[Document], Ints]:
        # Each of the documents has an id, and those that is_label flags stand for their labels.
        # It returns the documents to learn, and for each the index of the one that caused it.
        if not documents:
            return [], np.zeros(0, np.int64)
        records = JoinEntries.from_documents(documents, timestamps, is_label)
        batch = JoinBatch(records, self._store, self.state.horizon, self._window_seconds)
        delays = batch.outputs.delays
        self._count_outcomes(batch.outputs.counts.tolist(), delays[~np.isnan(delays)])
        entries, replaced = batch.get_changed_entries()
        changes = self._count_pending(entries.list_pending_changes(replaced))
        self._store.put_pending_changes(changes)
        self._expire_entries(timestamps)
        self._store.put_entries(entries)  # Last, as any later use of the store waits for it.
        return batch.create_documents(documents)

    def undo_label(self, refused: Document) -> None:
        # For an output that the learner refused: a later correction must not subtract it.
        stored = self._store.get_entry(encode_id(refused.id), self.state.horizon)
        if stored and refused.label is not None and decode_label(stored.label) == refused.label:
            entry = stored._replace(label=encode_label(refused.previous_label))
            self._store.put_entry(entry, self._count_pending(entry.list_pending_changes(stored)))

    def _count_outcomes(self, outcomes: Any, delays: Sequence[float] | Floats) -> None:
        """``outcomes`` are `JoinOutputs.counts`, and ``delays`` those of the joined labels."""
        counts = self.counts
        counts.corrected += outcomes[CORRECTED]
        counts.retracted += outcomes[RETRACTED]
        counts.expired += outcomes[EXPIRED]
        counts.unmatched += outcomes[UNMATCHED]
        if len(delays):
            added = np.bincount(_DELAY_BOUNDS.searchsorted(delays), minlength=len(DELAY_BOUNDS) + 1)
            counts.delay_counts = (added + counts.delay_counts).tolist()
            counts.delay_seconds += float(np.maximum(delays, 0).sum())
            counts.joined += len(delays)

    def _count_pending(self, changes: Array) -> Array:
        """Apply `PENDING_CHANGE` items, and return those that have not expired already."""
        self.counts.pending_documents += sum(changes["documents"].tolist())
        self.counts.pending_labels += sum(changes["labels"].tolist())
        if not np.count_nonzero(is_expired := changes["timestamp"] < self.state.horizon):
            return changes
        self._count_expired(changes[is_expired])
        return changes[~is_expired]

    def _count_expired(self, changes: Array) -> None:
        document_count, label_count = (
            sum(changes["documents"].tolist()),
            sum(changes["labels"].tolist()),
        )
        counts = self.counts
        counts.pending_documents -= document_count
        counts.expired += document_count
        counts.pending_labels -= label_count
        counts.unmatched += label_count

    def _expire_entries(self, timestamps: Floats) -> None:
        """Advance the clock over the ``timestamps`` of the next records."""
        state, timestamps = self.state, np.concatenate([self.state.recent_timestamps, timestamps])
        state.recent_timestamps = timestamps[1 - _CONFIRMING_RECORD_COUNT :].tolist()
        for _ in range(_CONFIRMING_RECORD_COUNT - 1):
            timestamps = np.minimum(timestamps[1:], timestamps[:-1])
        clock = min(float(timestamps.max(initial=_BEGINNING)), time.time())
        if (horizon := clock - self._window_seconds) > state.horizon:
            self._count_expired(self._store.get_pending_changes(state.horizon, horizon))
            state.horizon = horizon

    def commit(self) -> str:
        """Write the state to the file durably. Returns a token for `roll_back`.

        Commit first, and then save the token with the model that has learned the documents.
        """
        retained_seconds = self._window_seconds * _RETAINED_WINDOW_SHARE
        self._store.delete_before(self._committed_horizon - retained_seconds)
        token = self._store.commit(self.state.horizon, msgspec.json.encode(self.state))
        self._committed_horizon = self.state.horizon
        return token

    def roll_back(self, token: str | None = None) -> bool:
        """Return to a commit, by default the last. Returns false if it is no longer retained."""
        if (state := self._store.roll_back(token)) is not None:
            self.state = msgspec.json.decode(state, type=JoinState)
            self._committed_horizon = self.state.horizon
        return state is not None

    def clear(self) -> None:
        self._store.clear()
        self.state, self._committed_horizon = JoinState(), _BEGINNING

    def close(self) -> None:
        """Close the file. What was added since the last `commit` is discarded."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
