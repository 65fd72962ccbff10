"""A worker's counts of one partition since its last delta."""

import collections
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from kafka import TopicPartition

from streamsel._numba.arrays import Floats
from streamsel.counting.batch import convert_labels, convert_times, convert_weights
from streamsel.counting.batch_builder import BatchBuilder
from streamsel.counting.counter import TermCounter
from streamsel.counting.document_columns import (
    compress_column,
    find_corrections,
    flag_labelled,
    split_documents,
)
from streamsel.documents import Document
from streamsel.drift.summary import StreamSummarizer
from streamsel.formats.document_json import encode_document
from streamsel.kafka.deltas import Delta
from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.records import RecordTable
from streamsel.runtime.limits import WeightSummary, get_weights, summarize_weights
from streamsel.settings import Span
from streamsel.text.analyzer import Analyzer, Prepared


class PartitionCounts:
    def __init__(
        self,
        analyzer: Analyzer,
        half_life: Span | None,
        start_offset: int,
        summarizer: StreamSummarizer,
    ) -> None:
        self._summarizer = summarizer
        self.end = PartitionPosition(start_offset)
        self.reject_counts: collections.Counter[str] = collections.Counter()
        self._analyzer = analyzer
        self._counter = TermCounter(half_life)
        self._start_offset = start_offset
        self._timestamp_bounds: list[int] = []
        self._corrections: list[str] = []
        self._record_count = 0
        self._weights: WeightSummary | None = None

    @property
    def term_count(self) -> int:
        return len(self._counter.counts.terms)

    @property
    def class_count(self) -> int:
        return len(self._counter.counts.classes)

    def learn_documents(self, documents: Sequence[Document]) -> None:
        """Count the labelled documents. Corrections are left to the aggregator."""
        additions = documents
        if indices := find_corrections(documents):  # The aggregator's monitor sees those itself.
            additions = [document for document in documents if document.previous_label is None]
        contents, labels, weights, times = split_documents(additions)
        contents, (labels, _) = self._analyzer.prepare_many(contents), convert_labels(labels)
        weights, times = convert_weights(weights, len(labels)), convert_times(times, len(labels))
        if len(labelled := flag_labelled(labels)):
            self._count_documents(
                compress_column(contents, labelled),
                compress_column(labels, labelled),
                weights[labelled],
                times[labelled],
            )
            self._summarizer.add_documents(additions)
        self._corrections += [encode_document(documents[index]).decode() for index in indices]
        self._weights = summarize_weights(get_weights(documents), self._weights)

    def _count_documents(
        self, contents: Sequence[Prepared], labels: Sequence[Any], weights: Floats, times: Floats
    ) -> None:
        if labels and not self._counter.counts.documents and np.isnan(times[0]):
            # The first document starts the decay clock, so it needs a time.
            times[0] = next(iter(times[~np.isnan(times)]), time.time())
        for batch in BatchBuilder(self._analyzer).iter_batches(
            self._counter.counts.classes, contents, labels, weights, times
        ):
            start, stop = 0, len(batch.weights)
            while start < stop:
                start += self._counter.add_batch(batch, start, stop)

    def extend_range(self, records: RecordTable, end: PartitionPosition) -> None:
        """Extend the offset and timestamp ranges over records that were processed."""
        timestamps = [
            *self._timestamp_bounds,
            int(records.timestamps.min()),
            int(records.timestamps.max()),
        ]
        self._timestamp_bounds = [min(timestamps), max(timestamps)]
        self.end = end
        self._record_count += len(records)

    def to_delta(self, partition: TopicPartition, counting_settings: dict[str, Any]) -> Delta:
        return Delta(
            topic=partition.topic,
            partition=partition.partition,
            start=self._start_offset,
            end=self.end,
            min_timestamp=min(self._timestamp_bounds),
            max_timestamp=max(self._timestamp_bounds),
            counting_settings=counting_settings,
            counter=self._counter.to_state(),
            corrections=self._corrections,
            rejects=self.reject_counts,
            record_count=self._record_count,
            weights=self._weights,
            summary=self._summarizer.take_summary(),
        )
