"""The stored form of a `LinearModel`. Loading validates every index that the kernels use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, concatenate_ranges, restore_array
from streamsel.models import layout
from streamsel.models.cells import Cells
from streamsel.models.linear import LinearModel
from streamsel.models.mixture import STEADY_WEIGHTS, WEIGHTS

# By stored key: the field of the record. A field can be renamed without a new format.
_ROW_FIELDS = {"counts": "count", "importances": "importance"}
_ROW_TRAINING_FIELDS = {"refreshed_counts": "refreshed_count", "scales": "scale"}
_CLASS_FIELDS = {
    "counts": "count", "masses": "mass", "biases": "bias", "document_counts": "documents",
    "training_counts": "trained", "cusums": "cusum", "cusum_starts": "cusum_start",
    "offsets": "offset",
}  # fmt: skip
_DOCUMENT_FIELDS = {
    "label_counts": "n_labels", "term_counts": "n_terms", "weights": "weight", "norms": "norm",
    "keys": "key", "errors": "is_error", "biased": "is_biased", "confidences": "confidence",
}  # fmt: skip
_ENTRY_FIELDS = {"ids": "id", "values": "value"}
_SCALAR_FIELDS = {
    "prior_power": "prior_power", "max_entries": "max_entries", "document_count": "age",
    "training_count": "trained", "origin": "origin", "refresh_at": "refresh_at",
    "run_class": "run_label", "run_surprisal": "run_surprisal", "run_entries": "run_entries",
    "block_count": "n_blocks", "mean_confidence": "mean_confidence", "error_rate": "error_rate",
    "block_size": "block_size", "block_errors": "block_errors",
    "block_confidence": "block_confidence", "cusum": "cusum", "cusum_start": "cusum_start",
    "next_test": "next_test", "copied_at": "copied_at", "bias_cusum": "bias_cusum",
}  # fmt: skip
_MAX_COUNTER = 2**53


def pack_linear_model(model: LinearModel, n_terms: int, is_export: bool = False) -> dict[str, Any]:
    """Return JSON values and arrays. An export omits all that only learning needs."""
    rows, (owners, cells) = model.rows[:n_terms], model.get_cells()
    sizes = np.bincount(owners, minlength=n_terms).astype(np.uint16)
    score_dtype = np.float16 if is_export else np.float32
    state: dict[str, Any] = {
        "scalars": {key: model.scalars[name].item() for key, name in _SCALAR_FIELDS.items()},
        "rows": {**_pack_records(rows, _ROW_FIELDS), "sizes": sizes},
        "cells": {
            "classes": cells.labels,
            "weights": cells.weights,
            "bayes_scores": cells.bayes.astype(score_dtype, copy=False),
            "complement_scores": cells.complement.astype(score_dtype, copy=False),
        },
        "classes": _pack_records(model.classes, _CLASS_FIELDS),
        "mixture": model.mixture[:STEADY_WEIGHTS].copy(),
        "steady_weights": model.mixture[STEADY_WEIGHTS].copy(),
        "training": None,
    }
    if is_export:
        return state
    documents = model.documents[: model.scalars["n_documents"]]
    state["training"] = {
        "rows": _pack_records(rows, _ROW_TRAINING_FIELDS),
        # Dense rows count in full toward `MAX_PAIRS`, so they determine the next eviction.
        "dense_rows": rows["size"] == model.scalars["width"],
        "cells": {"counts": cells.counts},
        "documents": _pack_records(documents, _DOCUMENT_FIELDS),
        "entries": _pack_records(model.entries[: model.scalars["n_entries"]], _ENTRY_FIELDS),
    }
    return state


def unpack_linear_model(
    state: Mapping[str, Any], n_terms: int, n_classes: int, is_multi_label: bool
) -> LinearModel:
    """Undo `pack_linear_model`. Raises ``ValueError`` if the arrays are inconsistent."""
    model = LinearModel(is_multi_label)
    for key, name in _SCALAR_FIELDS.items():
        _require_range(key, np.array([state["scalars"][key]], float), -_MAX_COUNTER, _MAX_COUNTER)
        model.scalars[name] = state["scalars"][key]
    for key in ("max_entries", "training_count"):
        _require_range(key, np.array([state["scalars"][key]]), 0, _MAX_COUNTER)
    mixture = model.mixture
    mixture[:STEADY_WEIGHTS] = restore_array(state["mixture"], mixture[:STEADY_WEIGHTS])
    steady_weights = state.get("steady_weights", mixture[WEIGHTS])
    mixture[STEADY_WEIGHTS] = restore_array(steady_weights, mixture[WEIGHTS])
    class_state = {"offsets": np.zeros(n_classes), **state["classes"]}  # Early files lack them.
    model.classes = _unpack_records(class_state, _CLASS_FIELDS, np.zeros(n_classes, layout.CLASS))
    model.reserve_rows(n_terms)
    _unpack_records(state["rows"], _ROW_FIELDS, model.rows)
    sizes = _unpack_column(state["rows"], "sizes", np.zeros(n_terms, np.uint16)).astype(np.int64)
    _require_range("row sizes", sizes, 0, n_classes + 1)
    cells, is_dense = _unpack_cells(state["cells"], n_classes), np.zeros(n_terms, bool)
    if len(cells.labels) != sizes.sum():
        raise ValueError(f"the row sizes do not add up to the {len(cells.labels)} cells")
    if training := state["training"]:
        _unpack_records(training["rows"], _ROW_TRAINING_FIELDS, model.rows)
        _unpack_column(training["cells"], "counts", cells.counts)
        if "dense_rows" in training:
            _unpack_column(training, "dense_rows", is_dense)
        _unpack_buffer(training, model)
    model.set_cells(sizes, cells, is_dense)
    return model


def _unpack_cells(state: Mapping[str, Array], n_classes: int) -> Cells:
    cells = Cells.allocate_arrays(len(state["classes"]))
    labels = _unpack_column(state, "classes", np.zeros(len(cells.labels), np.int32))
    _require_range("cell classes", labels, 0, n_classes)
    cells.labels[:] = labels
    _unpack_column(state, "weights", cells.weights)
    _unpack_column(state, "bayes_scores", cells.bayes)
    _unpack_column(state, "complement_scores", cells.complement)
    return cells


def _unpack_buffer(state: Mapping[str, Any], model: LinearModel) -> None:
    documents = np.zeros(len(state["documents"]["keys"]), layout.DOCUMENT)
    entries = np.zeros(len(state["entries"]["ids"]), layout.ENTRY)
    model.documents = _unpack_records(state["documents"], _DOCUMENT_FIELDS, documents)
    model.entries = _unpack_records(state["entries"], _ENTRY_FIELDS, entries)
    max_labels = len(model.classes) if model.scalars["is_multi_label"] else 1
    _require_range("label counts", documents["n_labels"], 1, max_labels + 1)
    _require_range("term counts", documents["n_terms"], 0, len(entries))
    n_duals = documents["n_labels"].astype(np.int64) + layout.N_NEGATIVES
    sizes = n_duals + documents["n_terms"]
    if sizes.sum() != len(entries):
        raise ValueError(f"the document sizes do not add up to the {len(entries)} entries")
    starts = documents["start"] = sizes.cumsum() - sizes
    is_dual = np.zeros(len(entries), bool)
    is_dual[concatenate_ranges(starts, starts + n_duals)[1]] = True
    _require_range("buffered classes", entries["id"][is_dual], 0, len(model.classes))
    _require_range("buffered terms", entries["id"][~is_dual], 0, len(model.rows))
    model.scalars["n_documents"], model.scalars["n_entries"] = len(documents), len(entries)


def _pack_records(records: Array, fields: Mapping[str, str]) -> dict[str, Array]:
    return {key: records[name].copy() for key, name in fields.items()}


def _unpack_records(state: Mapping[str, Array], fields: Mapping[str, str], records: Array) -> Array:
    for key, name in fields.items():
        _unpack_column(state, key, records[name])
    return records


def _unpack_column(state: Mapping[str, Array], key: str, target: Array) -> Array:
    column = state[key]
    if column.shape != target.shape or not np.can_cast(column.dtype, target.dtype):
        raise ValueError(
            f"{key}: expected {target.dtype} {target.shape}, got {column.dtype} {column.shape}"
        )
    if not np.isfinite(column).all():
        raise ValueError(f"{key}: expected finite values")
    target[:] = column
    return target


def _require_range(name: str, values: Array, start: int, stop: int) -> None:
    if not ((values >= start) & (values < stop)).all():
        raise ValueError(f"{name}: expected values from {start} to {stop - 1}")
