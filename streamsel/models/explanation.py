"""Explains a prediction by leaving out one term, or one word, at a time."""

import collections
import dataclasses
from typing import Any

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.documents import Content, Term
from streamsel.models.features import FeatureTable
from streamsel.models.model import Model
from streamsel.models.scoring import MIN_SQUARED_NORM
from streamsel.text.analyzer import Analyzer
from streamsel.text.ngrams import is_char_ngram
from streamsel.text.term_table import TermBags


def explain_prediction(
    model: Model, x: Content, text: Content, class_id: int | None
) -> dict[Term, float]:
    """Return how much a class's log odds decrease without each term of ``x``, largest first.

    The features that ``text``, the raw part of ``x``, gives for a word are left out together.
    """
    ids, values = model.features.find_known_terms(model.features.prepare_document(x))
    terms = model.features.terms.terms.copy_tokens(ids.astype(np.int64)).decode_terms()
    groups = _group_terms(model.features, dict(zip(terms, values.tolist(), strict=True)), text)
    positions = {term: position for position, term in enumerate(terms)}
    members = [positions[term] for removed in groups.values() for term in removed]
    amounts = [amount for removed in groups.values() for amount in removed.values()]
    indptr = np.cumsum([0, *map(len, groups.values())])

    # Logits are affine in a sum over the terms, divided by their norm. Both sums are additive.
    offsets = model.compute_logits(TermBags(np.array([0, 0]), ids, values))
    sums, squares = _sum_terms(model, TermBags(np.array([0, len(ids)]), ids, values), offsets)
    before = _sum_terms(model, TermBags(indptr, ids[members], values[members]), offsets)
    remaining = np.maximum(values[members] - amounts, 0)
    after = _sum_terms(model, TermBags(indptr, ids[members], remaining), offsets)
    sums = np.vstack([sums, sums - before[0] + after[0]])
    squares = np.append(squares, squares - before[1] + after[1])
    logits = offsets + sums / np.sqrt(squares)[:, None]
    log_odds = model.compute_log_odds(logits, class_id)
    losses = dict(zip(groups, (log_odds[0] - log_odds[1:]).tolist(), strict=True))
    return dict(sorted(losses.items(), key=lambda item: -item[1]))


def _sum_terms(model: Model, bags: TermBags, offsets: Floats) -> tuple[Floats, Floats]:
    """Return each bag's logits before normalization and offset, and its squared norm."""
    owners = np.arange(bags.n_documents).repeat(np.diff(bags.indptr))
    frequencies = np.log2(1 + bags.values).astype(np.float32).astype(float)
    squares = frequencies**2 * model.linear.rows["importance"][bags.ids]
    norms = MIN_SQUARED_NORM + np.bincount(owners, squares, bags.n_documents)
    return (model.compute_logits(bags) - offsets) * np.sqrt(norms)[:, None], norms


def _group_terms(
    features: FeatureTable, values: dict[Any, float], text: Content
) -> dict[Term, dict[Term, float]]:
    """Return, by the name to show, the amounts of the terms that it contributes."""
    settings = features.analyzer.settings
    if not isinstance(text, str) or not (features.is_growing or settings.char_ngrams):
        return {term: {term: value} for term, value in values.items()}
    word_analyzer = Analyzer(dataclasses.replace(settings, ngrams=1, char_ngrams=None))
    words: dict[Any, int] = word_analyzer.count_terms(features.truncate_text(text))
    text_terms = features.count_terms(text)
    groups: dict[Term, dict[Term, float]] = collections.defaultdict(dict)
    for word, count in words.items():
        for term, occurrences in features.count_terms(word).items():
            if is_char_ngram(term) and term in values:
                groups[word][term] = count * occurrences
    for term, value in values.items():
        if term in words or term not in text_terms:
            groups[term][term] = value
        elif not is_char_ngram(term):
            for word in word_analyzer.count_terms(term).keys() & words.keys():
                groups[word][term] = value
    return groups
