"""The position of each partition, and checks that the broker's log continues from there."""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from kafka import TopicPartition

from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import GapError, RetriableKafkaError
from streamsel.kafka.gaps import find_resume_positions
from streamsel.kafka.log_probe import LogProbe, iter_records
from streamsel.kafka.positions import (
    EmptiedTopic,
    InputHistory,
    PartitionPosition,
    Positions,
    positions_from_state,
)
from streamsel.kafka.topics import format_partition

log = logging.getLogger(__name__)

REFRESH_SECONDS = 2.0
_RECOUNT_ADVICE = "To count only what the topic now holds, use a new --state-dir with --start-over."


class OffsetTracker:
    """The positions of some topics' partitions, validated against the broker every few seconds.

    A log that does not continue at its position raises `GapError`. With ``accept_gaps``, reading
    continues at the first uncounted record instead. ``resume_from`` replaces the search for that
    record in a recreated log.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        state: Iterable[Sequence[Any]] = (),
        accept_gaps: bool = False,
        resume_from: Literal["start", "end"] | None = None,
        history: InputHistory | None = None,
    ) -> None:
        self.cluster = cluster
        self.topics = topics
        self.positions = positions_from_state(state)
        self.history = history or InputHistory()
        #: The end of each partition's readable records at the last refresh.
        self.end_offsets: dict[TopicPartition, int] = {}
        #: The partitions whose leader did not respond to the last refresh.
        self.unavailable: set[TopicPartition] = set()
        #: The partitions with a backlog whose fetches return nothing. A reader replaces the set.
        self.stalled: set[TopicPartition] = set()
        #: The offsets that were passed with no record: compacted, deleted, aborted, or markers.
        self.absent_offset_count = 0
        self._high_watermarks: dict[TopicPartition, int] = {}
        self._initial_ends: dict[TopicPartition, int] | None = None
        self._accept_gaps, self._resume_from = accept_gaps, resume_from
        self._probe: LogProbe | None = None
        self._refreshed_at = -math.inf

    def to_state(self) -> list[Any]:
        return [(*partition, *position) for partition, position in self.positions.items()]

    def get_offsets(self) -> dict[TopicPartition, int]:
        return {partition: self.positions[partition].next_offset for partition in self.end_offsets}

    def get_lag(self, include_open_transactions: bool = False) -> dict[TopicPartition, int]:
        """Return the number of uncounted offsets; by default, of those that can be read now."""
        ends = self._high_watermarks if include_open_transactions else self.end_offsets
        return {p: max(0, end - self.positions[p].next_offset) for p, end in ends.items()}

    @property
    def is_replaying(self) -> bool:
        """Whether a record that existed at the first refresh is still uncounted."""
        ends = self._initial_ends
        return ends is None or any(self.positions[p].next_offset < end for p, end in ends.items())

    def record_absent_offsets(self, positions: Positions, record_count: int) -> None:
        """Count the offsets up to ``positions`` beyond the ``record_count`` that hold a record."""
        passed = (new.next_offset - self.positions[p].next_offset for p, new in positions.items())
        self.absent_offset_count += max(0, sum(passed) - record_count)

    def validate_topics(self) -> None:
        """Refresh once and disconnect, to fail early. It does not count as the first refresh."""
        try:
            self.refresh_offsets()
        finally:
            self.close()
            self._initial_ends = None

    def matches_log(self, partition: TopicPartition, position: PartitionPosition) -> bool:
        """Check another process's position against the log."""
        with self.cluster.translate_errors():
            return self._get_probe().contains_position(partition, position)

    def check_refill(self, partitions: Iterable[TopicPartition]) -> bool:
        """Return whether records of ``partitions`` are the first since their topic was emptied.

        The positions have then been searched for again, and those records must be read again.
        """
        if self.history.emptied_topics.keys().isdisjoint(p.topic for p in partitions):
            return False
        self._refreshed_at = -math.inf
        self.refresh_offsets()
        return True

    def refresh_offsets(self) -> bool:
        """Query the broker, if a refresh is due. Returns whether a reader has to seek."""
        elapsed_seconds = time.monotonic() - self._refreshed_at
        if elapsed_seconds < REFRESH_SECONDS:
            return False
        previous_positions, was_unavailable = dict(self.positions), self.unavailable
        with self.cluster.translate_errors():
            offsets = self._get_probe().query_offsets(self.topics, was_unavailable)
            ranges, self.unavailable = offsets.ranges, offsets.unavailable
            if self.unavailable and (not ranges or self._initial_ends is None):
                raise RetriableKafkaError(format_unavailable(self.unavailable))
            # After a long interval, the topic may have been recreated and refilled.
            is_stale = elapsed_seconds > 5 * REFRESH_SECONDS
            known_ids = offsets.topic_ids | self.history.topic_ids
            recreated = {
                topic for topic, new in offsets.topic_ids.items() if known_ids[topic] != new
            }
            self._validate_positions(
                ranges, set(ranges) if is_stale else was_unavailable, recreated
            )
            self.history.topic_ids.update(offsets.topic_ids)
        ends = {p: end for p, end in self.end_offsets.items() if p in self.unavailable}
        ends |= {partition: each.stop for partition, each in ranges.items()}
        partitions_changed, self.end_offsets = ends.keys() != self.end_offsets.keys(), ends
        self._high_watermarks = ends | offsets.high_watermarks
        initial_ends = ends if self._initial_ends is None else self._initial_ends
        self._initial_ends = {p: min(end, ends[p]) for p, end in initial_ends.items() if p in ends}
        self._refreshed_at = time.monotonic()
        return partitions_changed or self.positions != previous_positions

    def close(self) -> None:
        """Disconnect. The next refresh reconnects."""
        probe, self._probe, self._refreshed_at = self._probe, None, -math.inf
        if probe:
            probe.close()

    def _get_probe(self) -> LogProbe:
        self._probe = self._probe or LogProbe(self.cluster)
        return self._probe

    def _validate_positions(
        self,
        ranges: Mapping[TopicPartition, range],
        to_compare: set[TopicPartition],
        recreated: set[str],
    ) -> None:
        def is_replaced(partition: TopicPartition) -> bool:
            position, offsets = self.positions[partition], ranges[partition]
            if partition.topic in recreated and position.next_offset:
                return True
            return position.next_offset > offsets.stop or (
                partition in to_compare
                and not self._get_probe().contains_position(partition, position, offsets)
            )

        for topic in list(self.history.emptied_topics):
            topic_ranges = {p: offsets for p, offsets in ranges.items() if p.topic == topic}
            if any(topic_ranges.values()):
                self._resume_replaced_logs(topic_ranges)
        if any(map(is_replaced, ranges.keys() & self.positions)):
            to_compare = set(ranges)
            replaced = sorted(filter(is_replaced, ranges.keys() & self.positions))
            for topic in dict.fromkeys(partition.topic for partition in replaced):
                # A partition that was never read may hold records that moved from another.
                unread = [
                    p for p in ranges if not self.positions.get(p, (0,))[0] and p not in replaced
                ]
                affected = {p: ranges[p] for p in [*replaced, *unread] if p.topic == topic}
                rows = [row for row in self.to_state() if row[0] == topic]
                self._resume_replaced_logs(affected)
                if not (self._resume_from or any(ranges[p] for p in ranges if p.topic == topic)):
                    emptied = EmptiedTopic(rows, self.history.timestamp_bounds)
                    self.history.emptied_topics[topic] = emptied
        for partition, offsets in ranges.items():
            position = self.positions.setdefault(partition, PartitionPosition(offsets.start))
            if deleted := range(position.next_offset, offsets.start):
                self._skip_deleted_offsets(partition, deleted)

    def _skip_deleted_offsets(self, partition: TopicPartition, deleted: range) -> None:
        problem = (
            f"offsets {deleted[0]} to {deleted[-1]} of {format_partition(partition)} were deleted, "
            "probably by retention, before they were counted"
        )
        if not self._accept_gaps:
            raise GapError(
                f"{problem}. To keep the counts and continue from offset {deleted.stop}, run once "
                f"with --accept-gaps. {_RECOUNT_ADVICE}"
            )
        log.warning("%s; continuing from offset %d", problem, deleted.stop)
        self.absent_offset_count += len(deleted)
        self.positions[partition] = PartitionPosition(deleted.stop)

    def _resume_replaced_logs(self, ranges: Mapping[TopicPartition, range]) -> None:
        first, positions, history = next(iter(ranges)), self.positions, self.history
        if emptied := history.emptied_topics.get(first.topic):  # The gap is already accepted.
            positions = positions_from_state(emptied.partitions)
            history = msgspec.structs.replace(history, timestamp_bounds=emptied.timestamp_bounds)
        problem = (
            f"{format_partition(first)} is not the log that was counted up to offset "
            f"{positions.get(first, (0,))[0]}: the topic was recreated or truncated, or this "
            "is another cluster"
        )
        if self._resume_from:
            is_start = self._resume_from == "start"
            found = {
                p: PartitionPosition(r.start if is_start else r.stop) for p, r in ranges.items()
            }
        elif not (self._accept_gaps or emptied):
            raise GapError(
                f"{problem}. To keep the counts, run once with --accept-gaps, which searches the "
                f"log for counted records and continues after them. {_RECOUNT_ADVICE}"
            )
        else:
            logs = {p: iter_records(self.cluster, p, offsets) for p, offsets in ranges.items()}
            found = find_resume_positions(logs, ranges, positions, history) or {}
        if not found:
            raise GapError(
                f"{problem}. It seems to hold counted records, but not where they end. If it is "
                "being refilled, run again once that is complete. To keep the "
                f"counts and read only what arrives from now on, run once with --resume-from end "
                "(or --resume-from start, if every record is new). "
                f"{_RECOUNT_ADVICE}"
            )
        offsets = ", ".join(f"{each.next_offset} of partition {p[1]}" for p, each in found.items())
        log.warning("%s; continuing from offset %s", problem, offsets)
        self.history.emptied_topics.pop(first.topic, None)
        self.positions.update(found)


def format_unavailable(partitions: Iterable[TopicPartition]) -> str:
    first, *others = sorted(partitions)
    suffix = f" and of {len(others)} more" if others else ""
    return f"the leader of {format_partition(first)}{suffix} is unavailable"
