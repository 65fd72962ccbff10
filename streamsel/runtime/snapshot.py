"""The stored schema of a checkpoint: the counts, and the offsets that they correspond to.

The field names of the structs are the stored keys.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamsel.errors import CorruptStateError
from streamsel.kafka.checkpoint_topic import CheckpointHeader
from streamsel.kafka.positions import InputHistory, Positions, positions_from_state
from streamsel.kafka.records import Record
from streamsel.runtime.events import Event
from streamsel.runtime.joiner import JoinCounts
from streamsel.runtime.limits import WeightHistory
from streamsel.runtime.skips import SkipRanges
from streamsel.serialization import archive


class SnapshotSummary(msgspec.Struct):
    """What `streamsel inspect` shows, without loading the counts."""

    time: float
    documents: int
    terms: int
    classes: int
    evictions: int | None = None
    class_evictions: int | None = None
    #: The last switches of automatic forgetting, each with the fields of a `HorizonChange`.
    horizon_changes: list[dict[str, Any]] = []


class StreamPosition(msgspec.Struct):
    #: Each row is a topic, a partition, and the fields of a `PartitionPosition`.
    partitions: list[tuple[str, int, int, int, int, int]] = []
    #: The next offset of the counts topic.
    counts_offset: int | None = None
    #: The number of rejected records, by cause.
    rejects: dict[str, int] = {}
    #: The events that the broker has not acknowledged.
    pending_events: list[Event] = []
    history: InputHistory = msgspec.field(default_factory=InputHistory)
    weights: WeightHistory = msgspec.field(default_factory=WeightHistory)
    #: The stream's first record and its document's JSON, until a second weight can be compared.
    deferred: tuple[Record, bytes] | None = None

    def get_positions(self) -> Positions:
        return positions_from_state(self.partitions)


class JoinCheckpoint(msgspec.Struct):
    #: The commit of the join store that corresponds to the snapshot.
    token: str
    counts: JoinCounts
    #: The topic, partition and offset of rejected records that a rebuild would not reject.
    excluded: list[tuple[str, int, int]] = []


class Snapshot(msgspec.Struct):
    name: str
    summary: SnapshotSummary
    position: StreamPosition
    selector: dict[str, Any]
    monitor: dict[str, Any] | None = None
    #: The ranges that these counts exclude. ``None`` in format 1, which has only `skips.json`.
    skips: SkipRanges | None = None
    #: The number of restores that led to these counts.
    restore_count: int = 0
    #: The cluster that the offsets belong to.
    bootstrap_servers: str | None = None
    join: JoinCheckpoint | None = None
    model: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> Snapshot:
        return cls._from_state(archive.read_archive("selector", path), str(path))

    @classmethod
    def from_bytes(cls, data: bytes) -> Snapshot:
        return cls._from_state(archive.unpack_archive("selector", data), "the checkpoint")

    @classmethod
    def _from_state(cls, state: dict[str, Any], origin: str) -> Snapshot:
        try:
            return msgspec.convert(state, cls, str_keys=True)
        except msgspec.ValidationError as error:
            raise CorruptStateError(f"{origin}: not a service's snapshot ({error})") from None

    def get_header(self) -> CheckpointHeader:
        series, version = get_series_version(self.selector)
        offset_total = sum(each.next_offset for each in self.position.get_positions().values())
        return CheckpointHeader(
            series, self.restore_count, version, offset_total, self.summary.time
        )

    def to_bytes(self) -> bytes:
        # The same kind as a saved selector, so that `Selector.load` reads it too.
        return archive.pack_archive("selector", msgspec.structs.asdict(self))


def get_series_version(selector_state: dict[str, Any]) -> tuple[str, int]:
    ranker = selector_state["engine"]["ranker"]
    return ranker["series"], ranker["version"]


def set_series_version(
    selector_state: dict[str, Any], series: str, version: int
) -> dict[str, bytes]:
    """Renumber a selector's state in place, and return each score's vocabulary as JSON.

    It works on the state, because a selector cannot be built without its user's functions.
    """
    ranker, numbering = selector_state["engine"]["ranker"], {"series": series, "version": version}
    decoded = (msgspec.json.decode(data.tobytes()) for data in ranker["vocabularies"])
    vocabularies = {each["score"]: msgspec.json.encode(each | numbering) for each in decoded}
    ranker.update(
        numbering, vocabularies=[np.frombuffer(v, np.uint8) for v in vocabularies.values()]
    )
    return vocabularies
