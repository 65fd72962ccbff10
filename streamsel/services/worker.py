"""`streamsel worker`: counts its share of the partitions for `consume --from-counts`."""

import collections
import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from kafka import TopicPartition

from streamsel.background import BackgroundTask
from streamsel.documents import MAX_CLASSES
from streamsel.drift.summary import StreamSummarizer
from streamsel.estimators.selector import Selector
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.deltas import TOPIC_CONFIG, Delta
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_topic, list_partitions, raise_if_mistyped
from streamsel.retry import StoppedError, retry_until_available
from streamsel.runtime.decoding import BatchDecoder
from streamsel.runtime.decoding_source import DecodingSource, DocumentBatch
from streamsel.runtime.events import Event, EventSink
from streamsel.runtime.group import GroupSource, Rewind
from streamsel.runtime.records import learn_records
from streamsel.runtime.rejects import RejectReporter
from streamsel.runtime.runner import Checkpoint, ProcessResult, Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.settings import StreamSettings, TopicNames, WorkerSettings
from streamsel.services.counting_settings import get_counting_settings
from streamsel.services.partition_counts import PartitionCounts
from streamsel.text.analyzer import Analyzer

log = logging.getLogger(__name__)

# A longer range repeats more terms, so each document costs the aggregator less.
_BACKLOG_INTERVAL_SECONDS = 10.0
_MAX_TERMS = 2_000_000


class Worker(BackgroundTask):
    """`streamsel worker`, from Python.

    Parameters
    ----------
    selector
        Only its tokenizer and its half-life are used. They must be those of the aggregator.
    settings
        The command's options, such as ``bootstrap_servers`` and ``topic``.
    """

    def __init__(self, selector: Selector | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = WorkerSettings(**settings)
        self._template = selector or Selector(half_life=None)
        get_counting_settings(self._template)  # Fails early on settings that workers cannot use.
        self._cluster = Cluster(self.settings.bootstrap_servers, self.settings.kafka)

    def run(self) -> None:
        settings, cluster, names = self.settings, self._cluster, TopicNames(self.settings.name)
        try:
            retry_until_available(
                self._prepare_topics, stopping=self.stopping, on_error=raise_if_mistyped
            )
        except StoppedError:
            return
        # Starting at the aggregator's offsets passes a record that kills workers, once the
        # aggregator has isolated it.
        group = GroupSource(
            cluster, settings.topic, names.worker_group, leading_group=names.selector_group
        )
        decoder = BatchDecoder(settings, self._template.token_settings)
        with (
            contextlib.closing(decoder),
            contextlib.closing(DecodingSource[Rewind](group, decoder)) as source,
            contextlib.closing(Sender(cluster)) as sender,
        ):
            runner = Runner(
                source,
                WorkerProcessor(self._template, settings),
                DeltaSink(sender, names.counts, group),
                CheckpointScheduler(settings.publish_every, _BACKLOG_INTERVAL_SECONDS),
                event_sink=EventSink(sender),
            )
            log.info("counting %s for %r", ", ".join(settings.topic), names.counts)
            self._started.set()
            runner.run(self.stopping)

    def _prepare_topics(self) -> None:
        with self._cluster.open_admin() as admin:
            list_partitions(admin, self.settings.topic)
            ensure_topic(admin, TopicNames(self.settings.name).counts, TOPIC_CONFIG)


class WorkerProcessor:
    """Counts each partition apart. A checkpoint has no state: its output is the deltas."""

    def __init__(self, template: Selector, settings: StreamSettings) -> None:
        self._analyzer = Analyzer(template.token_settings)
        self._half_life = template.settings.half_life
        self._counting_settings = get_counting_settings(template)
        self._reporter = RejectReporter(settings.name, settings.dead_letter_bytes)
        self._counts: dict[TopicPartition, PartitionCounts] = {}
        # Where each partition's last delta ended, and so where its next one starts.
        self._start_offsets: dict[TopicPartition, int] = {}
        self._summarizers: dict[TopicPartition, StreamSummarizer] = collections.defaultdict(
            lambda: StreamSummarizer(self._analyzer)
        )

    def process(self, batch: DocumentBatch | Rewind) -> ProcessResult:
        if isinstance(batch, Rewind):
            self._counts, self._start_offsets = {}, {}
            self._summarizers.clear()
            return ProcessResult()
        ((partition, end),) = batch.positions.items()
        if partition not in self._counts:
            start = self._start_offsets.get(partition, batch.records[0].offset)
            self._counts[partition] = PartitionCounts(
                self._analyzer, self._half_life, start, self._summarizers[partition]
            )
        counts = self._counts[partition]
        rejects = learn_records(batch.decoded, counts, self._reporter)
        counts.reject_counts += rejects.counts
        counts.extend_range(batch.records, end)
        term_count = sum(each.term_count for each in self._counts.values())
        is_full = term_count > _MAX_TERMS or counts.class_count >= MAX_CLASSES
        return ProcessResult(rejects.dead_letters, needs_checkpoint=is_full)

    def create_checkpoint(
        self, pending_events: Sequence[Event], is_finished: bool
    ) -> Checkpoint[None, list[Delta]]:
        if pending_events:  # Committing past unwritten dead letters could lose them.
            return Checkpoint(None, None)
        deltas = [counts.to_delta(p, self._counting_settings) for p, counts in self._counts.items()]
        self._start_offsets |= {delta.topic_partition: delta.end.next_offset for delta in deltas}
        self._counts = {}
        return Checkpoint(None, deltas or None)


class DeltaSink:
    """Sends deltas, then commits the offsets that they reach."""

    def __init__(self, sender: Sender, topic: str, source: GroupSource) -> None:
        self._sender, self._topic, self._source = sender, topic, source
        self._has_failed = False

    def write(self, deltas: list[Delta]) -> None:
        try:
            if self._has_failed:  # The topic may have been deleted.
                with self._sender.cluster.open_admin() as admin:
                    ensure_topic(admin, self._topic, TOPIC_CONFIG)
            for delta in deltas:
                self._sender.send_messages(delta.to_messages(self._topic))
            self._source.commit_offsets({d.topic_partition: d.end.next_offset for d in deltas})
            self._has_failed = False
        except BaseException:
            self._has_failed = True
            self._source.close()  # Rewind, so that the next deltas cover this range again.
            raise
