"""The counts, and the engine around them."""

from typing import Any

import numpy as np

# The signatures of 0 to 5 documents, with placeholder fingerprints. That of 4 has only three, so
# that a later copy of one of those documents cannot saturate it.
_SIGNATURES = np.array([0, 0x1, 0x1_0002, 0x1_0002_0003, 0x1_0002_0003, -1], np.int64)


def _estimate_signatures(n_documents: Any) -> Any:
    """Format 1 has no fingerprints, so its documents are assumed to be distinct."""
    return _SIGNATURES[np.clip(n_documents, 0, 5).astype(np.int64)]


def _estimate_class_documents(counts: dict[str, Any], rows: Any, cells: Any) -> Any:
    """Return an estimate, since format 1 has only decayed weights for classes.

    A class gets the share of each term's undecayed documents that it has of the term's weight.
    """
    term_weights = rows["weight"][cells["term"]]
    shares = cells["weight"] / np.where(term_weights > 0, term_weights, np.inf)
    n_documents = counts["documents"] * counts["class_totals"] / (counts["totals"][0] or np.inf)
    np.maximum.at(n_documents, cells["label"], shares * rows["documents"][cells["term"]])
    return n_documents.round(6)


def _sum_class_lengths(cells: Any, n_classes: int) -> Any:
    return np.bincount(cells["label"], cells["weight"], n_classes).astype(np.float64)


def upgrade_counter(store: dict[str, Any]) -> dict[str, Any]:
    counts = store["counts"]
    rows, cells, forgetting = counts["rows"], counts["cells"], store["forgetting"]
    return {
        "counts": {
            "documents": counts["documents"],
            "evictions": counts["evictions"],
            "class_evictions": 0,
            "multi_label": counts["multi_label"],
            "floors": counts["floors"],
            "classes": counts["classes"],
            "terms": counts["terms"],
            "totals": np.append(counts["totals"], rows["weight"].sum()),
            "class_weights": counts["class_totals"],
            "class_lengths": _sum_class_lengths(cells, len(counts["classes"])),
            "class_signatures": _estimate_signatures(
                _estimate_class_documents(counts, rows, cells)
            ),
            "term_weights": rows["weight"].copy(),
            "term_values": rows["value"].copy(),
            "term_documents": rows["documents"].astype(np.float64),
            "term_signatures": _estimate_signatures(rows["documents"]),
            "cell_terms": cells["term"].copy(),
            "cell_classes": cells["label"].copy(),
            "cell_weights": cells["weight"].copy(),
            "cell_values": cells["value"].copy(),
        },
        "clock": store["clock"],
        "was_rescaled": bool(forgetting and forgetting["head"]["forgot"][0]),
        "future_dated": [
            {"sequence_number" if key == "number" else key: value for key, value in early.items()}
            for early in store["early"]
        ],
    }


def _upgrade_pending_change(trial: dict[str, Any]) -> dict[str, Any]:
    """Make a pending change the active horizon, whose discount is what the counts lack."""
    before, share = trial["before"], trial["share"]
    rows, cells, (total, squares) = before["rows"], before["cells"], before["totals"]
    sums = {
        "term_weights": rows["weight"],
        "term_values": rows["value"],
        "cell_weights": cells["weight"],
        "cell_values": cells["value"],
        "class_weights": before["class_totals"],
        "class_lengths": _sum_class_lengths(cells, len(before["class_totals"])),
        "totals": np.array([total, (1 + share) * squares, rows["weight"].sum()]),
    }
    return {
        "active": [1],
        "previous_label": [-1],
        "n_classes": [0],
        "samples": [0],
        "confidence": [0.0],
        "test_samples": [8, 8],
        "test_rates": [1.0, 1.0],
        "test_evidence": [0.0, 0.0],
        "horizon_starts": [0, trial["began"]],
        "horizon_min_confidences": [0.0, 0.0],
        "horizon_samples": [0, 0],
        "horizon_confidences": [0.0, 0.0],
        "horizon_novelties": [0.0, 0.0],
        "horizon_skills": [0.0, 0.0],
        "horizon_advantages": [0.0, 0.0],
        "discounts": {key: (1 - share) * column[np.newaxis] for key, column in sums.items()},
        "changes": [],
        "change_count": 0,
    }


def upgrade_engine(state: dict[str, Any]) -> dict[str, Any]:
    forgetting = state["store"]["forgetting"]
    trial = forgetting and forgetting["trial"]
    return {
        "counter": upgrade_counter(state["store"]),
        "adaptive_decay": trial and _upgrade_pending_change(trial),
        "ranker": state["ranker"],
        "schedule": state["schedule"],
        "n_seen": state["seen"],
        "has_event_times": state["dated"],
        "eviction_threshold": state["limit"],
        "duplicates": state["duplicates"],
    }
