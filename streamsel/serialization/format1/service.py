"""Snapshots, deltas, and the records that carry a delta."""

import zlib
from typing import Any

import msgspec

from streamsel.serialization.format1.engine import upgrade_counter
from streamsel.serialization.format1.monitor import upgrade_monitor
from streamsel.serialization.format1.selector import upgrade_selector
from streamsel.serialization.format1.vocabulary import upgrade_tokenizer


def upgrade_snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a snapshot, or a saved selector, which has only the key ``selector``."""
    upgraded = {**state, "selector": upgrade_selector(state["selector"])}
    if state.get("monitor"):
        upgraded["monitor"] = upgrade_monitor(state["monitor"])
    if position := state.get("position"):
        # Only the timestamp of each partition's last record was stored.
        timestamps = [mark[4] for mark in position["marks"] if mark[3] >= 0]
        upgraded["position"] = {
            "history": {"timestamp_bounds": [-1, max(timestamps)] if timestamps else []},
            "partitions": position["marks"],
            "counts_offset": position["counts_offset"],
            "rejects": position["rejects"],
            "pending_events": position["unsent"],
        }
    return upgraded


def upgrade_delta(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "topic": state["topic"],
        "partition": state["number"],
        "start": state["start"],
        "end": state["end"],
        "min_timestamp": state["earliest"],
        "max_timestamp": state["latest"],
        "counting_settings": {
            "tokenizer": upgrade_tokenizer(state["recipe"]["tokenizer"]),
            "half_life_seconds": state["recipe"]["half_life_seconds"],
        },
        "counter": upgrade_counter(state["selector"]["engine"]["store"]),
        "corrections": state["corrections"],
        "rejects": state["rejects"],
    }


class DeltaKeyUpgrader:
    """Converts records keyed ``[topic, partition, id, index, count]`` to chunks and a manifest."""

    def __init__(self) -> None:
        self._checksums: dict[str, int] = {}

    def upgrade_record(
        self, key: bytes | None, value: bytes | None
    ) -> list[tuple[bytes | None, bytes | None]]:
        """Return the keys and values that replace a record. One in a later format is unchanged."""
        if not (key and value and key.startswith(b"[")):
            return [(key, value)]
        topic, partition, _, index, count = msgspec.json.decode(
            key, type=tuple[str, int, str, int, int]
        )
        name = f"{topic}:{partition}"
        checksum = zlib.crc32(value, self._checksums.get(name, 0) if index else 0)
        self._checksums[name] = checksum
        chunk = (f"{name}/0/{index}".encode(), value)
        if index + 1 < count:
            return [chunk]
        manifest = msgspec.json.encode({"slot": 0, "pages": count, "checksum": checksum})
        return [chunk, (f"{name}/0".encode(), manifest)]
