"""Converts documents to tokens under one `TokenSettings`."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel.documents import MAX_CHARACTERS, Content, Term
from streamsel.errors import SettingError
from streamsel.reentrancy import mark_splitting
from streamsel.settings import get_function_name
from streamsel.text.characters import PLACEHOLDERS, get_character_kinds, get_split_character_kinds
from streamsel.text.column import CachedTokens, TextColumn, TokenizedList
from streamsel.text.masking import mask_personal_data
from streamsel.text.matching import match_ngrams, match_words, tokenize_ngrams, tokenize_words
from streamsel.text.ngrams import ELLIPSIS, form_ngrams, is_char_ngram
from streamsel.text.normalization import normalize_text
from streamsel.text.scanning import encode_text, encode_texts, find_spans, mask_text
from streamsel.text.settings import TokenSettings
from streamsel.text.stop_words import StopWordFilter
from streamsel.text.term_table import TermTable, count_words
from streamsel.text.tokens import Features, Tokens
from streamsel.threads import map_in_order, map_in_parallel

#: Validated content: text to which ``mask`` and ``split`` were applied, or features.
type Prepared = str | Features

# Small enough for a chunk's buffers to stay in the processor's cache.
_CHUNK_BYTES = 250_000
_MAX_CHUNK_SIZE = 4096
# Threads that pass chunks to each other wait less often for the GIL if those are larger.
_AHEAD_CHUNK_SCALE = 3
_STATE_KEYS = {"ngrams", "stop_words", "mask", "split", "char_ngrams", "punctuation"}


class PreparedText(str):
    """Text to which ``mask`` and ``split`` were applied, so that they are not applied again."""

    __slots__ = ()


class Analyzer:
    """Applies `TokenSettings` to text. Token lists and feature dicts are not changed.

    An analyzer is immutable and has no scratch buffers, so threads may share it.
    """

    def __init__(self, settings: TokenSettings) -> None:
        self.settings = settings
        try:
            self._masks = [re.compile(pattern) for pattern in settings.mask or ()]
        except re.error as error:
            raise SettingError("mask", f"regular expressions ({error})", error.pattern) from None
        self._needs_no_preparation = not (self._masks or settings.split)
        self._get_kinds: Callable[[], Array] = (
            get_split_character_kinds if settings.split else get_character_kinds
        )
        min_chars, max_chars = settings.char_ngrams or (0, 0)
        self._ngram_sizes = (int(settings.ngrams), int(min_chars), int(max_chars))
        self._has_ngrams = self._ngram_sizes != (1, 0, 0)
        self._stop_words = self._build_stop_word_filter()

    def _build_stop_word_filter(self) -> StopWordFilter | None:
        if not (words := self.settings.stop_words):
            return None
        phrases = list(map(self._prepare_typed, words))
        if self.settings.split:  # In a text, the function may return the word in one piece.
            phrases += map(normalize_text, words)
        tokens = self._scan_texts(phrases)
        terms = list(map(str, tokens.decode_terms()))
        # A stop word such as 1234567 must not remove every <number>.
        is_kept = [
            word in PLACEHOLDERS or PLACEHOLDERS.keys().isdisjoint(terms[start:stop])
            for word, (start, stop) in zip(
                itertools.cycle(words), itertools.pairwise(tokens.indptr)
            )
        ]
        return StopWordFilter(tokens.filter_tokens(np.repeat(is_kept, np.diff(tokens.indptr))))

    def to_state(self) -> dict[str, Any]:
        """Return all settings as JSON values."""
        settings = self.settings
        return {
            "ngrams": int(settings.ngrams),
            "stop_words": sorted(settings.stop_words or ()),
            "mask": list(settings.mask or ()),
            "split": settings.split and get_function_name(settings.split),
            "char_ngrams": list(self._ngram_sizes[1:]) if settings.char_ngrams else None,
            "punctuation": settings.punctuation,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None = None
    ) -> Analyzer:
        """Invert `to_state`. State never contains code, so the caller supplies ``split``."""
        if unknown := state.keys() - _STATE_KEYS:
            raise ValueError(f"unknown tokenizer settings: {sorted(unknown)}")
        expected, actual = state["split"], split and get_function_name(split)
        if expected != actual:
            raise ValueError(
                f"these terms were made with {expected or 'the built-in rules'} as the tokenizer's "
                f"split function, and {actual or 'none'} was given; pass the same one"
            )
        return cls(
            TokenSettings(
                ngrams=state["ngrams"],
                stop_words=state["stop_words"],
                mask=state["mask"],
                split=split,
                char_ngrams=state["char_ngrams"],
                punctuation=state["punctuation"],
            )
        )

    def prepare_one(self, content: Content) -> Prepared:
        """Validate and copy one document's content, so that counting it later cannot fail."""
        if isinstance(content, str):
            if isinstance(content, PreparedText):
                return content
            if len(content) > MAX_CHARACTERS:
                raise ValueError(
                    f"a text may have {MAX_CHARACTERS:,} characters, and one has {len(content):,}"
                )
            if self._needs_no_preparation:
                return content
            for mask in self._masks:
                content = mask.sub(PLACEHOLDERS["<masked>"], content)
            if split := self.settings.split:
                with mark_splitting(split):
                    content = "\0".join(map(str.strip, split(mask_text(content))))
            return PreparedText(content)
        if isinstance(content, Mapping):
            return Features.from_mapping(content)
        if isinstance(content, list | tuple):
            return content if isinstance(content, Features) else Features.from_tokens(content)
        raise TypeError(
            f"a document must be text, a list of tokens or a dict, not {type(content).__name__}"
        )

    def prepare_many(self, contents: Sequence[Any]) -> Sequence[Prepared]:
        """Apply `prepare_one` to each, without a Python call per text if none needs a change."""
        return contents if self._is_prepared(contents) else list(map(self.prepare_one, contents))

    def _is_prepared(self, contents: Sequence[Any]) -> bool:
        if isinstance(contents, TokenizedList):
            return True
        return self._needs_no_preparation and (
            int(contents.sizes.max(initial=0)) <= MAX_CHARACTERS
            if isinstance(contents, TextColumn)
            else set(map(type, contents)) == {str} and max(map(len, contents)) <= MAX_CHARACTERS
        )

    def tokenize_documents(self, documents: Sequence[Prepared]) -> Tokens:
        """Tokenize documents that are all text or all features."""
        if not isinstance(documents[0], str):
            return Tokens.from_features(cast("Sequence[Features]", documents))
        texts = cast("Sequence[str]", documents)
        if not (self._has_ngrams or self._stop_words):
            return self._scan_texts(texts, emit_pairs=True)
        words = self._scan_texts(texts)
        if self._stop_words:
            words = self._stop_words.remove_stop_words(words)
        if not self._has_ngrams and all(map(str.isascii, texts)):
            return words  # Only scripts without spaces would give pairs.
        return self._form_ngrams(words, *self._ngram_sizes)

    def tokenize_one(self, document: Prepared) -> Tokens:
        """Return `tokenize_documents` of one document, with less overhead."""
        if self._stop_words or not isinstance(document, str):
            return self.tokenize_documents([document])
        arguments = encode_text(document), self._get_kinds(), self.settings.punctuation
        if self._has_ngrams:
            return Tokens(*tokenize_ngrams(*arguments, *self._ngram_sizes))
        return Tokens(*tokenize_words(*arguments))

    def _scan_texts(self, texts: Sequence[str], emit_pairs: bool = False) -> Tokens:
        if not isinstance(texts, TextColumn):
            texts = tuple(texts)  # The kernel relies on their number, whatever another thread does.
        encoded = encode_text(texts[0]) if len(texts) == 1 else encode_texts(texts)
        data, kinds = np.frombuffer(encoded, np.uint8), self._get_kinds()
        indptr = np.empty(len(texts) + 1, np.int64)
        mask_personal_data(data, kinds)
        spans = find_spans(data, kinds, emit_pairs, self.settings.punctuation, indptr)
        return Tokens(data, spans, indptr)

    def _form_ngrams(self, words: Tokens, max_words: int, min_chars: int, max_chars: int) -> Tokens:
        indptr, kinds = words.indptr.copy(), self._get_kinds()
        data, spans = form_ngrams(
            words.data, words.spans, indptr, kinds, max_words, min_chars, max_chars
        )
        return Tokens(data, spans, indptr)

    def iter_token_chunks(self, documents: Sequence[Prepared]) -> Iterator[Tokens]:
        """Tokenize mixed documents in order, in chunks, on several threads if there are several."""
        cached = documents.tokens if isinstance(documents, TextColumn | TokenizedList) else None
        if cached and cached.analyzer_state == self._state:
            return iter(cached.chunks)
        chunks = list(self._split_chunks(documents))
        return (map_in_order if len(chunks) > 2 else map)(self.tokenize_documents, chunks)

    def map_token_chunks[T](
        self, function: Callable[[Sequence[Prepared], Tokens], T], documents: Sequence[Prepared]
    ) -> list[T]:
        """Apply a thread-safe ``function`` to each chunk and its tokens, on all threads."""
        chunks = list(self._split_chunks(documents))
        return map_in_parallel(lambda x: function(x, self.tokenize_documents(x)), chunks)

    def tokenize_ahead(self, texts: TextColumn) -> TextColumn:
        """Return ``texts`` with tokens that `iter_token_chunks` reuses, on any thread.

        Character n-grams are left to `iter_token_chunks`, as they take much more memory.
        """
        if self.settings.char_ngrams or not self._is_prepared(texts):
            return texts
        chunks = list(map(self.tokenize_documents, self._split_chunks(texts, _AHEAD_CHUNK_SCALE)))
        return TextColumn(texts.array, texts.sizes, CachedTokens(self._state, chunks))

    def attach_tokens(self, documents: Sequence[Prepared], tokens: Tokens) -> Sequence[Prepared]:
        """Return ``documents`` with their ``tokens``, which `iter_token_chunks` then reuses."""
        cached = CachedTokens(self._state, [tokens])
        if isinstance(documents, TextColumn):
            return TextColumn(documents.array, documents.sizes, cached)
        return TokenizedList(documents, cached)

    @functools.cached_property
    def _state(self) -> dict[str, Any]:
        return self.to_state()

    def _split_chunks(
        self, documents: Sequence[Prepared], scale: int = 1
    ) -> Iterator[Sequence[Prepared]]:
        max_words, min_chars, max_chars = self._ngram_sizes
        # Each size of n-gram adds about one copy of the text, or two for characters.
        max_size = _CHUNK_BYTES // (max_words + 2 * bool(max_chars) * (max_chars - min_chars + 1))
        if isinstance(documents, TextColumn):
            offsets = np.append(0, documents.sizes.cumsum())
            yield from _slice_by_size(documents, offsets, scale * max_size, scale * _MAX_CHUNK_SIZE)
            return
        for _, group in itertools.groupby(documents, type):
            run: list[Any] = list(group)
            is_text = isinstance(run[0], str)
            if is_text and len(run) <= _MAX_CHUNK_SIZE and sum(map(len, run)) <= max_size:
                yield run
                continue
            sizes = map(len, run) if is_text else (8 * len(terms) for terms, _ in run)
            offsets = np.fromiter(itertools.chain([0], sizes), np.int64, len(run) + 1).cumsum()
            yield from _slice_by_size(run, offsets, max_size, _MAX_CHUNK_SIZE)

    def match_terms(self, text: str, table: TermTable) -> Ints:
        """Return `TermTable.count_matches` of a text's tokens."""
        if not self._needs_no_preparation or len(text) > MAX_CHARACTERS:
            text = cast("str", self.prepare_one(text))
        if self._stop_words:
            return table.count_matches(self.tokenize_documents([text]))
        encoded, kinds, punctuation = (
            encode_text(text),
            self._get_kinds(),
            self.settings.punctuation,
        )
        term_data, term_spans, slots, seed = table.get_kernel_arguments()
        if self._has_ngrams:
            sizes = self._ngram_sizes
            return match_ngrams(
                encoded, kinds, punctuation, *sizes, term_data, term_spans, slots, seed
            )
        return match_words(encoded, kinds, punctuation, term_data, term_spans, slots, seed)

    def count_terms(self, content: Content) -> dict[Term, Any]:
        """Return all of one document's terms, with their values."""
        if isinstance(content, Mapping):
            return dict(content)
        if isinstance(content, list | tuple):
            return dict(collections.Counter(content))
        return count_words(self.tokenize_one(self.prepare_one(content)))

    def parse_query(self, query: str) -> list[str]:
        """Return the terms that a typed string stands for: its terms that no longer one contains.

        Placeholders and character n-grams stand for themselves. Stop words are not removed.

        >>> Analyzer(TokenSettings()).parse_query("Covid-19 篮球")
        ['covid', '19', '篮球']
        >>> Analyzer(TokenSettings(ngrams=2)).parse_query("Covid-19")
        ['covid 19']
        """
        return self.parse_queries([query])[query]

    def parse_queries(self, queries: Sequence[str]) -> dict[str, list[str]]:
        """Return `parse_query` of each of ``queries``, with one pass of the kernels."""
        parsed = {
            query: [ELLIPSIS.join(map(normalize_text, query.split(ELLIPSIS)))]
            for query in queries
            if self.settings.char_ngrams and is_char_ngram(query)
        }
        if not (queries := [query for query in queries if query not in parsed]):
            return parsed
        words = self._scan_texts(list(map(self._prepare_typed, queries)))
        ngrams = self._form_ngrams(words, self._ngram_sizes[0], 0, 0)
        # The n-grams that start at one word are consecutive, and share their start.
        _, first_indices, lengths = np.unique(ngrams.spans[:, 0], True, return_counts=True)
        ends = np.arange(len(lengths)) + lengths
        longest = (first_indices + lengths - 1)[np.diff(ends, prepend=0) > 0]
        terms = list(map(str, ngrams.copy_tokens(longest).decode_terms()))
        ranges = itertools.pairwise(longest.searchsorted(ngrams.indptr).tolist())
        for query, (start, stop) in zip(queries, ranges, strict=True):
            parsed[query] = list(dict.fromkeys(terms[start:stop]))
        return parsed

    def find_source_words(self, term: str, text: str) -> list[str]:
        """Return the distinct words of ``text`` that give ``term``, such as a character n-gram."""
        if term not in self.count_terms(text):
            return []
        if not is_char_ngram(term):
            return [term]
        pattern = re.compile(".*".join(map(re.escape, term.split(ELLIPSIS))), re.DOTALL)
        words = self._scan_texts([cast("str", self.prepare_one(text))])
        if self._stop_words:
            words = self._stop_words.remove_stop_words(words)
        candidates = [str(word) for word in count_words(words) if word not in PLACEHOLDERS]
        # In a script without spaces, the n-gram spans several tokens.
        return list(filter(pattern.fullmatch, candidates)) or [term.strip(ELLIPSIS)]

    def _prepare_typed(self, typed: str) -> str:
        for term, marker in PLACEHOLDERS.items():
            typed = typed.replace(term, marker)
        return cast("str", self.prepare_one(typed))


def _slice_by_size[T](
    items: Sequence[T], offsets: Ints, max_size: int, max_count: int
) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of up to ``max_size`` by ``offsets``, or of one larger item."""
    start = 0
    while start < len(items):
        stop = int(offsets.searchsorted(offsets[start] + max_size, "right")) - 1
        stop = min(max(stop, start + 1), start + max_count)
        yield items[start:stop]
        start = stop
