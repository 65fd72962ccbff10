"""The compiled loops of `CountTable`: a hash table of (term, class) cells, and sums into it."""

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import mix_hash, prefetch
from streamsel.counting.signatures import (
    SATURATED,
    add_fingerprint,
    compute_fingerprint,
    merge_signatures,
)
from streamsel.text.interning import guess_entry

#: In entries, of which a short document has about 15.
PREFETCH_DISTANCE = 24


@compile_inline
def _hash_cell(term: int, label: int, seed: int) -> int:
    return mix_hash(term << 16 | label, seed) & 0xFFFFFFFF


@compile_inline
def locate_cell(term: int, label: int, cells: Array, n_cells: int, slots: Array, seed: int) -> int:
    """Return a cell's index. A missing cell is inserted at ``n_cells``, unless that is -1.

    Slots are laid out as in `TermTable`.
    """
    mask = len(slots) - 1
    hashed = _hash_cell(term, label, seed)
    slot, tag = hashed & mask, hashed & ~mask
    while slots[as_index(slot)]:
        entry = as_int64(slots[as_index(slot)])
        if entry & ~mask == tag:
            index = (entry & mask) - 1
            if cells[as_index(index)]["term"] == term and cells[as_index(index)]["label"] == label:
                return index
        slot = (slot + 1) & mask
    if n_cells >= 0:
        slots[as_index(slot)] = tag | n_cells + 1
        cells[as_index(n_cells)]["term"], cells[as_index(n_cells)]["label"] = term, label
    return n_cells


@compile_kernel
def fill_slots(cells: Array, slots: Array, seed: int) -> None:
    for index in range(len(cells)):
        cell = cells[index]
        locate_cell(as_int64(cell["term"]), as_int64(cell["label"]), cells, index, slots, seed)


@compile_kernel
def locate_cells(
    terms: Ints, labels: Ints, cells: Array, n_cells: int, slots: Array, seed: int, indices: Ints
) -> int:
    """Fill in ``indices``, and return the new number of cells."""
    for entry in range(len(terms)):
        indices[entry] = locate_cell(terms[entry], labels[entry], cells, n_cells, slots, seed)
        n_cells += indices[entry] == n_cells
    return n_cells


@compile_inline
def get_cell_capacity(cells: Array, slots: Array) -> int:
    return min(len(cells), 2 * len(slots) // 3)


@compile_inline
def guess_cells(
    indptr: Ints, ids: Array, class_indptr: Ints, class_ids: Ints, slots: Array, seed: int,
    guesses: Ints,
) -> None:  # fmt: skip
    """Fill in each entry's probable cell in its document's first class, or -1.

    ``guesses`` is `PREFETCH_DISTANCE` longer. Loops without branches overlap their cache misses.
    """
    for document in range(len(indptr) - 1):
        is_labelled = class_indptr[document] < class_indptr[document + 1]
        label = class_ids[class_indptr[document]] if is_labelled else 0
        for entry in range(indptr[document], indptr[document + 1]):
            guesses[as_index(entry)] = _hash_cell(as_int64(ids[as_index(entry)]), label, seed)
    for entry in range(indptr[0], indptr[-1]):
        prefetch(slots, guesses[as_index(entry + PREFETCH_DISTANCE)] & len(slots) - 1)
        guesses[as_index(entry)] = guess_entry(slots, guesses[as_index(entry)])


@compile_inline
def add_document(
    start: int, stop: int, ids: Array, values: Floats, guesses: Ints, labels: Ints, weight: float,
    growth: float, totals: Floats, classes: Array, term_hashes: Array, rows: Array, cells: Array,
    n_cells: int, slots: Array, seed: int,
) -> int:  # fmt: skip
    """Count the document of entries ``start`` to ``stop``, and return the new number of cells."""
    copies, weight = max(weight, 1.0), weight * growth
    common_bits = SATURATED
    for entry in range(start, stop):
        prefetch(rows, ids[as_index(min(entry + PREFETCH_DISTANCE, len(ids) - 1))])
        prefetch(cells, guesses[as_index(entry + PREFETCH_DISTANCE)])
        row = rows[as_index(ids[as_index(entry)])]
        row["weight"] += weight
        row["value"] += weight * values[as_index(entry)]
        row["documents"] += copies
        common_bits &= row["signature"]
    for label in labels:
        for entry in range(start, stop):
            index, term = guesses[as_index(entry)], as_int64(ids[as_index(entry)])
            cell = cells[as_index(max(index, 0))]
            if (index < 0) | (cell["term"] != term) | (cell["label"] != label):
                index = locate_cell(term, label, cells, n_cells, slots, seed)
                cell, n_cells = cells[as_index(index)], n_cells + (index == n_cells)
            cell["weight"] += weight
            cell["value"] += weight * values[as_index(entry)]
        classes[label]["weight"] += weight
        classes[label]["length"] += weight * (stop - start)
        common_bits &= classes[label]["signature"]
    totals[0] += weight
    totals[1] += weight * growth
    totals[2] += weight * (stop - start)
    if common_bits != SATURATED:
        fingerprint = compute_fingerprint(ids[start:stop], term_hashes)
        for label in labels:
            classes[label]["signature"] = add_fingerprint(classes[label]["signature"], fingerprint)
        for entry in range(start, stop):
            row = rows[as_index(ids[as_index(entry)])]
            if row["signature"] != SATURATED:
                row["signature"] = add_fingerprint(row["signature"], fingerprint)
    return n_cells


@compile_kernel
def add_documents(
    indptr: Ints, ids: Array, values: Floats, class_indptr: Ints, class_ids: Ints,
    weights: Floats, growth: Floats, first: int, totals: Floats, classes: Array,
    term_hashes: Array, rows: Array, cells: Array, n_cells: int, slots: Array, seed: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Count documents from ``first`` on, until the cells reach their capacity.

    Returns the next document, the number of cells, and the capacity that it requires (or 0).
    """
    guesses = np.empty(indptr[-1] + PREFETCH_DISTANCE, np.int64)
    guess_cells(indptr[first:], ids, class_indptr[first:], class_ids, slots, seed, guesses)
    for document in range(first, len(weights)):
        start, stop = indptr[document], indptr[document + 1]
        labels = class_ids[class_indptr[document] : class_indptr[document + 1]]
        required = n_cells + (stop - start) * len(labels)
        if required > get_cell_capacity(cells, slots):
            return document, n_cells, required
        if weights[document]:
            n_cells = add_document(
                start, stop, ids, values, guesses, labels, weights[document], growth[document],
                totals, classes, term_hashes, rows, cells, n_cells, slots, seed,
            )  # fmt: skip
    return len(weights), n_cells, 0


@compile_kernel
def has_multi_label(class_indptr: Ints, weights: Floats, size: int) -> bool:
    """Return whether one of the first ``size`` documents has weight, and not exactly one class."""
    for document in range(size):
        if weights[document] and class_indptr[document + 1] - class_indptr[document] != 1:
            return True
    return False


@compile_kernel
def merge_counts(
    cells: Array, cell_indices: Ints, other_cells: Array,
    rows: Array, row_indices: Ints, other_rows: Array,
    classes: Array, class_ids: Ints, other_classes: Array, factor: float,
) -> None:  # fmt: skip
    for index in range(len(cell_indices)):
        cell, other_cell = cells[cell_indices[index]], other_cells[index]
        cell["weight"] += factor * other_cell["weight"]
        cell["value"] += factor * other_cell["value"]
    for index in range(len(row_indices)):
        row, other_row = rows[row_indices[index]], other_rows[index]
        row["weight"] += factor * other_row["weight"]
        row["value"] += factor * other_row["value"]
        row["documents"] += other_row["documents"]
        row["signature"] = merge_signatures(row["signature"], other_row["signature"])
    for index in range(len(class_ids)):
        record, other_record = classes[class_ids[index]], other_classes[index]
        record["weight"] += factor * other_record["weight"]
        record["length"] += factor * other_record["length"]
        record["signature"] = merge_signatures(record["signature"], other_record["signature"])
