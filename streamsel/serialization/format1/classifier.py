"""Classifiers. The model of format 1 becomes sparse matrices, from which it can still predict."""

from typing import Any

import numpy as np

from streamsel.serialization.format1.vocabulary import upgrade_tokenizer


def upgrade_classifier(state: dict[str, Any]) -> dict[str, Any]:
    return {
        "format": 2,
        "settings": {"features": "selected", "class_weight": None, "on": None},
        "exported": False,
        "fallback_selector": state["fallback_selector"],
        "model": None,
        "vocabulary_sync": None,
        "format1_model": _upgrade_model(state["model"]),
    }


def _upgrade_model(model: dict[str, Any]) -> dict[str, Any]:
    rows, classes = model["rows"], model["classes"]
    n_terms = len(model["terms"]["lengths"])
    owners, cells = _list_cells(rows, model["cells"])

    def extract_matrix(row_ids: Any, field: str) -> dict[str, Any]:
        selected = np.isin(owners, row_ids)
        return {
            "rows": row_ids.searchsorted(owners[selected]),
            "columns": cells["label"][selected],
            "values": cells[field][selected].astype(float),
        }

    # Two rows for each class follow those of the terms.
    term_rows, correction_rows = np.arange(n_terms), np.arange(n_terms, len(rows), 2)
    return {
        "version": model["version"] and list(model["version"]),
        "labels": model["labels"],
        "terms": model["terms"],
        "tokenizer": upgrade_tokenizer(model["tokenizer"]),
        "document_count": model["age"],
        "rescore_at": model["refresh_at"],
        "mixture": model["mix"][0].copy(),
        "term_values": np.array([rows["count"][:n_terms], rows["trust"][:n_terms]], float),
        "class_values": np.array(
            [classes["count"], classes["terms"], classes["bias"], classes["doubt"]], float
        ),
        "aliases": classes["alias"].copy(),
        "counts": extract_matrix(term_rows, "count"),
        "weights": extract_matrix(term_rows, "weight"),
        "corrections": extract_matrix(correction_rows, "weight"),
        "transitions": extract_matrix(correction_rows + 1, "count"),
        "previous": model["former"] and _upgrade_model(model["former"]),
    }


def _list_cells(rows: Any, cells: Any) -> tuple[Any, Any]:
    """Follow each row's linked list, which ends at cell 0. Return the cells' rows and the cells."""
    owners, indices = np.arange(len(rows)), rows["first"]
    found = [(owners[:0], indices[:0])]
    while indices.any():
        owners, indices = owners[indices != 0], indices[indices != 0]
        found.append((owners, indices))
        if (cells["next"][indices] >= indices).any():
            raise ValueError("a list of cells has a cycle")
        indices = cells["next"][indices]
    owners, indices = map(np.concatenate, zip(*found, strict=True))
    return owners, cells[indices]
