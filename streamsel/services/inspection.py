"""Describe a state directory, which may be in use."""

from pathlib import Path
from typing import Any

from streamsel.runtime.checkpoints import CheckpointStore, StateError
from streamsel.runtime.skips import SkipRanges, format_time
from streamsel.runtime.snapshot import Snapshot, get_series_version
from streamsel.serialization.published_model import MODEL_NAME, open_model_directory
from streamsel.serialization.snapshots import iter_readable_snapshots


def describe_state(store: CheckpointStore) -> dict[str, Any]:
    """Return JSON values: the newest readable snapshot's settings, and all retained files."""
    if not (paths := store.list_snapshots()):
        raise StateError(f"{store.path} is not a state directory: it holds no snapshots")
    report: dict[str, Any] = {"format": 1}
    rows = {}
    for path, snapshot in iter_readable_snapshots(paths, Snapshot.read):
        rows[path] = _describe_snapshot(path, snapshot)
        if "name" not in report:
            report |= {"name": snapshot.name, "series": get_series_version(snapshot.selector)[0]}
            report |= {key: rows[path][key] for key in ("version", "documents", "terms", "classes")}
            report |= {key: snapshot.selector[key] for key in ("settings", "tokenizer")}
            report["rejects"] = snapshot.position.rejects
            summary = snapshot.summary
            report["evicted"] = {"terms": summary.evictions, "classes": summary.class_evictions}
            report["horizon_changes"] = summary.horizon_changes
    directory, skips = store.vocabularies, SkipRanges.read(store.skips_path)
    report["vocabularies"] = {s: directory.list_versions(s) for s in directory.list_scores()}
    if model_versions := open_model_directory(store.path / "model").list_versions(MODEL_NAME):
        report["models"] = model_versions
    report["skips"] = skips.format_ranges()
    report["undone"] = sorted((p.name for p in store.undone_path.glob("*.snapshot")), reverse=True)
    report["snapshots"] = [
        rows.get(path, {"snapshot": path.name, "damaged": True})
        for path in paths
        if path in rows or path.exists()
    ]
    return report


def _describe_snapshot(path: Path, snapshot: Snapshot) -> dict[str, Any]:
    summary, positions = snapshot.summary, sorted(snapshot.position.get_positions().items())
    newest_timestamp = max((position.timestamp for _, position in positions), default=-1)
    return {
        "snapshot": path.name,
        "damaged": False,
        "saved": format_time(summary.time),
        "newest_record": format_time(newest_timestamp / 1000) if newest_timestamp >= 0 else None,
        "version": get_series_version(snapshot.selector)[1],
        "documents": summary.documents,
        "terms": summary.terms,
        "classes": summary.classes,
        "offsets": {f"{p.topic}:{p.partition}": each.next_offset for p, each in positions},
    }
