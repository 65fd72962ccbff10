"""Prediction by a model that release 0.1.0 stored. It does not learn; its constants are frozen."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse, special

from streamsel._numba.arrays import Array, Floats, Ints, restore_array
from streamsel.documents import Content
from streamsel.models.classes import ClassTable
from streamsel.models.features import FeatureTable
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.analyzer import Analyzer

_IDF_OFFSET, _LENGTH_POWER, _EPSILON = 2.0, 0.45, 1e-12
_COMPLEMENT_SMOOTHING, _TYPICAL_SHRINKAGE, _PRIOR_SMOOTHING = 0.8, 0.85, 0.5
_TRANSITION_PRIOR_SAME, _TRANSITION_PRIOR_ANY = 0.5, 0.3
# Below this, a class's probability corrects no score, and a previous model's weight drops it.
_NEGLIGIBLE = 0.05
_RELABEL_THRESHOLD, _MAX_RELABEL_SHARE = 8.0, 1 / 1.05
_MATRICES = ("counts", "weights", "corrections", "transitions")
_N_EXPERTS = 5


def _compute_log(values: Any) -> Any:
    """Take logarithms in single precision, as release 0.1.0 did."""
    return np.log(np.float32(values), dtype=float).astype(np.float32).astype(float)


class Format1Model:
    """A mixture of five experts on TF-IDF features, with two corrections of its probabilities."""

    def __init__(
        self, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None
    ) -> None:
        """Load the result of `to_state`, or of the migration."""
        self.version = state["version"] and tuple(state["version"])
        self.n_documents = int(state["document_count"])
        self.classes = ClassTable.from_state({"labels": state["labels"], "deferred": []})
        table = {**state, "growing": False, "signatures": None}
        self._features = FeatureTable.from_state(table, split)
        n_terms, n_classes = len(self._features), len(self.classes)
        self._mixture = restore_array(state["mixture"], np.empty(_N_EXPERTS))
        # Rows: document frequency and gain; count, mass, bias and relabelling statistic.
        self._term_values = restore_array(state["term_values"], np.empty((2, n_terms)))
        self._class_values = restore_array(state["class_values"], np.empty((4, n_classes)))
        self._aliases = restore_array(state["aliases"], np.empty(n_classes, np.int64))
        self._matrices = {
            name: sparse.csr_array(
                (state[name]["values"], (state[name]["rows"], state[name]["columns"])),
                (n_rows, n_classes),
            )
            for name, n_rows in zip(
                _MATRICES, (n_terms, n_terms, n_classes, n_classes), strict=True
            )
        }
        self._previous = state["previous"] and Format1Model(state["previous"], split)

    def to_state(self) -> dict[str, Any]:
        matrices = {name: matrix.tocoo(copy=True) for name, matrix in self._matrices.items()}
        return {
            "version": self.version and list(self.version),
            "labels": list(self.classes.labels),
            "terms": self._features.terms.terms.to_state(),
            "tokenizer": self._features.analyzer.to_state(),
            "document_count": self.n_documents,
            "mixture": self._mixture.copy(),
            "term_values": self._term_values.copy(),
            "class_values": self._class_values.copy(),
            "aliases": self._aliases.copy(),
            **{
                name: {"rows": matrix.row, "columns": matrix.col, "values": matrix.data}
                for name, matrix in matrices.items()
            },
            "previous": self._previous and self._previous.to_state(),
        }

    def apply_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Take the terms and counts of a newer vocabulary."""
        if self.version == (vocabulary.series, vocabulary.version):
            return
        self.version, tables = (vocabulary.series, vocabulary.version), vocabulary.tables
        self.classes = ClassTable(dict.fromkeys([*self.classes.labels, *tables.classes]))
        n_classes, n_added = len(self.classes), len(self.classes) - len(self._aliases)
        class_ids = np.array([self.classes.ids[label] for label in tables.classes], np.int64)
        columns = class_ids[tables.columns]
        self._aliases = np.pad(self._aliases, (0, n_added))
        self._class_values = np.pad(self._class_values, ((0, 0), (0, n_added)))
        self._class_values[0] = np.bincount(class_ids, tables.class_totals, n_classes)
        self._class_values[1] = np.bincount(columns, tables.a, n_classes)

        # A new term has the source -1, which selects an appended row of zeros.
        sources, matrices = self._features.terms.find_ids(vocabulary.tokens), self._matrices
        self._term_values = np.array([tables.df, np.append(self._term_values[1], 0.0)[sources]])
        matrices["weights"].resize((len(self._features) + 1, n_classes))
        matrices["weights"] = matrices["weights"][sources]
        shape = len(vocabulary), n_classes
        matrices["counts"] = sparse.csr_array((tables.a, (tables.rows, columns)), shape)
        for name in ("corrections", "transitions"):
            matrices[name].resize((n_classes, n_classes))
        analyzer = Analyzer.from_state(vocabulary.tokenizer, vocabulary.split)
        self._features = FeatureTable(analyzer, vocabulary.tokens, is_growing=False)
        if self._mixture[-1] < _NEGLIGIBLE:
            self._previous = None

    def predict_probabilities(self, x: Content) -> Floats:
        """Return the probability of each of `classes`."""
        indptr, ids, values = self._features.match_document(self._features.prepare_document(x))
        scores = self._compute_scores(ids[: indptr[1]].astype(np.int64), values[: indptr[1]])
        mixed = special.softmax(scores)
        corrected = special.softmax(
            scores + (mixed * (mixed > _NEGLIGIBLE)) @ self._matrices["corrections"]
        )
        statistic = self._class_values[3]
        moved = (statistic > 0) * corrected
        moved /= 1 / _MAX_RELABEL_SHARE + np.exp(_RELABEL_THRESHOLD - statistic)
        probabilities: Floats = corrected - moved + np.bincount(self._aliases, moved, len(moved))
        return probabilities

    def _compute_scores(self, ids: Ints, values: Array) -> Floats:
        class_counts, masses, biases, _ = self._class_values
        n_classes, total = len(biases), class_counts.sum()
        df, gains = self._term_values[:, ids]
        idf = _IDF_OFFSET + _compute_log((total + 2) / (np.minimum(df, total) + 1))
        features = idf * np.log2(1 + values)
        features *= (features @ features + _EPSILON) ** -_LENGTH_POWER
        scaled, counts = features * (1 + gains), self._matrices["counts"][ids].toarray()
        shares = (masses + 1 / n_classes) / (masses.sum() + 1)
        bayes = _compute_log(1 + counts / (shares * math.sqrt(n_classes))) * math.log(n_classes)
        smoothed = df[:, None] + _COMPLEMENT_SMOOTHING
        outside = np.maximum(df[:, None] - counts, 0) + _COMPLEMENT_SMOOTHING
        baseline = -_compute_log(1 - _TYPICAL_SHRINKAGE * shares) / _TYPICAL_SHRINKAGE
        complement = -_compute_log(outside / smoothed) - df[:, None] / smoothed * baseline
        experts = [
            scaled @ bayes,
            scaled @ complement,
            features @ self._matrices["weights"][ids],
            _compute_log(class_counts + _PRIOR_SMOOTHING),
            self._score_previous(ids, values),
        ]
        scores: Floats = biases + self._mixture @ np.array(experts)
        return scores

    def _score_previous(self, ids: Ints, values: Array) -> Floats:
        """Return the log of the previous model's probabilities times the transition matrix."""
        shares = np.zeros(len(self.classes))
        if not self._previous:
            return shares
        terms = self._features.terms.terms.select_tokens(ids)
        ids = self._previous._features.terms.find_ids(terms)
        previous = special.softmax(self._previous._compute_scores(ids[ids >= 0], values[ids >= 0]))
        transitions = self._matrices["transitions"]
        shares[: len(previous)] = previous
        shares /= transitions.sum(axis=1) + _TRANSITION_PRIOR_SAME + _TRANSITION_PRIOR_ANY
        prior = _TRANSITION_PRIOR_SAME * shares + _TRANSITION_PRIOR_ANY * shares.mean()
        scores: Floats = np.log(shares @ transitions + prior)
        return scores
