"""Replaces a model after a concept change, if another one predicts the recent labels better.

A candidate is an earlier state of the model, with its classes mapped to the recent labels. It must
pass two tests. The errors that the mapping explains must have been confident ones, which those of
a review queue are not. And it must make fewer errors, which it cannot on random labels. The
earlier state is kept, and is a candidate again when the change ends.
"""

import math

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, concatenate_ranges
from streamsel.counting.classes import Targets
from streamsel.models import error_test, layout, learning, mixture
from streamsel.models.linear import ClassMapping, Examples, LinearModel
from streamsel.text.term_table import TermBags

_MAX_WINDOW = 512
# After a comparison, the next waits for this fraction of the documents since the suspected change.
_RETRY_RATIO = 0.25
# In nats: the least evidence that errors were confident, and the most from one error.
_MIN_EVIDENCE, _MAX_ERROR_EVIDENCE = 8.0, 2.0
# Uncertainty sampling lowers the mean confidence, and ordinary errors would then look confident.
_MIN_REFERENCE_CONFIDENCE = 0.8
_MIN_QUEUE_ERROR_RATE = 0.8
# A previous model is kept while its error rate is below this fraction of the current one.
_MIN_ERROR_RATIO = 0.8
_EPSILON = 1e-9
# Of McNemar's statistic.
_MIN_DEVIATIONS = 2.5
# In confident documents: subtracted from each transition to another class, added to the identity.
_TRANSITION_PRIOR = 0.75
_MIN_TRANSITION_SHARE = 0.2
# A class that splits keeps this power of its largest share of its counts, so new counts prevail.
_PURITY_POWER = 4
_NEVER = 2**62


def adapt_model(
    current: LinearModel, previous: LinearModel | None
) -> tuple[LinearModel, LinearModel | None]:
    """Return the new current and previous models, after the error rate has risen."""
    trained = int(current.scalars["trained"])
    n_suspect = error_test.count_suspect_documents(current.scalars, current.classes)
    n_documents = int(current.scalars["n_documents"])
    recent = current.documents[n_documents - min(n_suspect, _MAX_WINDOW, n_documents) : n_documents]
    size = _count_changed_documents(recent["is_error"], current.scalars["error_rate"])
    recent = recent[len(recent) - size :]
    current.scalars["next_test"] = trained + int(_RETRY_RATIO * size)
    window, current_errors = _get_examples(current, recent), recent["is_error"]
    sources = [previous] if previous else []
    # A gradual change blurs the current model, so the state from its start is not overwritten.
    if not previous or previous.scalars["copied_at"] < trained - n_suspect:
        sources.append(_omit_recent(current, size))
        min_error_rate = _MIN_ERROR_RATIO * current.scalars["error_rate"]
        if not previous or previous.scalars["error_rate"] > min_error_rate:
            retained = max(sources, key=_count_lossless_documents)
            previous = retained if retained is previous else retained.copy()

    # The errors that remain as a model learns from its review queue are those that its earlier
    # states make with confidence. Only the current model's own confidence is then evidence.
    is_queue = current_errors.sum() > _MIN_QUEUE_ERROR_RATE * size
    if is_queue and _compute_evidence(current, recent["confidence"][current_errors]) < 0:
        return current, previous

    half, best_gain, best = size // 2, 0, current
    for source in sources:
        probabilities = _predict_unadjusted(source, window)
        labels = _select_labels(window.targets, probabilities.argmax(axis=1))
        mapping = _estimate_mapping(probabilities, labels)
        # What the source has memorized of the window is no evidence for a change.
        is_seen = np.arange(trained - size, trained) < source.scalars["copied_at"]
        if is_seen.all() and (mapping.sources == mapping.targets).all():
            continue
        if _compute_mapping_evidence(source, probabilities, labels, mapping) < _MIN_EVIDENCE:
            continue
        is_memorized = is_seen & (probabilities.argmax(axis=1) == labels)
        early_mapping = _estimate_mapping(probabilities[:half], labels[:half])
        errors = _train_candidate(source, early_mapping, window)[1][half:]
        errors |= (is_memorized & current_errors)[half:]
        gain = current_errors[half:].sum() - errors.sum()
        deviation = math.sqrt((errors != current_errors[half:]).sum())
        if gain > max(best_gain, _MIN_DEVIATIONS * deviation):
            best_gain, best = gain, _train_candidate(source, mapping, window)[0]
    if previous and best is not current:
        previous.scalars["copied_at"] = -1
    return best, previous


def _count_changed_documents(is_error: Array, usual_rate: float) -> int:
    """Return the length of the suffix whose error rate is most significantly above the usual one.

    A test may have started before the change, and those documents would blur the mapping.
    """
    if len(is_error) <= error_test.MIN_TEST_DOCUMENTS:
        return len(is_error)
    sizes = np.arange(1, len(is_error) + 1)
    usual = min(max(usual_rate, error_test.MIN_ERROR_RATE), 1 - error_test.MIN_ERROR_RATE)
    rates = (is_error[::-1].cumsum() / sizes).clip(usual, 1 - _EPSILON)
    divergences = rates * np.log(rates / usual) + (1 - rates) * np.log((1 - rates) / (1 - usual))
    shortest = error_test.MIN_TEST_DOCUMENTS
    return shortest + int((sizes * divergences)[shortest - 1 :].argmax())


def _predict_unadjusted(model: LinearModel, window: Examples) -> Floats:
    """Return the probabilities that the error tests use."""
    plain = model.create_view()
    plain.scalars["prior_power"] = plain.scalars["is_multi_label"] = 0
    return plain.predict(window.bags).outputs


def _select_labels(targets: Targets, predicted: Ints) -> Ints:
    if len(targets.ids) == len(predicted):  # Each document has one label.
        return targets.ids
    groups = np.split(targets.ids, targets.indptr[1:-1])
    return np.fromiter(map(learning.select_label, groups, predicted), np.int64)


def _compute_mapping_evidence(
    model: LinearModel, probabilities: Floats, labels: Ints, mapping: ClassMapping
) -> float:
    """Apply `_compute_evidence` to the errors that ``mapping`` explains, or to a plain return."""
    predicted = probabilities.argmax(axis=1)
    transitions = mapping.sources * len(model.classes) + mapping.targets
    is_mapped = np.isin(predicted * len(model.classes) + labels, transitions)
    if (mapping.sources != mapping.targets).any():
        is_mapped &= predicted != labels
    return _compute_evidence(model, probabilities.max(axis=1)[is_mapped])


def _compute_evidence(model: LinearModel, confidences: Array) -> float:
    """Return the log-likelihood ratio that ``confidences`` are of usual predictions, not errors.

    For calibrated probabilities, the ratio for one prediction is a difference of logits.
    """
    reference = max(model.scalars["mean_confidence"], _MIN_REFERENCE_CONFIDENCE)
    odds = confidences / (1.0 + _EPSILON - confidences.astype(float))
    ratios = np.log(odds * (1 + _EPSILON - reference) / reference)
    return float(ratios.clip(-_MAX_ERROR_EVIDENCE, _MAX_ERROR_EVIDENCE).sum())


def _count_lossless_documents(model: LinearModel) -> int:
    return int(model.scalars["trained"] - model.scalars["origin"])


def _get_examples(model: LinearModel, documents: Array) -> Examples:
    """Return copies of some ``documents`` of the replay buffer."""
    label_stops = documents["start"] + documents["n_labels"]
    label_indptr, label_indices = concatenate_ranges(documents["start"], label_stops)
    starts = label_stops + layout.N_NEGATIVES
    indptr, indices = concatenate_ranges(starts, starts + documents["n_terms"])
    terms = model.entries.take(indices)
    frequencies = np.exp2(terms["value"].astype(float)) - 1
    return Examples(
        TermBags(indptr, terms["id"].astype(np.uint32), frequencies),
        Targets(label_indptr, model.entries["id"][label_indices].astype(np.int64)),
        documents["weight"].copy(),
        documents["key"].copy(),
    )


def _omit_recent(model: LinearModel, size: int) -> LinearModel:
    """Return a view of ``model`` that no longer replays its last ``size`` documents.

    They stay in the weights. Reverting them would leave the replayed documents' reaction to them,
    and their errors would look confident.
    """
    snapshot, first = model.create_view(), model.scalars["n_documents"] - size
    snapshot.scalars["copied_at"] = model.scalars["trained"]
    # The errors of a gradual change have already made the probabilities less confident.
    snapshot.mixture[mixture.WEIGHTS] = model.mixture[mixture.STEADY_WEIGHTS]
    if size:
        snapshot.scalars["n_documents"] = first
        snapshot.scalars["n_entries"] = model.documents[first]["start"]
    return snapshot


def _train_candidate(
    source: LinearModel, mapping: ClassMapping, window: Examples
) -> tuple[LinearModel, Array]:
    """Return a mapped copy of ``source`` after test-then-train on ``window``, and its errors."""
    candidate = source.copy(shares_cells=True)
    scalars = candidate.scalars
    scalars["prior_power"], scalars["next_test"] = 0.0, _NEVER
    purities = np.zeros(len(candidate.classes))
    np.maximum.at(purities, mapping.sources, mapping.shares)
    candidate.map_classes(mapping, len(purities), purities[mapping.sources] ** _PURITY_POWER)
    if not mapping.is_one_to_one:
        scalars["origin"] = scalars["trained"]
    scalars["bias_cusum"] = 0.0
    mixture.reset_block(candidate.mixture, scalars)
    outputs = candidate.learn_examples(window)[0]
    scalars["prior_power"], scalars["next_test"] = source.scalars["prior_power"], 0
    scalars["cusum"] = candidate.classes["cusum"] = 0.0
    if scalars["is_multi_label"]:
        outputs[outputs[:, 0] == learning.ATYPICAL, 0] = 0
    predicted = outputs.argmax(axis=1)
    return candidate, predicted != _select_labels(window.targets, predicted)


def _estimate_mapping(probabilities: Floats, labels: Ints) -> ClassMapping:
    """Return the distribution of ``labels`` by predicted class, without the ordinary errors."""
    n_classes = probabilities.shape[1]
    identity = np.arange(n_classes) * (n_classes + 1)
    observed = probabilities.argmax(axis=1) * n_classes + labels
    pairs, inverse = np.unique(np.append(observed, identity), return_inverse=True)
    sources, targets = np.divmod(pairs, n_classes)
    counts = np.bincount(inverse[: len(labels)], probabilities.max(axis=1) ** 2, len(pairs))
    counts = np.maximum(counts + np.where(sources == targets, 1, -1) * _TRANSITION_PRIOR, 0)
    largest = np.zeros(n_classes)
    np.maximum.at(largest, sources, counts)
    thresholds = np.minimum(_MIN_TRANSITION_SHARE * np.bincount(sources, counts), largest)
    retained = counts >= thresholds[sources]
    sources, targets, counts = sources[retained], targets[retained], counts[retained]
    return ClassMapping(sources, targets, counts / np.bincount(sources, counts)[sources])
