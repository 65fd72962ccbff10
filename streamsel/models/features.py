"""From documents to term ids, in a table that is a vocabulary's or grows with the stream."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, ensure_capacity, restore_array
from streamsel.documents import Content, Term
from streamsel.models.bags import add_fingerprints, match_text, match_tokens
from streamsel.models.entry_points import EntryPoint
from streamsel.models.field_terms import TextWithFields, append_field_terms
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.text.characters import get_character_kinds
from streamsel.text.column import TextColumn
from streamsel.text.scanning import encode_text
from streamsel.text.settings import TokenSettings
from streamsel.text.term_table import TermBags, TermTable
from streamsel.text.tokens import Tokens, encode_term

#: The most terms in a growing table.
MAX_TERMS = 2**19
# So that one document cannot displace the others from the table and the replay buffer.
_MAX_TEXT_LENGTH = 50_000
_NO_SPANS = np.empty((0, 2), np.uint32)
_MATCH_TEXT = EntryPoint(match_text)


def recommend_settings(tokens: TokenSettings, never_keep: Collection[Term] | None) -> TokenSettings:
    """Add word pairs, character n-grams and punctuation to ``tokens``."""
    excluded = [term for term in never_keep or () if isinstance(term, str)]
    return dataclasses.replace(
        tokens,
        ngrams=max(tokens.ngrams, 2),
        char_ngrams=tokens.char_ngrams or (2, 5),
        punctuation=True,
        stop_words=[*(tokens.stop_words or ()), *excluded] or None,
    )


class FeatureTable:
    """A tokenizer and the ids of the model's terms."""

    def __init__(self, analyzer: Analyzer, terms: Tokens | None, is_growing: bool) -> None:
        self.analyzer, self.terms, self.is_growing = analyzer, TermTable(terms), is_growing
        #: For a growing table: whether each term has occurred in five distinct documents.
        self.signatures = np.zeros(len(self.terms) if is_growing else 0, np.int64)
        self._hashes, self._n_hashed = np.zeros(len(self.signatures), np.uint16), 0
        # The last single text and its forms, because a prediction usually precedes learning.
        self._last_text: tuple[str, Prepared] = "", ""
        self._last_fields: tuple[tuple[str, list[Term]], Prepared] | None = None
        self._last_tokens: tuple[Prepared, Tokens] | None = None
        self._matched_document: Prepared | None = None
        self._bags, self._new_spans = _allocate_bags(1, 0), _NO_SPANS
        #: How many terms of the last `match_document` are not in a growing table yet.
        self.n_new_terms = 0
        settings = analyzer.settings
        self._is_text_prepared = not (settings.mask or settings.split)
        self._has_only_words = settings.ngrams == 1 and not (
            is_growing or settings.char_ngrams or settings.stop_words or settings.split
        )

    def __len__(self) -> int:
        return len(self.terms)

    def is_too_long(self, x: Content) -> bool:
        return self.is_growing and isinstance(x, str) and len(x) > _MAX_TEXT_LENGTH

    def truncate_text(self, x: Any) -> Any:
        return x[:_MAX_TEXT_LENGTH] if self.is_too_long(x) else x

    def count_terms(self, x: Content) -> dict[Term, Any]:
        return self.analyzer.count_terms(self.truncate_text(x))

    def prepare_document(self, x: Content) -> Prepared:
        if type(x) is str and self._is_text_prepared and len(x) <= _MAX_TEXT_LENGTH:
            return x
        text, prepared = self._last_text
        if x is not text or not text:
            prepared = self.analyzer.prepare_one(self.truncate_text(x))
            if type(x) is str:
                self._last_text = x, prepared
        return prepared

    def prepare_fields(self, text: Content, field_terms: dict[Term, int]) -> Prepared:
        """Prepare the result of `split_fields`."""
        if not isinstance(text, str):
            return self.prepare_document(self.count_terms(text) | field_terms)
        key = text, list(field_terms)
        if self._last_fields is None or self._last_fields[0] != key:
            document = TextWithFields(self.prepare_document(text))
            document.field_terms = list(map(encode_term, field_terms))
            self._last_fields = key, document
        return self._last_fields[1]

    def prepare_documents(self, contents: Sequence[Content]) -> Sequence[Prepared]:
        if self.is_growing and not _are_short(contents):
            contents = list(map(self.truncate_text, contents))
        return self.analyzer.prepare_many(contents)

    def tokenize_document(self, document: Prepared) -> Tokens:
        if self._last_tokens is None or self._last_tokens[0] is not document:
            tokens = self.analyzer.tokenize_one(document)
            if type(document) is TextWithFields:
                tokens = append_field_terms([document], tokens)
            self._last_tokens = document, tokens
        return self._last_tokens[1]

    def match_document(self, document: Prepared) -> TermBags:
        """Return the known terms of one document, in arrays that the next call may overwrite.

        A growing table includes its other terms, with the ids that `intern_document` gives them.
        """
        if document is self._matched_document:
            return self._bags
        self._matched_document = None
        if self._has_only_words and type(document) is str and len(document) <= _MAX_TEXT_LENGTH:
            text = encode_text(document)
            _MATCH_TEXT.call(
                text, get_character_kinds(), self.analyzer.settings.punctuation,
                *self.terms.get_kernel_arguments(), *self._reserve_bag(len(text)),
            )  # fmt: skip
        else:
            tokens = self.tokenize_document(document)
            next_id, bags = (
                len(self.terms) if self.is_growing else -1,
                self._reserve_bag(len(tokens.spans)),
            )
            self.n_new_terms = match_tokens(
                *tokens, *self.terms.get_kernel_arguments(), next_id, *bags, self._new_spans
            )
        self._matched_document = document
        return self._bags

    def _reserve_bag(self, size: int) -> TermBags:
        if size >= len(self._bags.ids):
            self._bags, self._new_spans = (
                _allocate_bags(1, 2 * size),
                np.empty((2 * size, 2), np.uint32),
            )
        return self._bags

    def match_tokens(self, tokens: Tokens) -> TermBags:
        """Return the known terms of each document. Threads may call it concurrently."""
        bags = _allocate_bags(tokens.n_documents, len(tokens.spans))
        match_tokens(*tokens, *self.terms.get_kernel_arguments(), -1, *bags, _NO_SPANS)
        return bags

    def find_known_terms(self, document: Prepared) -> tuple[Array, Floats]:
        """Return the ids and the values of one document's known terms."""
        indptr, ids, values = self.match_tokens(self.tokenize_document(document))
        return ids[: indptr[1]], values[: indptr[1]]

    def intern_document(self, document: Prepared) -> TermBags:
        """Return all terms of one document, and add them to a growing table."""
        bags = self.match_document(document)
        if count := self.n_new_terms:
            data = self.tokenize_document(document).data
            new_terms = Tokens(data, self._new_spans[:count], np.array([0, count]))
            self.terms.insert_tokens(new_terms, np.full(count, -1))
        return self._record_documents(bags)

    def _intern_tokens(self, tokens: Tokens) -> TermBags:
        return self._record_documents(self.terms.intern_tokens(tokens, limit=MAX_TERMS))

    def _record_documents(self, bags: TermBags) -> TermBags:
        size, (term_data, term_spans, _, _) = len(self.terms), self.terms.get_kernel_arguments()
        if size > len(self._hashes):
            self.signatures = ensure_capacity(self.signatures, size)
            self._hashes = ensure_capacity(self._hashes, size)
        add_fingerprints(
            bags.indptr, bags.ids, term_data, term_spans, self._n_hashed, size,
            self._hashes, self.signatures,
        )  # fmt: skip
        self._n_hashed, self._matched_document = size, None
        return bags

    def truncate_terms(self, size: int) -> None:
        """Drop the terms from id ``size`` on."""
        self.signatures[size : len(self)], self._n_hashed = 0, min(self._n_hashed, size)
        self.terms.truncate_terms(size)

    def iter_bags(self, documents: Sequence[Prepared]) -> Generator[tuple[TermBags, Tokens]]:
        """Yield the documents' terms in chunks, each with all terms of the table after it.

        A growing table adds the new terms, and stops after the document that fills it.
        """
        start, get_bags = 0, self._intern_tokens if self.is_growing else self.match_tokens
        for tokens in self.analyzer.iter_token_chunks(documents):
            chunk = documents[start : (start := start + tokens.n_documents)]
            yield get_bags(append_field_terms(chunk, tokens)), self.terms.terms
            if self.is_growing and len(self.terms) > MAX_TERMS:
                return

    def map_bags[T](
        self, function: Callable[[TermBags], T], documents: Sequence[Prepared]
    ) -> list[T]:
        """Apply a thread-safe ``function`` to chunks of the known terms, on all threads."""

        def process_chunk(chunk: Sequence[Prepared], tokens: Tokens) -> T:
            return function(self.match_tokens(append_field_terms(chunk, tokens)))

        return self.analyzer.map_token_chunks(process_chunk, documents)

    def flag_derived_terms(self, words: Collection[Term]) -> Array:
        """Return a mask of the terms that are one of ``words``, or its n-grams of either kind."""
        flags = np.zeros(len(self), bool)
        if not (words and self.is_growing):
            return flags
        texts = [word for word in words if isinstance(word, str)]
        settings = dataclasses.replace(self.analyzer.settings, stop_words=None)
        derived = {*words, *Analyzer(settings).count_terms("\n".join(texts))}
        pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, texts)) or '(?!)'})(?!\w)")
        for index, term in enumerate(self.terms.terms.decode_terms()):
            flags[index] = term in derived or (isinstance(term, str) and bool(pattern.search(term)))
        return flags

    def select_terms(self, ids: Ints) -> FeatureTable:
        table = FeatureTable(self.analyzer, self.terms.terms.copy_tokens(ids), self.is_growing)
        if self.is_growing:
            table.signatures = self.signatures[ids]
        return table

    def to_state(self, is_export: bool = False) -> dict[str, Any]:
        has_signatures = self.is_growing and not is_export
        return {
            "tokenizer": self.analyzer.to_state(),
            "terms": self.terms.terms.to_state(),
            "growing": self.is_growing,
            "signatures": self.signatures[: len(self)].copy() if has_signatures else None,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None
    ) -> FeatureTable:
        tokenizer = state["tokenizer"]
        analyzer = Analyzer.from_state(tokenizer, split if tokenizer["split"] else None)
        table = cls(analyzer, Tokens.from_state(state["terms"]), bool(state["growing"]))
        if state["signatures"] is not None:
            table.signatures = restore_array(state["signatures"], table.signatures)
        return table


def _allocate_bags(n_documents: int, n_tokens: int) -> TermBags:
    indptr = np.zeros(n_documents + 1, np.int64)
    return TermBags(indptr, np.empty(n_tokens + 1, np.uint32), np.empty(n_tokens + 1))


def _are_short(contents: Sequence[Any]) -> bool:
    if isinstance(contents, TextColumn):
        return bool(contents.sizes.max(initial=0) <= _MAX_TEXT_LENGTH)
    with contextlib.suppress(TypeError):  # `Analyzer` reports an invalid document.
        return max(map(len, contents), default=0) <= _MAX_TEXT_LENGTH
    return False
