"""Where to continue in a log that was recreated, truncated or copied, counting no record twice."""

import dataclasses
import zlib
from collections.abc import Iterable, Mapping

from kafka import TopicPartition

from streamsel.kafka.positions import InputHistory, PartitionPosition, Positions
from streamsel.kafka.records import Record


@dataclasses.dataclass
class _PartitionScan:
    #: The position after the last counted record, if the log holds that record.
    anchor: PartitionPosition | None = None
    #: The position after the last record that is not newer than all counted records.
    last_old: PartitionPosition | None = None
    record_count: int = 0
    #: The checksums of the sampled records that the log holds.
    matches: set[int] = dataclasses.field(default_factory=set)
    #: Whether one of those has another timestamp, and so was produced again.
    has_resent_records: bool = False


def find_resume_positions(
    logs: Mapping[TopicPartition, Iterable[Record]],
    ranges: Mapping[TopicPartition, range],
    positions: Positions,
    history: InputHistory,
) -> Positions | None:
    """Return the positions after the counted records in ``logs``, which are of one topic.

    Returns ``None`` if counted and new records cannot be told apart.
    """
    topic = next(iter(logs)).topic
    previous = {p: positions.get(p, PartitionPosition(0)) for p in logs}
    sample = history.samples.get(topic, {}) | {
        each.checksum: each.timestamp for each in previous.values() if each.last_offset >= 0
    }
    sample.pop(zlib.crc32(b""), None)
    max_timestamp = max([*history.timestamp_bounds, *sample.values()], default=-1)
    scans = {p: _scan_log(log, previous[p], sample, max_timestamp) for p, log in logs.items()}
    starts = {p: PartitionPosition(ranges[p].start) for p in logs}
    matches = set().union(*(scan.matches for scan in scans.values()))
    unanchored = [scan for scan in scans.values() if not scan.anchor]

    if not any(scan.matches or scan.last_old for scan in unanchored):
        return {p: scan.anchor or starts[p] for p, scan in scans.items()}
    if matches and not any(scan.has_resent_records for scan in scans.values()):
        return {p: scan.anchor or scan.last_old or starts[p] for p, scan in scans.items()}
    counted = sum(each.next_offset for p, each in positions.items() if p.topic == topic)
    if matches == sample.keys() and counted == sum(scan.record_count for scan in scans.values()):
        return {p: PartitionPosition(ranges[p].stop) for p in logs}  # Only partitioned anew.
    return None


def _scan_log(
    records: Iterable[Record],
    previous: PartitionPosition,
    sample: Mapping[int, int],
    max_timestamp: int,
) -> _PartitionScan:
    scan = _PartitionScan()
    for record in records:
        position = PartitionPosition.from_record(record)
        scan.record_count += 1
        if position.timestamp <= max_timestamp:
            scan.last_old = position
        if position.checksum in sample:
            scan.matches.add(position.checksum)
            scan.has_resent_records |= position.timestamp > max_timestamp
        if position.checksum == previous.checksum and previous.last_offset >= 0:
            if position.last_offset == previous.last_offset:
                scan.anchor = position
                break
            if position.timestamp == previous.timestamp:
                scan.anchor = position
    return scan
