"""The kernels that learn and revert documents: predict, count, then train with replay."""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel, make_jitable
from streamsel._numba.intrinsics import prefetch
from streamsel.models import error_test, scoring
from streamsel.models.cells import Cells, append_cell, ensure_cell, find_cell, has_capacity
from streamsel.models.dense_rows import BUFFER_SIZE, allocate_row_buffer
from streamsel.models.layout import N_NEGATIVES
from streamsel.models.mixture import update_mixture, update_offsets
from streamsel.models.replay import append_document, prefetch_entries, sample_document
from streamsel.models.svm import allocate_scratch, update_document
from streamsel.models.term_scores import refresh_row, refresh_rows

#: Why `learn_documents` returned.
FINISHED, CELLS_FULL, BUFFER_FULL, CHANGE_SUSPECTED, PAIR_LIMIT_EXCEEDED = range(5)
#: In a multi-label model's outputs, this replaces the unused score of class 0 if the document is
#: from a biased sample.
ATYPICAL = -1e9
#: A class with fewer documents may be a stray label.
MIN_CLASS_DOCUMENTS = 5

# One step on a new document, and the others on documents from the replay buffer.
_STEPS_PER_DOCUMENT = 4
_STEPS_PER_REVERT = 48
_PREFETCHED_ENTRIES = 48
_MAX_WEIGHT = 100.0
# A term's cached values are recomputed when its count has changed by this fraction.
_MAX_STALE_RATIO = 0.1
# All are recomputed as the document count grows, because the class shares change too.
_REFRESH_GROWTH, _MAX_REFRESH_INTERVAL = 0.5, 20_000
# In nats. A run of one label with this surprisal is a backfill or a sorted file.
_MAX_RUN_SURPRISAL = 17.0
_MAX_RUN_BUFFER_SHARE = 0.25


@compile_inline
def _add_counts(
    rows: Array, cells: Cells, classes: Array, scalars: Any, table: Floats,
    ids: Array, labels: Ints, weight: float,
) -> None:  # fmt: skip
    """Count a document, with its weight divided among its labels. A negative weight subtracts."""
    share = math.copysign(min(abs(weight), _MAX_WEIGHT), weight) / len(labels)
    for label in labels:
        record = classes[as_index(label)]
        record["count"] = max(record["count"] + share, 0.0)
        record["mass"] = max(record["mass"] + share * len(ids), 0.0)
        record["documents"] = max(record["documents"] + math.copysign(1.0, weight), 0.0)
    for term in ids[: scoring.PREFETCH_DISTANCE]:
        prefetch(cells.counts, rows[as_index(term)]["start"] + labels[0])
    bayes_scale = math.log(scoring.fill_class_table(classes, table))
    for entry in range(len(ids)):
        ahead = ids[as_index(min(entry + scoring.PREFETCH_DISTANCE, len(ids) - 1))]
        prefetch(cells.counts, rows[as_index(ahead)]["start"] + labels[0])
        row = rows[as_index(ids[entry])]
        for label in labels:
            index = find_cell(row, cells, scalars["width"], label)
            if index < 0 < share:
                index = append_cell(row, cells, scalars, label)
            if index >= 0:
                change = max(share, -cells.counts[as_index(index)])
                cells.counts[as_index(index)] += change
                row["count"] = max(row["count"] + change, 0.0)
        if (
            abs(row["count"] - row["refreshed_count"]) > _MAX_STALE_RATIO * row["count"]
            or share < 0
        ):
            refresh_row(row, cells, table, bayes_scale)


@make_jitable
def select_label(labels: Ints, predicted: int) -> int:
    """Return ``predicted`` if it is among a document's ``labels``, or else the first of them."""
    for label in labels:
        if label == predicted:
            return predicted
    return int(labels[0])


@compile_inline
def _update_run(classes: Array, scalars: Any, labels: Ints, n_terms: int) -> bool:
    """Extend or restart the current run of one label, and return whether it is improbably long."""
    if len(labels) > 1:
        scalars["run_label"] = -1
        return False
    total, label = 1.0, labels[0]
    for other in range(len(classes)):
        total += classes[other]["count"]
    if label != scalars["run_label"]:
        scalars["run_label"], scalars["run_surprisal"], scalars["run_entries"] = label, 0.0, 0
    scalars["run_surprisal"] += math.log(total / (classes[label]["count"] + 1))
    scalars["run_entries"] += n_terms
    return bool(scalars["run_surprisal"] > _MAX_RUN_SURPRISAL)


@compile_inline
def _is_overrepresented(classes: Array, scalars: Any, label: int) -> bool:
    """Return whether more training on the current run would displace the other classes."""
    largest = 0.0
    for other in range(len(classes)):
        if other != label:
            largest = max(largest, classes[other]["trained"])
    is_filling_buffer = scalars["run_entries"] > _MAX_RUN_BUFFER_SHARE * scalars["max_entries"]
    return bool(is_filling_buffer or classes[label]["trained"] >= largest)


@compile_inline
def _select_replay(scalars: Any, n_added: int, pending_steps: int) -> int:
    """Return the position in the buffer that a step replays after ``n_added`` more documents."""
    step = (scalars["trained"] + n_added) * (_STEPS_PER_DOCUMENT - 1) - pending_steps
    return sample_document(scalars["n_documents"] + n_added, step)


@compile_inline
def _prefetch_replay(scalars: Any, documents: Array, entries: Array) -> None:
    """Prefetch the entries that the next document will replay, and the records for one more."""
    for pending_steps in range(1, _STEPS_PER_DOCUMENT):
        prefetch(documents, _select_replay(scalars, 2, pending_steps))
        start = documents[as_index(_select_replay(scalars, 1, pending_steps))]["start"]
        prefetch_entries(entries, start, _PREFETCHED_ENTRIES)


@compile_kernel
def learn_documents(
    rows: Array, cells: Cells, classes: Array, scalar_array: Array, mixture: Floats,
    documents: Array, entries: Array, indptr: Ints, ids: Array, values: Floats,
    label_indptr: Ints, labels: Ints, weights: Floats, keys: Array, outputs: Floats,
    scores: Floats, scored_cells: int, start: int, max_pairs: int,
) -> tuple[int, int]:  # fmt: skip
    """Learn from document ``start`` on, and return the index to resume at and the reason.

    ``outputs`` receives what `scoring.predict_documents` gave just before each was learned.
    Unless ``scored_cells`` is -1, it and ``scores`` are that kernel's results for the only one.
    """
    scalars, n_classes = scalar_array[0], len(classes)
    table = np.zeros((scoring.N_CLASS_VALUES, scalars["width"]))
    scratch = allocate_scratch(scalars["width"])
    buffer, features = allocate_row_buffer(np.float64), np.empty(BUFFER_SIZE)
    unadjusted = np.empty(n_classes)
    scoring.fill_class_table(classes, table)
    for index in range(start, len(outputs)):
        if not scalars["pending_steps"]:
            terms = slice(indptr[index], indptr[index + 1])
            targets = labels[label_indptr[index] : label_indptr[index + 1]]
            term_ids, weight = ids[terms], weights[index]
            n_entries = scalars["n_entries"] + len(targets) + N_NEGATIVES + len(term_ids)
            if n_entries > len(entries) or scalars["n_documents"] == len(documents):
                return index, BUFFER_FULL
            _prefetch_replay(scalars, documents, entries)
            n_cells = scored_cells
            if scored_cells < 0:
                n_cells = scoring.score_document(
                    rows, cells, classes, table, term_ids, values[terms], scores, buffer, features
                )
            n_cells += len(term_ids) * len(targets)
            if not has_capacity(cells, scalars, len(term_ids), n_cells):
                return index, CELLS_FULL
            probabilities = outputs[index]
            best = scoring.write_outputs(scores, mixture, scalars, probabilities)
            if scalars["prior_power"] or scalars["is_multi_label"]:
                probabilities = unadjusted
                best = scoring.mix_scores(scores, mixture, 0.0, probabilities)
            if weight == 0:
                continue

            # With several labels, the tests concern the most probable one.
            label = select_label(targets, best)
            is_error, confidence = best != label, probabilities[best]
            is_in_run = _update_run(classes, scalars, targets, len(term_ids))
            is_biased = error_test.update_bias_test(scalars, is_error)
            if classes[label]["documents"] >= MIN_CLASS_DOCUMENTS and not is_in_run:
                error_test.update_tests(scalars, classes[best], confidence, is_error)
                update_mixture(mixture, scalars, scores, probabilities, best, label)
                if not is_biased:
                    update_offsets(classes, probabilities, label)
            if scalars["is_multi_label"] and (is_biased or is_in_run):
                outputs[index, 0] = ATYPICAL
            _add_counts(rows, cells, classes, scalars, table, term_ids, targets, weight)
            scalars["age"] += 1
            if scalars["age"] >= scalars["refresh_at"]:
                interval = min(int(_REFRESH_GROWTH * scalars["age"]), _MAX_REFRESH_INTERVAL)
                scalars["refresh_at"] = scalars["age"] + interval
                refresh_rows(rows, cells, classes, scalars["width"])
            if not (is_in_run and _is_overrepresented(classes, scalars, label)):
                added = append_document(
                    scalars, documents, entries, targets, term_ids, values[terms]
                )
                added["weight"], added["key"], added["is_error"] = weight, keys[index], is_error
                added["is_biased"], added["confidence"] = is_biased, confidence
                classes[label]["trained"] += 1
                scalars["trained"] += 1
                scalars["pending_steps"] = _STEPS_PER_DOCUMENT

        while scalars["pending_steps"]:
            position = scalars["n_documents"] - 1
            if scalars["pending_steps"] < _STEPS_PER_DOCUMENT:
                position = _select_replay(scalars, 0, scalars["pending_steps"])
            document = documents[position]
            if not update_document(rows, cells, classes, scalars, document, entries, scratch):
                return index, CELLS_FULL
            scalars["pending_steps"] -= 1

        if scalars["n_pairs"] > max_pairs:
            return index + 1, PAIR_LIMIT_EXCEEDED
        if scalars["trained"] >= scalars["next_test"]:
            n_suspect = error_test.count_suspect_documents(scalars, classes)
            if n_suspect >= error_test.MIN_TEST_DOCUMENTS:
                return index + 1, CHANGE_SUSPECTED
    return len(outputs), FINISHED


@compile_kernel
def revert_document(
    rows: Array, cells: Cells, classes: Array, scalar_array: Array, documents: Array,
    entries: Array, ids: Array, labels: Ints, weight: float, position: int,
) -> bool:  # fmt: skip
    """Subtract a document's counts and, unless ``position`` is -1, its buffered dual variables.

    Return false if ``cells`` is too small for that; the call must then be repeated.
    """
    scalars = scalar_array[0]
    scratch = allocate_scratch(scalars["width"])
    if position >= 0:
        documents[position]["weight"] = 0.0
        if not update_document(
            rows, cells, classes, scalars, documents[position], entries, scratch
        ):
            return False
    table = np.zeros((scoring.N_CLASS_VALUES, scalars["width"]))
    _add_counts(rows, cells, classes, scalars, table, ids, labels, -weight)
    # Other documents have compensated for the reverted one, and replaying them undoes that. A step
    # for which ``cells`` is too small is skipped.
    for step in range(_STEPS_PER_REVERT if position >= 0 else 0):
        index = sample_document(scalars["n_documents"], position * _STEPS_PER_REVERT + step)
        update_document(rows, cells, classes, scalars, documents[index], entries, scratch)
    return True


@compile_kernel
def load_counts(
    rows: Array, cells: Cells, classes: Array, scalar_array: Array,
    terms: Ints, indptr: Ints, labels: Ints, counts: Floats, start: int,
) -> int:  # fmt: skip
    """Replace the counts of ``terms[start:]`` by a sparse matrix, in which label -1 is ignored.

    Return the index at which ``cells`` is full, or else the number of terms.
    """
    scalars = scalar_array[0]
    for term in range(start, len(indptr) - 1):
        row = rows[terms[term]]
        if not has_capacity(cells, scalars, 1, row["size"] + indptr[term + 1] - indptr[term]):
            return term
        row["count"] = 0.0
        for offset in range(as_int64(row["size"])):
            cells.counts[as_index(row["start"] + offset)] = 0.0
        for entry in range(indptr[term], indptr[term + 1]):
            label = labels[entry]
            if label >= 0:
                index, count = ensure_cell(row, cells, scalars, label), counts[entry]
                cells.counts[as_index(index)] += count
                row["count"] += count
                classes[as_index(label)]["mass"] += count
    return len(indptr) - 1
