"""Test-then-train evaluation of the horizons of ``half_life="auto"``.

Each horizon predicts the label of a sampled document before it is counted. A document is sampled
only if its label differs from the previous one. That balances the classes, and makes a run of one
label no evidence at all.

A relabelling changes the labels but not the texts. A review queue, uncertainty sampling and a
single source all change the texts, and a shorter horizon may predict those better too. So a horizon
must also pass two tests that use no label: the earlier counts are as confident on the new texts as
they used to be, and the terms occur at their earlier rates.
"""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel._numba.compilation import compile_helper, compile_inline, compile_kernel
from streamsel._numba.intrinsics import mix_hash
from streamsel.counting.kernels import (
    PREFETCH_DISTANCE,
    add_document,
    get_cell_capacity,
    guess_cells,
)
from streamsel.drift.horizon_prediction import (
    MAX_TERMS,
    ClassScores,
    HorizonCounts,
    compute_class_likelihood,
    compute_novelty,
    predict_class,
    score_classes,
)
from streamsel.drift.horizons import Discounts

STREAM = np.dtype(
    [
        ("active", "<i8"),  # The horizon that the count table holds.
        ("previous_label", "<i8"),
        ("n_classes", "<i8"),  # The classes that the last prediction chose from.
        ("samples", "<i8"),
        ("confidence", "<f8"),  # The active horizon's mean since it became active.
    ]
)
#: A CUSUM for a rise in the active horizon's failure rate.
CHANGE_TEST = np.dtype([("samples", "<i8"), ("rate", "<f8"), ("evidence", "<f8")])
#: The two change tests: of predictions, and of whether the terms favour the label at all. The
#: first is more sensitive. The second reads one class, however many there are.
_ERROR_TEST, _AGREEMENT_TEST, N_CHANGE_TESTS = range(3)
#: One horizon, compared with the active one.
HORIZON = np.dtype(
    [
        ("start", "<i8"),
        ("min_confidence", "<f8"),  # See `compute_min_confidence`.
        ("samples", "<i8"),
        ("confidence", "<f8"),  # The mean, by the documents between the two starts.
        ("novelty", "<f8"),  # The mean of `compute_novelty`.
        ("skill", "<f8"),  # The mean accuracy above chance.
        ("advantage", "<f8"),  # A CUSUM on the documents that exactly one of the two gets right.
    ]
)

# Log likelihood ratios: a horizon starts, and a later or an earlier one becomes active.
_CHANGE_THRESHOLD, _FORWARD_THRESHOLD, _BACKWARD_THRESHOLD = 6.0, 6.0, 4.0
# Above this, a change test's baseline is frozen. A horizon with other texts cannot exceed it.
_SUSPICION_THRESHOLD = 3.0
# The alternative hypotheses: a change multiplies the odds of a failure by this much, and a better
# horizon is right on this share of the documents that exactly one of the two gets right.
_CHANGE_ODDS_RATIO, _WIN_RATE = 1.8, 0.7
# Where failures are rare, the alternative is this increase of their rate instead.
_MIN_FAILURE_RATE, _MIN_RATE_INCREASE = 0.02, 0.05
# From here on, the change threshold grows, since a start copies a table that grows too.
_LARGE_STREAM_DOCUMENTS = 8000
# A horizon learns less skill than this from random labels.
_MIN_SKILL = 0.15
# Novelty is about 0 within one source.
_MAX_NOVELTY = 0.2
# A return to earlier counts needs less confidence, since to refuse it makes an error permanent.
_BACKWARD_CONFIDENCE_RATIO = 0.85
# A tie favours an earlier horizon if its additional documents predict the labels on their own. This
# is the evidence if they do, and if they fail where the active horizon does not.
_VALID_EVIDENCE, _INVALID_EVIDENCE = 0.05, -0.15
# This long after the last start, a horizon may also win by another source or other class shares,
# and with less confidence. A review queue never counts as a lasting change.
_LASTING_DOCUMENTS, _LASTING_CONFIDENCE_RATIO = 1500, 0.9
# After a lasting change of source, a tie favours the later horizon by this much per sample: the
# old source's terms would fill a vocabulary.
_NOVELTY_EVIDENCE = 0.02
# The windows of the running means, in samples.
_BASELINE_WINDOW, _SKILL_WINDOW, _TEXT_WINDOW = 500, 64, 128
# The range of the sampling rate, in classes read per document.
_MIN_SAMPLING_RATE, _MAX_SAMPLING_RATE = 0.5, 256.0
# Sampling is at its maximum for this many documents in which the last horizon can win.
_DENSE_DOCUMENTS = 400


def compute_min_confidence(stream: Any, tests: Array) -> float:
    """Return the confidence that today's counts keep on later documents, if only labels change.

    A review queue lowers it to about 0.6 of the mean where errors are rare, and to 0.85 where they
    are common. The last term allows for the sampling error of the mean.
    """
    ratio = min(0.77 + 0.55 * tests[_ERROR_TEST]["rate"], 0.98)
    return float(stream["confidence"] * (ratio - 0.85 / math.sqrt(stream["samples"] + 1)))


@compile_inline
def _get_baseline_step(n_samples: int) -> float:
    """Return the step of a mean that favours later samples, since counts improve as they grow."""
    return max(3 / (n_samples + 2), 1 / _BASELINE_WINDOW)


@compile_helper
def _update_change_test(test: Any, is_failure: bool) -> None:
    rate = max(test["rate"], _MIN_FAILURE_RATE)
    odds_ratio = max(_CHANGE_ODDS_RATIO, 1 + _MIN_RATE_INCREASE / rate)
    evidence = is_failure * math.log(odds_ratio) - math.log1p((odds_ratio - 1) * rate)
    test["evidence"] = max(test["evidence"] + evidence, 0.0)
    test["samples"] += 1
    if test["evidence"] < _SUSPICION_THRESHOLD:
        test["rate"] += _get_baseline_step(test["samples"]) * (is_failure - test["rate"])


@compile_inline
def _is_among(label: int, labels: Ints) -> bool:
    n_matches = 0
    for other in labels:
        n_matches += other == label
    return n_matches > 0


@compile_inline
def _score_active_horizon(stream: Any, test: Any, labels: Ints, scores: ClassScores) -> None:
    predicted, confidence = predict_class(scores, 2 * stream["active"], 2 * stream["active"])
    _update_change_test(test, not _is_among(predicted, labels))
    if test["evidence"] < _SUSPICION_THRESHOLD:
        stream["samples"] += 1
        step = _get_baseline_step(stream["samples"])
        stream["confidence"] += step * (confidence - stream["confidence"])


@compile_inline
def _score_other_horizon(
    stream: Any, horizons: Array, index: int, position: int, labels: Ints, scores: ClassScores,
    novelty: float,
) -> None:  # fmt: skip
    horizon, active, model = horizons[index], stream["active"], 2 * index
    is_young = index > active and position < horizons[-1]["start"] + _LASTING_DOCUMENTS
    predicted, _ = predict_class(scores, model, model)
    # With the same priors, a backfill of some classes gives a young horizon no advantage.
    baseline, _ = predict_class(scores, 2 * active, model if is_young else 2 * active)
    earlier, confidence = predict_class(scores, model + 1, model + 1)
    is_correct, is_baseline_correct = _is_among(predicted, labels), _is_among(baseline, labels)
    # The previous label is a wrong one, drawn by the class shares.
    skill = 1.0 * is_correct - (predicted == stream["previous_label"])
    horizon["skill"] += (skill - horizon["skill"]) / _SKILL_WINDOW
    horizon["samples"] += 1
    step = 1 / min(horizon["samples"], _TEXT_WINDOW)
    horizon["confidence"] += step * (confidence - horizon["confidence"])
    horizon["novelty"] += step * (novelty - horizon["novelty"])
    advantage = horizon["advantage"]
    if is_correct != is_baseline_correct:
        advantage += math.log(2 * (_WIN_RATE if is_correct else 1 - _WIN_RATE))
    is_novel, min_confidence = horizon["novelty"] > _MAX_NOVELTY, horizon["min_confidence"]
    if index < active:
        min_confidence = _BACKWARD_CONFIDENCE_RATIO * horizons[active]["min_confidence"]
        is_valid = _is_among(earlier, labels)
        advantage += _VALID_EVIDENCE if is_valid else _INVALID_EVIDENCE * is_baseline_correct
    elif not is_young and is_novel:
        min_confidence, advantage = 0.0, advantage + _NOVELTY_EVIDENCE
    elif not is_young:
        min_confidence *= _LASTING_CONFIDENCE_RATIO
    has_other_texts = horizon["confidence"] < min_confidence or (is_young and is_novel)
    limit = _SUSPICION_THRESHOLD if has_other_texts else 1.5 * _FORWARD_THRESHOLD
    horizon["advantage"] = min(max(advantage, 0.0), limit)


@compile_inline
def is_change_detected(tests: Array, position: int) -> bool:
    evidence = max(tests[_ERROR_TEST]["evidence"], tests[_AGREEMENT_TEST]["evidence"])
    if evidence <= _CHANGE_THRESHOLD:
        return False
    return bool(evidence > _CHANGE_THRESHOLD + math.log(position / _LARGE_STREAM_DOCUMENTS))


@compile_inline
def find_better_horizon(horizons: Array, active: int) -> int:
    """Return the longest horizon that predicts better than the active one, or -1."""
    for index in range(len(horizons)):
        threshold = _FORWARD_THRESHOLD if index > active else _BACKWARD_THRESHOLD
        if horizons[index]["advantage"] > threshold and horizons[index]["skill"] > _MIN_SKILL:
            return index
    return -1


@compile_helper
def _get_sampling_rate(evidence: float, horizons: Array, position: int) -> float:
    """Return the classes to read per document, which grow with the likelihood of a change."""
    age = position - horizons[-1]["start"]
    if horizons[-1]["novelty"] > _MAX_NOVELTY:
        age -= _LASTING_DOCUMENTS
    if len(horizons) > 1 and age < _DENSE_DOCUMENTS:
        return _MAX_SAMPLING_RATE
    for horizon in horizons:
        evidence = max(evidence, horizon["advantage"])
    return min(_MIN_SAMPLING_RATE * math.exp(evidence), _MAX_SAMPLING_RATE)


@compile_inline
def _score_document(
    stream: Any, tests: Array, horizons: Array, counts: HorizonCounts, scores: ClassScores,
    position: int, ids: Array, labels: Ints, weight: float,
) -> None:  # fmt: skip
    # Sampled by hash, since a fixed stride could select one class of a periodic stream.
    draw = (mix_hash(mix_hash(position, 1), 1) & 0xFFFFFF) / 0x1000000
    if 4 * draw < _get_sampling_rate(tests[_AGREEMENT_TEST]["evidence"], horizons, position):
        likelihood = compute_class_likelihood(counts, ids, weight, labels[0])
        _update_change_test(tests[_AGREEMENT_TEST], likelihood <= 1)
    rate = _get_sampling_rate(tests[_ERROR_TEST]["evidence"], horizons, position)
    if max(stream["n_classes"], 2) * draw >= rate:
        return
    stream["n_classes"] = score_classes(counts, ids, weight, scores)
    if not scores.likelihoods[0, labels[0]]:
        return
    _score_active_horizon(stream, tests[_ERROR_TEST], labels, scores)
    for index in range(len(horizons)):
        if index != counts.active:
            novelty = compute_novelty(counts, ids, weight, index)
            _score_other_horizon(stream, horizons, index, position, labels, scores, novelty)


@compile_kernel
def score_and_add_documents(
    streams: Array, tests: Array, horizons: Array, discounts: Discounts,
    first_position: int, interval: int,
    indptr: Ints, ids: Array, values: Floats, class_indptr: Ints, class_ids: Ints,
    weights: Floats, growth: Floats, first: int, totals: Floats, classes: Array,
    term_hashes: Array, rows: Array, cells: Array, n_cells: int, slots: Array, seed: int,
) -> tuple[int, int, int]:  # fmt: skip
    """From ``indptr`` on, a `CountingKernel`. Its document 0 is at ``first_position``.

    Stops when a new horizon is due, or at a multiple of ``interval`` when a switch is.
    """
    stream, guesses = streams[0], np.empty(indptr[-1] + PREFETCH_DISTANCE, np.int64)
    guess_cells(indptr[first:], ids, class_indptr[first:], class_ids, slots, seed, guesses)
    counts = HorizonCounts(totals, classes, rows, cells, slots, seed, discounts, stream["active"])
    shape = (2 * len(horizons) if len(horizons) > 1 else 1, len(classes))
    scores = ClassScores(np.empty(shape), np.empty(shape), np.empty(shape))
    for document in range(first, len(weights)):
        start, stop, weight = indptr[document], indptr[document + 1], weights[document]
        labels = class_ids[class_indptr[document] : class_indptr[document + 1]]
        required = n_cells + (stop - start) * len(labels)
        if required > get_cell_capacity(cells, slots):
            return document, n_cells, required
        position = first_position + document
        if weight and stop > start and len(labels) and labels[0] != stream["previous_label"]:
            sample = ids[start : stop : (stop - start - 1) // MAX_TERMS + 1]
            _score_document(
                stream, tests, horizons, counts, scores, position, sample, labels, weight
            )
            stream["previous_label"] = labels[0]
        if weight:
            n_cells = add_document(
                start, stop, ids, values, guesses, labels, weight, growth[document],
                totals, classes, term_hashes, rows, cells, n_cells, slots, seed,
            )  # fmt: skip
        can_switch = (position + 1) % interval == 0
        if is_change_detected(tests, position + 1) or (
            can_switch and find_better_horizon(horizons, counts.active) >= 0
        ):
            return document + 1, n_cells, 0
    return len(weights), n_cells, 0
