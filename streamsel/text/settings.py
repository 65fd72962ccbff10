"""The settings of the tokenizer."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence

from streamsel.errors import SettingError
from streamsel.settings import declare_setting, require_between, require_collection, require_count

_MAX_NGRAM_SIZE = 8


@dataclasses.dataclass(frozen=True)
class TokenSettings:
    """The options that control how text is converted to terms."""

    ngrams: int = declare_setting(1, "Also count sequences of up to this many words.")
    stop_words: Collection[str] | None = declare_setting(None, "Words to drop before counting.")
    mask: Sequence[str] | None = declare_setting(
        None, "Regular expressions whose matches become the term <masked>."
    )
    split: Callable[[str], Iterable[str]] | None = declare_setting(
        None, "A custom function from text to tokens, such as jieba:lcut."
    )
    char_ngrams: Sequence[int] | None = declare_setting(
        None, "Also count the character n-grams of each word, from MIN to MAX characters: 3,5."
    )
    punctuation: bool = declare_setting(False, "Also count punctuation marks and symbols.")

    def __post_init__(self) -> None:
        require_count("ngrams", self.ngrams)
        require_between("ngrams", self.ngrams, 0, _MAX_NGRAM_SIZE)
        for name in ("stop_words", "mask", "char_ngrams"):
            require_collection(name, items := getattr(self, name))
            # A copy, so that the caller's list cannot change the settings afterwards.
            object.__setattr__(self, name, None if items is None else tuple(items) or None)
        if non_strings := [word for word in self.stop_words or () if not isinstance(word, str)]:
            raise SettingError("stop_words", "strings", non_strings[0])
        if self.split is not None and not callable(self.split):
            raise SettingError("split", "a function from text to tokens", self.split)
        if self.char_ngrams is not None:
            _require_size_range("char_ngrams", self.char_ngrams)
        if not isinstance(self.punctuation, bool):
            raise SettingError("punctuation", "True or False", self.punctuation)


def _require_size_range(name: str, sizes: Sequence[int]) -> None:
    for size in sizes:
        require_count(name, size)
    if len(sizes) != 2 or not sizes[0] <= sizes[1] <= _MAX_NGRAM_SIZE:
        raise SettingError(name, f"a pair (min, max) with min <= max <= {_MAX_NGRAM_SIZE}", sizes)
