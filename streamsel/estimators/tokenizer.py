"""The tokenizer as a River transformer."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

from river import base

from streamsel.documents import Content
from streamsel.estimators.base import StatefulEstimator
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import reduce_to_state
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings
from streamsel.text.sparse_rows import count_all_terms


class Tokenizer(StatefulEstimator, base.Transformer):
    """Counts the terms of a text, in any script.

    Text is normalised (NFKC_Casefold) and split at Unicode's word boundaries. An emoji or a
    currency sign is a token. Scripts written without spaces give characters and pairs of
    characters. E-mail addresses, card, phone and identity numbers and random tokens become
    ``<email>``, ``<number>`` and ``<token>``. A tokenizer is immutable, so threads may share it.

    Parameters
    ----------
    ngrams
        Also count sequences of up to this many words, 8 at most.
    stop_words
        Words or phrases to drop, before n-grams are formed.
    mask
        Regular expressions. Each match in the raw text becomes the term ``<masked>``.
    split
        A custom function from normalised text to tokens, such as ``jieba.lcut``.
    char_ngrams
        Also count each word's character n-grams, from this minimum to this maximum size.
    punctuation
        Also count each punctuation mark and symbol.

    Examples
    --------
    >>> Tokenizer().transform_one("Cheap, CHEAP pills: £5, call 0906 170 1461")
    {'cheap': 2, 'pills': 1, '£': 1, '5': 1, 'call': 1, '<number>': 1}
    >>> Tokenizer(ngrams=2, stop_words=["the"]).transform_one("the cheap pills")
    {'cheap': 1, 'cheap pills': 1, 'pills': 1}
    >>> list(Tokenizer(char_ngrams=(3, 3), punctuation=True).transform_one("Free!"))
    ['free', '!', 'fr…', '…fre…', '…ree…', '…ee']
    """

    def __init__(
        self,
        ngrams: int = TokenSettings.ngrams,
        stop_words: Collection[str] | None = None,
        mask: Sequence[str] | None = None,
        split: Callable[[str], Iterable[str]] | None = None,
        char_ngrams: Sequence[int] | None = None,
        punctuation: bool = TokenSettings.punctuation,
    ) -> None:
        settings = TokenSettings(ngrams, stop_words, mask, split, char_ngrams, punctuation)
        self.ngrams = settings.ngrams
        self.stop_words = settings.stop_words
        self.mask = settings.mask
        self.split = settings.split
        self.char_ngrams = settings.char_ngrams
        self.punctuation = settings.punctuation
        self._analyzer = Analyzer(settings)

    def __setattr__(self, name: str, value: Any) -> None:
        # A selector that holds this tokenizer has counts of the terms that the old value gave.
        if name in TokenSettings.__dataclass_fields__ and "_analyzer" in vars(self):
            raise AttributeError(
                f"a Tokenizer is immutable: use Tokenizer({name}=...) or "
                f"tokenizer.clone({{{name!r}: ...}}), and give the result to a new estimator"
            )
        super().__setattr__(name, value)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a copy with ``new_params`` as settings. A tokenizer has no other attributes."""
        return super().clone(new_params)

    @property
    def settings(self) -> TokenSettings:
        return self._analyzer.settings

    def transform_one(self, x: Content) -> dict[Any, Any]:
        """Return a text's terms, with how often each occurs. A feature dict is not changed."""
        return self._analyzer.count_terms(x)

    def transform_many(self, X: Any) -> Any:
        """Turn a column of texts into a frame of counts, or a list into a list of dicts."""
        from streamsel.estimators.frames import transform_batch  # Narwhals is slow to import.

        return transform_batch(
            X, self.transform_one, functools.partial(count_all_terms, self._analyzer)
        )

    def find_source_words(self, term: str, text: str) -> list[str]:
        """Return the words of ``text`` that give ``term``, such as a character n-gram."""
        return self._analyzer.find_source_words(term, text)

    def to_state(self) -> dict[str, Any]:
        """Return the format number and all settings, as JSON values."""
        return {"format": FORMAT, **self._analyzer.to_state()}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None = None
    ) -> Self:
        """Invert `to_state`. ``split`` is the tokenizer's function, if it had one."""
        with read_state("tokenizer", state) as upgraded:
            del upgraded["format"]
            return cls(**vars(Analyzer.from_state(upgraded, split).settings))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self, "tokenizer", {"split": self.split})
