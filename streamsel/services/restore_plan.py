"""Choose the snapshot that a restore returns to, and check that the service can resume from it."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from kafka import TopicPartition

from streamsel.documents import MAX_SECONDS_AHEAD
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.log_probe import LogProbe, iter_records
from streamsel.kafka.offsets import format_unavailable
from streamsel.kafka.topics import format_partition
from streamsel.runtime.checkpoints import CheckpointStore, StateError
from streamsel.runtime.skips import SkipRanges, format_time_range
from streamsel.runtime.snapshot import Snapshot
from streamsel.serialization.snapshots import iter_readable_snapshots

type LogRanges = Mapping[TopicPartition, range]


class RestoreRefusedError(StateError):
    def __str__(self) -> str:
        return f"nothing was changed: {self.args[0]}"


@dataclasses.dataclass
class RestorePlan:
    current_path: Path
    current: Snapshot
    path: Path
    snapshot: Snapshot
    #: All ranges that are skipped afterwards.
    skips: SkipRanges
    #: Whether it was checked against the topics.
    is_verified: bool

    def format_lines(self) -> list[str]:
        before, after = (each.summary.documents for each in (self.current, self.snapshot))
        lines = [f"restore {self.path.name}: {after:,} documents, in place of {before:,}"]
        restored = self.snapshot.position.get_positions()
        for partition, position in sorted(self.current.position.get_positions().items()):
            start = restored[partition].next_offset if partition in restored else 0
            if start < position.next_offset:
                name = f"{partition.topic}:{partition.partition}"
                lines.append(f"replay  {name}:{start}-{position.next_offset - 1}")
        lines += [f"skip    {text}" for text in self.skips.format_ranges()]
        if not self.is_verified:
            lines.append("not checked against the topics: their records may be gone")
        return lines


def read_current_snapshot(store: CheckpointStore) -> tuple[Path, Snapshot]:
    """Return the newest readable snapshot, with the ranges that are skipped now."""
    for path, snapshot in iter_readable_snapshots(store.list_snapshots(), Snapshot.read):
        snapshot.skips = SkipRanges.read(store.skips_path)
        return path, snapshot
    raise StateError(f"{store.path} holds no snapshots")


def plan_restore(
    store: CheckpointStore, requested: str | None, skips: SkipRanges, cluster: Cluster | None
) -> RestorePlan:
    """Return a plan, or raise `RestoreRefusedError`. Without a ``cluster``, it checks less.

    ``requested`` is a snapshot's name or number; by default, the newest that has counted none of
    ``skips``.
    """
    current_path, current = read_current_snapshot(store)
    ranges = _query_ranges(cluster, current) if cluster else None
    skips = SkipRanges(offsets=list(_check_offsets(skips, current, ranges)), times=skips.times)
    first_offsets = {times: _locate_times(times, current, cluster, ranges) for times in skips.times}

    def has_counted_skips(snapshot: Snapshot) -> bool:
        offsets = {p: each.next_offset for p, each in snapshot.position.get_positions().items()}
        return any(
            first < offsets.get(TopicPartition(topic, number), 0)
            for topic, number, first, _ in skips.offsets
        ) or any(
            snapshot.position.history.overlaps_timestamps(*times)
            and (found is None or any(first < offsets.get(p, 0) for p, first in found.items()))
            for times, found in first_offsets.items()
        )

    for path, snapshot in _iter_candidates(store, requested, current):
        if not has_counted_skips(snapshot):
            is_undone = path.parent == store.undone_path and snapshot.skips is not None
            base = (snapshot.skips if is_undone else current.skips) or SkipRanges()
            if cluster and ranges:
                _check_replay(cluster, ranges, path, snapshot)
            all_skips = base.union(skips)
            return RestorePlan(current_path, current, path, snapshot, all_skips, bool(cluster))
    raise RestoreRefusedError(
        f"{'that snapshot' if requested else 'every snapshot'} is damaged or has already counted "
        "records that are to be skipped; `streamsel inspect` shows the offsets of each"
    )


def _iter_candidates(
    store: CheckpointStore, requested: str | None, current: Snapshot
) -> Iterator[tuple[Path, Snapshot]]:
    paths = [*store.undone_path.glob("*.snapshot"), *store.list_snapshots()]
    paths.sort(key=lambda path: path.name, reverse=True)
    if requested is not None:
        prefix = f"{requested.zfill(10)}-"
        paths = [p for p in paths if p.name == Path(requested).name or p.name.startswith(prefix)]
        if not paths:
            raise RestoreRefusedError(
                f"there is no snapshot {requested}; `streamsel inspect` lists them"
            )
    for path, snapshot in iter_readable_snapshots(paths, Snapshot.read):
        # An undone snapshot is a valid start again once its restore has been undone.
        is_consistent = snapshot.skips == current.skips and (
            snapshot.get_header().series == current.get_header().series
        )
        is_earlier = snapshot.get_header().offset_total <= current.get_header().offset_total
        if requested or path.parent != store.undone_path or (is_consistent and is_earlier):
            yield path, snapshot


def _query_ranges(cluster: Cluster, snapshot: Snapshot) -> LogRanges:
    topics = sorted({partition.topic for partition in snapshot.position.get_positions()})
    try:
        with cluster.translate_errors(), LogProbe(cluster) as probe:
            offsets = probe.query_offsets(topics)
        if offsets.unavailable:
            raise RetriableKafkaError(format_unavailable(offsets.unavailable))
    except RetriableKafkaError as error:
        raise RestoreRefusedError(
            f"{error}. Give --bootstrap-servers and --kafka, or --no-check to skip the checks"
        ) from error
    return offsets.ranges


def _check_offsets(
    skips: SkipRanges, current: Snapshot, ranges: LogRanges | None
) -> Iterator[tuple[str, int, int, int]]:
    """Yield the offset ranges, cut at the log's end so that they skip no future record."""
    known = {*current.position.get_positions(), *(ranges or ())}
    for topic, number, first, last in skips.offsets:
        partition = TopicPartition(topic, number)
        if partition not in known:
            raise RestoreRefusedError(f"this selector does not read {format_partition(partition)}")
        stop = ranges[partition].stop if ranges and partition in ranges else last + 1
        if first >= stop:
            raise RestoreRefusedError(
                f"offsets {first} to {last} hold no record: {format_partition(partition)} ends "
                f"before offset {stop}"
            )
        yield topic, number, first, min(last, stop - 1)


def _locate_times(
    times: tuple[int, int], current: Snapshot, cluster: Cluster | None, ranges: LogRanges | None
) -> dict[TopicPartition, int] | None:
    """Return each partition's first offset with a timestamp in ``times``, if it can be read."""
    (first, last), now = times, time.time() * 1000
    text, history = format_time_range(times), current.position.history
    if first <= now < last - MAX_SECONDS_AHEAD * 1000:
        raise RestoreRefusedError(f"{text} ends over a day from now, and would skip new records")
    found = _scan_for_times(cluster, ranges, times) if cluster and ranges else None
    if found == {} or (found is None and not history.overlaps_timestamps(first, last)):
        lowest, highest = history.timestamp_bounds or (0, 0)
        raise RestoreRefusedError(
            f"no record {'on the topic' if cluster else 'that was counted'} has a timestamp in "
            f"{text}; the counted ones span {format_time_range((lowest, highest))}. A record's "
            "timestamp says when it was sent, and is not the document's own time"
        )
    return found


def _scan_for_times(
    cluster: Cluster, ranges: LogRanges, times: tuple[int, int]
) -> dict[TopicPartition, int]:
    with cluster.open_consumer() as consumer:
        starts = consumer.offsets_for_times(dict.fromkeys(ranges, max(times[0], 0)))
    found = {}
    for partition, offsets in ranges.items():
        if starts.get(partition) is None:
            continue
        records = iter_records(cluster, partition, range(starts[partition].offset, offsets.stop))
        matching = (record for record in records if times[0] <= record.timestamp <= times[1])
        for record in itertools.islice(matching, 1):
            # At the start of the log, retention may have deleted earlier matches.
            found[partition] = record.offset if record.offset > offsets.start else 0
        records.close()
    return found


def _check_replay(cluster: Cluster, ranges: LogRanges, path: Path, snapshot: Snapshot) -> None:
    positions = snapshot.position.get_positions()
    with cluster.translate_errors(), LogProbe(cluster) as probe:
        for partition, offsets in ranges.items():
            name, position = format_partition(partition), positions.get(partition)
            start = position.next_offset if position else 0
            if start < offsets.start:
                raise RestoreRefusedError(
                    f"{path.name} needs offsets {start} to {offsets.start - 1} of {name}, which "
                    "retention has deleted. Retract the bad records with previous_label instead, "
                    "or accept the loss with --no-check"
                )
            if position and not probe.contains_position(partition, position, offsets):
                raise RestoreRefusedError(f"{name} is not the log that {path.name} has counted")
