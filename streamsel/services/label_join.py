"""The label join of `streamsel consume`: its store, and how that follows the snapshots."""

import collections
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Generator
from pathlib import Path

import msgspec
import numpy as np

from streamsel.errors import CorruptStateError
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.positions import Positions
from streamsel.kafka.reader import TopicReader
from streamsel.kafka.records import Record
from streamsel.runtime.crashes import CrashJournal
from streamsel.runtime.decoding import BatchDecoder, DecodedRecords
from streamsel.runtime.decoding_source import DecodingSource
from streamsel.runtime.events import Event
from streamsel.runtime.joiner import JoinCounts, LabelJoiner
from streamsel.runtime.limits import find_oversized_documents
from streamsel.runtime.settings import ServiceSettings
from streamsel.runtime.skips import SkipRanges
from streamsel.runtime.snapshot import JoinCheckpoint
from streamsel.runtime.sources import IterableSource, RecordBatch
from streamsel.text.analyzer import Analyzer

log = logging.getLogger(__name__)

_MAX_EXCLUDED_RECORDS = 1000


class LabelJoin:
    """The store is committed before each snapshot, and rolled back to the snapshot at start-up.

    If it cannot be, as after the loss of the volume, it is rebuilt from the topics.
    """

    def __init__(
        self, settings: ServiceSettings, checkpoint: JoinCheckpoint | None, analyzer: Analyzer
    ) -> None:
        #: Until the store is opened, the snapshot's.
        self.counts = checkpoint.counts if checkpoint else JoinCounts()
        self._settings, self._analyzer = settings, analyzer
        self._token = checkpoint.token if checkpoint else None
        self._joiner: LabelJoiner | None = None
        self._excluded = collections.deque(
            checkpoint.excluded if checkpoint else (), _MAX_EXCLUDED_RECORDS
        )

    def open_store(
        self,
        cluster: Cluster,
        positions: Positions,
        decoder: BatchDecoder,
        journal: CrashJournal,
        skips: SkipRanges,
        on_progress: Callable[[], None],
    ) -> None:
        """Open the store as it was at ``positions``. It may be called again after an error."""
        self.close()
        self._joiner = joiner = self._open_joiner()
        if self._token is None or not joiner.roll_back(self._token):
            joiner.clear()
            skips = skips.union(SkipRanges(offsets=[(*row, row[2]) for row in self._excluded]))
            # With the journal, in case a record that kills the process is not among those.
            with contextlib.closing(self._iter_counted(cluster, positions, skips)) as batches:
                source = DecodingSource[None](IterableSource(batches), decoder, journal)
                while batch := source.poll():
                    self.join_records(batch.decoded)
                    source.acknowledge_batch()
                    on_progress()
            joiner.state.counts = msgspec.structs.replace(
                self.counts,
                pending_documents=joiner.counts.pending_documents,
                pending_labels=joiner.counts.pending_labels,
            )
        self.counts = joiner.counts
        # As Prometheus expects, the histogram starts from 0 with the process.
        self.counts.delay_counts, self.counts.delay_seconds = JoinCounts().delay_counts, 0.0

    def join_records(self, decoded: DecodedRecords) -> DecodedRecords:
        """Return the documents to learn, each with the record that caused it."""
        for reject in decoded.rejects:
            if reject.cause == "crashed":
                self._exclude_record(reject.record)
        documents, records, rejects = decoded
        timestamps = np.nan_to_num(records.get_times(), nan=time.time())
        is_label = records.flag_topic(self._settings.label_topic)
        documents, rows = self._get_joiner().add_batch(documents, timestamps, is_label)
        joined = DecodedRecords(documents, records.select_rows(rows), rejects)
        oversized = find_oversized_documents(joined.documents, self._analyzer)
        for index in oversized:
            self._get_joiner().undo_label(joined.documents[index])
        return joined.reject_documents("too_many_terms", oversized)

    def undo_rejected(self, joined: DecodedRecords, dead_letters: Collection[Event]) -> None:
        """Forget the labels that were joined and then not counted."""
        if not (keys := {dead_letter.key for dead_letter in dead_letters}):
            return
        for index, record in enumerate(joined.origins):
            if f"{record.topic}:{record.partition}:{record.offset}" in keys:
                self._get_joiner().undo_label(joined.documents[index])
                self._exclude_record(record)

    def commit_store(self) -> JoinCheckpoint:
        return JoinCheckpoint(self._get_joiner().commit(), self.counts, list(self._excluded))

    def close(self) -> None:
        if self._joiner:
            self._joiner.close()
        self._joiner = None

    def _exclude_record(self, record: Record) -> None:
        self._excluded.append((record.topic, record.partition, record.offset))

    def _get_joiner(self) -> LabelJoiner:
        assert self._joiner is not None, "open_store was not called"
        return self._joiner

    def _open_joiner(self) -> LabelJoiner:
        path, window = Path(self._settings.state_dir, "join.sqlite"), self._settings.join_window
        try:
            return LabelJoiner(path, window)
        except CorruptStateError as error:
            log.warning("%s; replacing it", error)
            for file in path.parent.glob(f"{path.name}*"):
                file.unlink()
            return LabelJoiner(path, window)

    def _iter_counted(
        self, cluster: Cluster, positions: Positions, skips: SkipRanges
    ) -> Generator[RecordBatch]:
        """Read the records before ``positions`` again. The counts already have their results."""
        topics, joiner = self._settings.input_topics, self._get_joiner()
        stops = {
            partition: position.next_offset
            for partition, position in positions.items()
            if partition.topic in topics and position.last_offset >= 0
        }
        if not stops:
            return
        log.warning("rebuilding the pending documents from %s", ", ".join(topics))
        # Retention may delete records meanwhile, and they are then expired too.
        tracker = OffsetTracker(cluster, topics, accept_gaps=True)
        oldest_records: dict[tuple[str, int], Record] = {}
        with contextlib.closing(TopicReader(tracker)) as reader:
            while True:
                records, new_positions = reader.read()
                tracker.positions.update(new_positions)
                for partition, (first, _) in records.find_bounds().items():
                    oldest_records.setdefault(partition, first)
                is_counted = np.zeros(len(records), np.bool_)
                for partition, stop in stops.items():
                    is_counted |= records.flag_topic(*partition) & (records.offsets < stop)
                records = records.select_rows(np.flatnonzero(is_counted))
                yield RecordBatch(skips.filter_records(records), {})
                offsets = tracker.get_offsets()
                if all(offsets.get(partition, stop) >= stop for partition, stop in stops.items()):
                    break
        for (topic, partition), record in oldest_records.items():
            if record.offset and record.timestamp / 1000 > joiner.state.horizon > 0:
                log.warning(
                    "partition %d of %r may have lost records within --join-window, which cannot "
                    "be joined or corrected; keep its retention.ms above the window",
                    partition,
                    topic,
                )
