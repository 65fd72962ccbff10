"""Per-label probabilities and decision thresholds, from histograms of test-then-train scores.

Each label has a logistic curve, shrunk toward one that all labels share. For calibrated
probabilities, the threshold that maximizes F1 is half of that maximum (Lipton et al., 2014).
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, restore_array

_LOW_SCORE, _HIGH_SCORE, _N_BINS = -0.5, 1.5, 50
_BIN_WIDTH = (_HIGH_SCORE - _LOW_SCORE) / _N_BINS
_BIN_CENTRES = _LOW_SCORE + _BIN_WIDTH * (np.arange(_N_BINS) + 0.5)
# The curves are fitted after this many documents, or as many as there are labels.
_MIN_UPDATE_INTERVAL = 128
# The histograms cover about this fraction of the stream, as a younger model scored lower.
_MEMORY_RATIO, _MAX_MEMORY = 0.4, 20_000
# Slope and intercept.
_INITIAL_CURVE = np.array([9.0, -4.0])
_SHARED_PRECISION, _LABEL_PRECISION = np.array([0.05, 0.2]), np.array([0.5, 2.0])
_NEWTON_STEPS, _MAX_STEP, _MIN_SLOPE = 3, 2.0, 1.0
# In positive documents: the weight of a prior F1, which is low because a rare label's
# histogram is mostly from before the model knew it.
_F1_PRIOR_WEIGHT, _F1_PRIOR = 20.0, 0.1
_INITIAL_THRESHOLD, _MIN_THRESHOLD = 0.4, 0.05


class LabelThresholds:
    """Converts SVM scores to probabilities, and those to decisions."""

    def __init__(self) -> None:
        # By label and bin: the negative and the positive documents.
        self._histograms = np.zeros((0, 2, _N_BINS))
        self._curves = np.zeros((0, 2))
        self._thresholds = np.zeros(0)
        self._shared_curve = _INITIAL_CURVE.copy()
        self._n_documents = 0
        self.documents_until_update = _MIN_UPDATE_INTERVAL

    def resize_classes(self, n_classes: int) -> None:
        n_added = n_classes - len(self._thresholds)
        self._histograms = np.pad(self._histograms, ((0, n_added), (0, 0), (0, 0)))
        self._curves = np.vstack([self._curves, np.tile(self._shared_curve, (n_added, 1))])
        self._thresholds = np.append(self._thresholds, np.full(n_added, _INITIAL_THRESHOLD))

    def select_classes(self, ids: Ints) -> None:
        self._histograms, self._curves = self._histograms[ids], self._curves[ids]
        self._thresholds = self._thresholds[ids]

    def compute_logits(self, scores: Floats) -> Floats:
        return scores * self._curves[:, 0] + self._curves[:, 1]

    def flag_labels(self, probabilities: Floats, first_class: int) -> Array:
        return probabilities > self._thresholds[first_class:]

    def add_documents(self, scores: Floats, truth: Array, is_typical: Array) -> None:
        """Record at most `documents_until_update` rows of scores and of true labels.

        Only the typical ones enter the histograms.
        """
        bins = ((scores - _LOW_SCORE) / _BIN_WIDTH).clip(0, _N_BINS - 1).astype(np.int64)
        cells = (2 * np.arange(scores.shape[1]) + truth) * _N_BINS + bins
        np.add.at(self._histograms.reshape(-1), cells[is_typical].ravel(), 1.0)
        self._n_documents += len(scores)
        self.documents_until_update -= len(scores)
        if not self.documents_until_update:
            self._fit_thresholds()
            interval = self.documents_until_update = max(_MIN_UPDATE_INTERVAL, len(self._curves))
            memory = min(_MEMORY_RATIO * self._n_documents, _MAX_MEMORY)
            self._histograms *= memory / (memory + interval)

    def _fit_thresholds(self) -> None:
        pooled = self._histograms[1:].sum(axis=0, keepdims=True)
        shared = _fit_curves(pooled, self._shared_curve[None], _INITIAL_CURVE, _SHARED_PRECISION)
        self._shared_curve = shared[0]
        self._curves = _fit_curves(self._histograms, self._curves, shared[0], _LABEL_PRECISION)
        above = self._histograms[:, :, ::-1].cumsum(axis=2)
        denominators = above.sum(axis=1) + above[:, 1, -1:] + 2 * _F1_PRIOR_WEIGHT
        best_f1 = (2 * (above[:, 1] + _F1_PRIOR * _F1_PRIOR_WEIGHT) / denominators).max(axis=1)
        self._thresholds = np.maximum(best_f1 / 2, _MIN_THRESHOLD)

    def to_state(self, is_export: bool = False) -> dict[str, Any]:
        return {
            "histograms": None if is_export else self._histograms.copy(),
            "curves": self._curves.copy(),
            "thresholds": self._thresholds.copy(),
            "shared_curve": self._shared_curve.copy(),
            "document_count": self._n_documents,
            "documents_until_update": self.documents_until_update,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> Self:
        loaded = cls()
        loaded.resize_classes(n_classes)
        if state["histograms"] is not None:
            loaded._histograms = restore_array(state["histograms"], loaded._histograms)
        loaded._curves = restore_array(state["curves"], loaded._curves)
        loaded._thresholds = restore_array(state["thresholds"], loaded._thresholds)
        loaded._shared_curve = restore_array(state["shared_curve"], loaded._shared_curve)
        loaded._n_documents = int(state["document_count"])
        loaded.documents_until_update = max(int(state["documents_until_update"]), 1)
        return loaded


def _fit_curves(histograms: Floats, curves: Floats, prior: Floats, precision: Floats) -> Floats:
    """Improve logistic ``curves`` by damped Newton steps, under a Gaussian prior."""
    inputs = np.column_stack([_BIN_CENTRES, np.ones(_N_BINS)])
    totals = histograms.sum(axis=1)
    for _ in range(_NEWTON_STEPS):
        probabilities = np.exp(-np.logaddexp(0, -curves @ inputs.T))
        gradients = (totals * probabilities - histograms[:, 1]) @ inputs
        gradients += precision * (curves - prior)
        variances = totals * probabilities * (1 - probabilities)
        hessians = np.einsum("lb,bi,bj->lij", variances, inputs, inputs) + np.diag(precision)
        steps = np.linalg.solve(hessians, gradients[..., None])[..., 0]
        curves = curves - steps / np.maximum(abs(steps).max(axis=1, keepdims=True) / _MAX_STEP, 1)
        curves[:, 0] = np.maximum(curves[:, 0], _MIN_SLOPE)
    return curves
