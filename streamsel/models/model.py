"""From documents and labels to the kernels of a linear model, and back to predictions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.counting.classes import LabelColumn, Targets
from streamsel.models import learning
from streamsel.models.classes import MIN_EVICTED_CLASSES
from streamsel.models.features import FeatureTable
from streamsel.models.field_terms import TextWithFields
from streamsel.models.keys import compute_key, compute_keys, compute_terms_key
from streamsel.models.linear import Examples, ScoredDocuments
from streamsel.models.model_base import BaseModel
from streamsel.models.outcomes import Outcome, Outcomes
from streamsel.text.analyzer import Prepared
from streamsel.text.term_table import TermBags
from streamsel.threads import prefetch_items

# In documents. Stray classes are evicted at multiples of this, so that batching has no effect.
_MAINTENANCE_INTERVAL = 256
# In documents. A run that stops early is tokenized again, and a short one is not worth a thread.
_MAX_RUN_SIZE, _MIN_THREADED_RUN_SIZE = 16_384, 200


class Model(BaseModel):
    """A multi-class model. It learns and predicts documents, one at a time or in batches alike."""

    def __init__(self, features: FeatureTable, prior_power: float = 0.0) -> None:
        super().__init__(features, prior_power)
        # The arguments for one document, which are reused because allocation would dominate.
        self._targets = Targets(np.arange(2), np.zeros(1, np.int64))
        self._weights, self._keys = np.ones(1), np.zeros(1, np.uint32)
        # Writing to a memoryview is several times as fast as to an array.
        self._label_view, self._weight_view, self._key_view = (
            cast("Any", array.data) for array in (self._targets.ids, self._weights, self._keys)
        )

    def predict_document(self, document: Prepared) -> ScoredDocuments:
        """Apply `LinearModel.predict` to one document. There must be a class."""
        if self._prediction is None or document is not self._predicted_document:
            bags, self._predicted_document = (
                (features := self.features).match_document(document),
                None,
            )
            if features.n_new_terms:  # Their rows are empty, so they have no effect.
                self.linear.reserve_rows(len(features.terms) + features.n_new_terms)
            self._prediction = self.linear.predict(bags, self._prediction)
            self._predicted_document = document
        return self._prediction

    def predict_documents(self, documents: Sequence[Prepared]) -> Floats:
        """Return a row of class probabilities for each of one or more documents."""
        if len(documents) == 1:
            return self._convert_outputs(self.predict_document(documents[0]).outputs.copy())
        parts = self.features.map_bags(lambda bags: self.linear.predict(bags).outputs, documents)
        return self._convert_outputs(np.concatenate(parts))

    def _convert_outputs(self, outputs: Floats) -> Floats:
        """Return the probabilities for the outputs of `LinearModel.predict`."""
        return outputs

    def learn_document(self, document: Prepared, label: Any, weight: float) -> None:
        """Learn one labelled document, as `FeatureTable.prepare_document` returned it."""
        if self.IS_MULTI_LABEL or label not in self.classes.ids:  # Thresholds learn from outcomes.
            self.evaluate_document(document, label, weight)
        else:
            self._learn_known(document, label, weight)
            self._advance_clock(1)

    def evaluate_document(self, document: Prepared, label: Any, weight: float) -> Outcome:
        """Like `learn_document`, and return what was predicted just before."""
        outcome = Outcome(None, math.nan)
        if self._is_known(label):
            (outcome,) = self._record_outputs(*self._learn_known(document, label, weight)).to_list()
        else:
            if self.classes:
                predicted = self.decide_labels(self.predict_documents([document]))[0]
                outcome = Outcome(predicted, math.nan)
            if (admitted := self._admit_labels(label)) is not None:
                self._record_outputs(*self._learn_known(document, admitted, weight))
        self._advance_clock(1)
        return outcome

    def _learn_known(self, document: Prepared, label: Any, weight: float) -> tuple[Floats, Targets]:
        """Learn a document of known classes, and return the arguments of `_record_outputs`."""
        features, prediction = self.features, self._prediction
        if prediction and document is not self._predicted_document:
            prediction.n_cells = -1
        self._predicted_document = None
        if features.is_growing:
            n_terms, bags = len(features.terms), features.intern_document(document)
            if features.n_new_terms:
                self.linear.add_terms(features.terms.terms, n_terms)
        else:
            bags = features.match_document(document)
        targets = self._encode_label(label)
        self._weight_view[0], self._key_view[0] = weight, compute_key(document)
        examples = bags, targets, self._weights, self._keys
        outputs, status = self.linear.learn_examples(examples, self._max_pairs, prediction)
        if status != learning.FINISHED or features.is_growing:
            self._handle_status(status)
        return outputs, targets

    def learn_documents(
        self, documents: Sequence[Prepared], labels: Sequence[Any], weights: Floats
    ) -> Outcomes:
        """Apply `evaluate_document` to each, in kernels while their classes are known."""
        outcomes, start = Outcomes.allocate_arrays(len(labels)), 0
        while start < len(labels):
            size = _MAX_RUN_SIZE
            if len(self.classes) > MIN_EVICTED_CLASSES:
                size = _MAINTENANCE_INTERVAL - self.n_documents % _MAINTENANCE_INTERVAL
            run = slice(start, start + self._count_known(labels, start, size))
            if run.stop > start + 1:
                learned = self._learn_run(documents[run], labels[run], weights[run])
                outcomes.write(start, learned)
                start += len(learned.predicted)
                continue
            outcome = self.evaluate_document(documents[start], labels[start], weights.item(start))
            outcomes.predicted[start], outcomes.probabilities[start] = outcome
            start += 1
        return outcomes

    def _count_known(self, labels: Sequence[Any], start: int, limit: int) -> int:
        """Return how many consecutive labels from ``start`` on are known, up to ``limit``."""
        rows = range(start, min(start + limit, len(labels)))
        is_known = self._is_known if self.IS_MULTI_LABEL else self.classes.ids.__contains__
        distinct = labels.values if isinstance(labels, LabelColumn) else ()
        if 0 < len(distinct) < limit and all(map(is_known, distinct)):
            return len(rows)
        return len(list(itertools.takewhile(is_known, map(labels.__getitem__, rows))))

    def _learn_run(
        self, documents: Sequence[Prepared], labels: Sequence[Any], weights: Floats
    ) -> Outcomes:
        """Learn documents of known classes until ids may change, and return their outcomes."""
        features, chunks = self.features, self.features.iter_bags(documents)
        if features.is_growing and len(labels) >= _MIN_THREADED_RUN_SIZE:
            chunks = prefetch_items(chunks)
        n_terms, start, status, parts = len(features), 0, learning.FINISHED, []
        self._predicted_document = None
        try:
            for bags, terms in chunks:
                if len(terms.spans) > n_terms:
                    self.linear.add_terms(terms, n_terms)
                old_size, n_terms = n_terms, len(terms.spans)
                rows = slice(start, start + bags.n_documents)
                targets, keys = self._encode_labels(labels[rows]), compute_keys(documents[rows])
                examples = Examples(bags, targets, weights[rows], keys)
                outputs, status = self.linear.learn_examples(examples, self._max_pairs)
                parts.append(self._record_outputs(outputs, targets))
                start += len(outputs)
                if status != learning.FINISHED:
                    learned = bags.ids[: bags.indptr[len(outputs)]]
                    n_terms = max(old_size, int(learned.max()) + 1 if len(learned) else 0)
                    break
        finally:
            chunks.close()
            if len(features) > n_terms:  # Drop the terms of the documents that were not reached.
                features.truncate_terms(n_terms)
        self._handle_status(status)
        self._advance_clock(start)
        return Outcomes.concatenate_parts(parts)

    def _advance_clock(self, n_documents: int) -> None:
        self.n_documents += n_documents
        if self.n_documents % _MAINTENANCE_INTERVAL == 0:
            self._evict_stray_classes()

    def _is_known(self, label: Any) -> bool:
        return label in self.classes.ids

    def _select_known(self, label: Any) -> Any:
        return label if label in self.classes.ids else None

    def _encode_label(self, label: Any) -> Targets:
        self._label_view[0] = self.classes.ids[label]
        return self._targets

    def _encode_labels(self, labels: Sequence[Any]) -> Targets:
        if isinstance(labels, LabelColumn):
            ids = self._encode_labels(labels.values).ids[labels.indices]
        else:
            ids = np.fromiter(map(self.classes.ids.__getitem__, labels), np.int64, len(labels))
        return Targets(np.arange(len(labels) + 1), ids)

    def _record_outputs(self, outputs: Floats, targets: Targets) -> Outcomes:
        rows = np.arange(len(outputs))
        return Outcomes(self.decide_labels(outputs), outputs[rows, targets.ids[rows]])

    def decide_labels(self, probabilities: Floats) -> list[Any]:
        """Return the prediction for each row of `predict_documents`."""
        return list(map(self.classes.labels.__getitem__, probabilities.argmax(axis=1).tolist()))

    def compute_logits(self, bags: TermBags) -> Floats:
        return np.log(self.linear.predict(bags).outputs)

    def compute_log_odds(self, logits: Floats, class_id: int | None) -> Floats:
        """Return each row's log odds of a class, by default the best class of the first row."""
        class_id = int(logits[0].argmax()) if class_id is None else class_id
        others: Floats = np.logaddexp.reduce(np.delete(logits, class_id, axis=1), axis=1)
        return logits[:, class_id] - others

    def _admit_labels(self, label: Any) -> Any:
        """Add a document's new class. Return its label, or ``None`` if the class is deferred."""
        n_earlier = self.classes.admit_label(label, self.linear.classes["documents"])
        if label not in self.classes.ids:
            return None
        self.resize_classes()
        self.linear.classes["documents"][-1] = n_earlier
        return label

    def revert_document(self, document: Prepared, label: Any, weight: float) -> bool:
        """Undo the learning of a document. Return false if its class has no document."""
        if (label := self._select_known(label)) is None:
            return False
        labels = self._encode_labels([label]).ids
        if not self.linear.classes["documents"][labels].all():
            return False
        if weight > 0:
            ids, self._predicted_document = self.features.find_known_terms(document)[0], None
            position = self.linear.find_document(compute_key(document), labels)
            if position < 0 and isinstance(document, TextWithFields):  # As in early stored models.
                terms = self.features.tokenize_document(document).get_term_bytes()
                position = self.linear.find_document(compute_terms_key(terms), labels)
            self.linear.revert(ids, labels, weight, position)
        return True
