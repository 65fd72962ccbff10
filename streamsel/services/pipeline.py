"""The source, processor, store and sinks of `streamsel consume`, for one loaded state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from streamsel.kafka.checkpoint_topic import CheckpointTopic
from streamsel.kafka.leader_election import Lease
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.sender import Sender
from streamsel.runtime.backup import SnapshotUploader
from streamsel.runtime.checkpoints import CheckpointStore
from streamsel.runtime.counters import MonotonicCounters
from streamsel.runtime.crashes import CrashJournal
from streamsel.runtime.decoding import BatchDecoder
from streamsel.runtime.decoding_source import DecodingSource
from streamsel.runtime.events import EventSink
from streamsel.runtime.health import Health
from streamsel.runtime.join_decoding import JoinDecoder
from streamsel.runtime.model_sink import ModelSink
from streamsel.runtime.runner import PolledSource, Processor, Runner
from streamsel.runtime.scheduler import CheckpointScheduler
from streamsel.runtime.settings import ServiceSettings, TopicNames
from streamsel.runtime.sinks import Publication, VocabularySink
from streamsel.runtime.skips import SkipRanges
from streamsel.runtime.snapshot import Snapshot
from streamsel.runtime.sources import TopicSource
from streamsel.serialization.snapshots import iter_readable_snapshots
from streamsel.services.aggregator import AggregatorProcessor, DeltaSource
from streamsel.services.processors import SelectorProcessor
from streamsel.services.selector_state import SelectorState
from streamsel.services.status import StatusReporter


class SelectorPipeline:
    """Creating it connects to nothing. It is also its runner's `Store`."""

    def __init__(
        self,
        settings: ServiceSettings,
        state: SelectorState,
        skips: SkipRanges,
        store: CheckpointStore,
        sender: Sender,
        lease: Lease,
        health: Health,
        journal: CrashJournal,
    ) -> None:
        self.state, self.skips, self._journal = state, skips, journal
        self._settings, self._store, self._lease, self._health = settings, store, lease, health
        self.tracker = tracker = OffsetTracker(
            sender.cluster,
            settings.input_topics,
            state.position.partitions,
            settings.accept_gaps,
            settings.resume_from,
            state.position.history,
        )
        self._processor = SelectorProcessor(state, tracker, settings)
        selector = state.selector
        decoder_type = JoinDecoder if settings.label_topic else BatchDecoder
        self._decoder = decoder_type(settings, selector.token_settings, selector.classes)
        records: PolledSource[Any] = TopicSource(tracker, skips, settings.until_end)
        processor: Processor[Any, Snapshot, Publication] = self._processor
        aggregator = None
        if settings.from_counts:
            records = DeltaSource(tracker, skips, settings, state)
            processor = aggregator = AggregatorProcessor(self._processor, tracker, self._decoder)
        self._source: DecodingSource[Any] = DecodingSource(records, self._decoder, journal)
        names, directory = TopicNames(settings.name), store.vocabularies
        model_sink = ModelSink(sender, names.model, lease, store.path / "model")
        self._sink = VocabularySink(
            sender, names.vocabulary, lease, directory, settings.replace_vocabulary, model_sink
        )
        self.runner = Runner(
            self._source,
            processor,
            self._sink,
            CheckpointScheduler(settings.publish_every),
            store=self,
            event_sink=EventSink(sender),
            pending_events=state.position.pending_events,
            health=health,
        )
        self.status = StatusReporter(
            self._processor, aggregator, self.runner.lock, tracker, lease, health, directory
        )

    def resume_series(self) -> None:
        """Continue from the last published version."""
        selector = self.state.selector
        selector.advance_version(self._sink.resume_series(selector.series, selector.score_names))

    def open_join(self, on_progress: Callable[[], None]) -> None:
        """Open the join store, if there is a label topic. That may read the topics again."""
        if join := self._processor.join:
            tracker = self.tracker
            join.open_store(
                tracker.cluster,
                tracker.positions,
                self._decoder,
                self._journal,
                self.skips,
                on_progress,
            )

    def close(self) -> None:
        self._decoder.close()
        if join := self._processor.join:
            join.close()

    @contextlib.contextmanager
    def open_outputs(
        self, checkpoints: CheckpointTopic | None, is_recovered: bool
    ) -> Iterator[None]:
        """Save a state that is not from the directory, and copy snapshots to ``checkpoints``."""
        store, status = self._store, self.status
        with contextlib.closing(self._source), contextlib.ExitStack() as stack:
            self._lease.offsets = self.tracker.get_offsets()
            with status.lock:
                values = self._processor.get_counter_values()
            status.counters = MonotonicCounters(store.path / "counters.json", values, is_recovered)
            if is_recovered:
                self._retire_diverged_snapshots()
                self.skips.write(store.skips_path)
            if checkpoints:
                rate = self._settings.checkpoint_rate * 1024
                status.uploader = stack.enter_context(
                    SnapshotUploader(
                        checkpoints, self._lease, self._health, rate, self._sink.is_series_current
                    )
                )
            if is_recovered or self.state.header is None:
                with status.lock:
                    snapshot = self._processor.create_snapshot(self.state.position.pending_events)
                self.prepare_save(snapshot)()
            yield

    def prepare_save(self, snapshot: Snapshot) -> Callable[[], None]:
        """The result saves to disk, and then updates the offsets, the counters and the copy."""
        snapshot.skips, snapshot.bootstrap_servers = self.skips, self._settings.bootstrap_servers
        if join := self._processor.join:
            snapshot.join = join.commit_store()
        # The snapshot refers to objects that the next batch changes.
        archive, header = snapshot.to_bytes(), snapshot.get_header()
        with self.status.lock:
            offsets, values = self.tracker.get_offsets(), self._processor.get_counter_values()

        def save_archive() -> None:
            self._store.save_archive(archive)
            self._lease.offsets = offsets
            if uploader := self.status.uploader:
                uploader.submit_snapshot(archive, header)
            if counters := self.status.counters:
                counters.save_values(values)

        return save_archive

    def _retire_diverged_snapshots(self) -> None:
        """Move away the local snapshots if the recovered state does not descend from them."""
        paths, current = self._store.list_snapshots(), self.state.header
        for _, snapshot in iter_readable_snapshots(paths, Snapshot.read):
            local = snapshot.get_header()
            if current and (local.series, local.restore_count) == (
                current.series,
                current.restore_count,
            ):
                return
            break
        self._store.move_to_undone(paths)
