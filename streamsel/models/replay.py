"""The replay buffer: the most recent training documents, as term ids, within an entry limit."""

from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import prefetch
from streamsel.models.layout import N_NEGATIVES
from streamsel.models.scoring import scale_frequency

# A full buffer drops a quarter of its entries, which amortizes the copy.
_RETAINED_SHARE = 0.75
_ENTRIES_PER_CACHE_LINE = 8
_GOLDEN_RATIO = 0.6180339887498949


@compile_inline
def _drop_oldest(scalars: Any, documents: Array, entries: Array) -> None:
    first, excess = 0, scalars["n_entries"] - _RETAINED_SHARE * scalars["max_entries"]
    while first < scalars["n_documents"] - 1 and documents[first]["start"] < excess:
        first += 1
    offset = documents[first]["start"]
    scalars["n_documents"] -= first
    scalars["n_entries"] -= offset
    for index in range(scalars["n_documents"]):
        documents[index] = documents[first + index]
        documents[index]["start"] -= offset
    for index in range(scalars["n_entries"]):
        entries[index] = entries[as_index(offset + index)]


@compile_inline
def append_document(
    scalars: Any, documents: Array, entries: Array, labels: Ints, ids: Array, values: Floats
) -> Any:
    """Add a document with dual variables of 0, and return its record. There must be capacity."""
    if scalars["n_entries"] > scalars["max_entries"]:
        _drop_oldest(scalars, documents, entries)
    document, start = documents[scalars["n_documents"]], scalars["n_entries"]
    document["start"], document["norm"] = start, 1.0
    document["n_labels"], document["n_terms"] = len(labels), len(ids)
    n_duals = len(labels) + N_NEGATIVES
    for slot in range(n_duals):
        entries[start + slot]["id"] = labels[slot] if slot < len(labels) else 0
        entries[start + slot]["value"] = 0.0
    for index in range(len(ids)):
        entry = entries[as_index(start + n_duals + index)]
        entry["id"], entry["value"] = ids[index], scale_frequency(values[index])
    scalars["n_documents"] += 1
    scalars["n_entries"] += n_duals + len(ids)
    return document


@compile_inline
def prefetch_entries(entries: Array, start: int, count: int) -> None:
    for offset in range(0, count, _ENTRIES_PER_CACHE_LINE):
        prefetch(entries, start + offset)


@compile_inline
def sample_document(n_documents: int, step: int) -> int:
    """Return an index from a low-discrepancy sequence that favours recent documents."""
    uniform = step * _GOLDEN_RATIO - np.floor(step * _GOLDEN_RATIO)
    return n_documents - 1 - int(n_documents * uniform * uniform)


@compile_kernel
def remap_entries(
    scalar_array: Array, documents: Array, entries: Array, term_map: Ints, class_map: Ints
) -> None:
    """Renumber terms and classes. An id that maps to -1 is dropped; a label, with its document."""
    scalars, n_documents, n_entries = scalar_array[0], 0, 0
    for index in range(scalars["n_documents"]):
        document = documents[index]
        source, n_duals = document["start"], document["n_labels"] + N_NEGATIVES
        is_retained = True
        for slot in range(n_duals):
            label, value = class_map[entries[source + slot]["id"]], entries[source + slot]["value"]
            is_retained &= label >= 0 or slot >= document["n_labels"]
            entries[n_entries + slot]["id"] = max(label, 0)
            entries[n_entries + slot]["value"] = value if label >= 0 else 0.0
        end = n_entries + n_duals
        for position in range(source + n_duals, source + n_duals + document["n_terms"]):
            entry, target = entries[as_index(position)], entries[as_index(end)]
            term = term_map[as_index(entry["id"])]
            target["id"], target["value"] = term, entry["value"]
            end += term >= 0
        if is_retained:
            document["start"], document["n_terms"] = n_entries, end - n_entries - n_duals
            documents[n_documents] = document
            n_documents, n_entries = n_documents + 1, end
    scalars["n_documents"], scalars["n_entries"] = n_documents, n_entries
