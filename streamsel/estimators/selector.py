"""The feature selector as a River transformer."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self

import msgspec

from streamsel.documents import Content, Document, Label, Term
from streamsel.engine import Engine
from streamsel.errors import SettingError
from streamsel.estimators.locking import hold_all_locks, hold_lock
from streamsel.estimators.selector_base import BaseSelector
from streamsel.estimators.tokenizer import Tokenizer
from streamsel.reentrancy import require_not_scoring
from streamsel.selection import explanation
from streamsel.selection.stored_settings import settings_from_json, settings_to_json
from streamsel.selection.vocabulary import Vocabulary
from streamsel.serialization import archive
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import reduce_to_state
from streamsel.settings import ScoreFunction, Settings, Span
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings

_SETTING_NAMES = tuple(field.name for field in dataclasses.fields(Settings))


class Selector(BaseSelector):
    """Selects the terms that are most informative about the label, incrementally.

    It takes raw text, lists of tokens, or feature dicts from any River extractor. Until it has
    seen two classes and can make a first vocabulary, it passes all terms through.

    Parameters
    ----------
    k
        The maximum number of terms to select: 2,000, unless another selection rule is given.
    score
        A score's name, or a function of NumPy arrays A, B, C and D. Of a list of scores, each gets
        a vocabulary and the first filters.
    aggregate
        How per-class scores become one ranking: ``max``, ``mean``, ``weighted`` or ``round_robin``.
        The default is ``mean``, but ``max`` for ``odds_ratio`` and your own function.
    half_life
        ``"auto"``, ``None``, a number of documents, or a duration (``"6h"``, a ``timedelta``).
    min_df
        Select only terms found in at least this many documents: 2 by default. ``"distinct"``, a
        service's default, requires 5 distinct documents of each term and each label.
    max_terms
        The maximum number of terms with counts. Selected terms are never evicted.
    percentile, min_score, p_value, fdr
        Other selection rules. A term must pass all that are given.
    always_keep, never_keep
        Terms to include, and to exclude, regardless of their scores.
    rescore_every
        The documents or the event time between rescorings. By default it grows with the counts.
    margin
        A new term must outrank a selected one by this fraction of ``k`` ranks to replace it.
    deduplicate
        Skip a document whose terms and label were counted within this many documents.
    tokenizer
        How raw text becomes terms.
    on
        The field that has the text, where documents are dicts. Each other field is categorical,
        and gives a term such as ``channel=email`` that competes with the words.

    Examples
    --------
    >>> selector = Selector(k=2)
    >>> for _ in range(20):
    ...     selector.learn_one("the cheap pills", "spam")
    ...     selector.learn_one("the meeting", "ham")
    >>> selector.table("cheap", "spam")
    Table(a=20.0, b=0.0, c=0.0, d=20.0)
    >>> [(item.term, item.score, item.label) for item in selector.rank()]
    [('cheap', 40.0, 'spam'), ('meeting', 40.0, 'ham')]
    >>> selector.transform_one("The meeting was cheap")
    {'meeting': 1, 'cheap': 1}
    """

    tokenizer: Tokenizer | None

    def __init__(
        self,
        k: int | None = Settings.k,
        score: str | ScoreFunction | Sequence[str | ScoreFunction] = Settings.score,
        aggregate: str | None = Settings.aggregate,
        half_life: Span | None = Settings.half_life,
        min_df: int | Literal["distinct"] | None = Settings.min_df,
        max_terms: int = Settings.max_terms,
        *,
        percentile: float | None = None,
        min_score: float | None = None,
        p_value: float | None = None,
        fdr: float | None = None,
        always_keep: Collection[Term] | None = None,
        never_keep: Collection[Term] | None = None,
        rescore_every: Span | None = None,
        margin: float = Settings.margin,
        deduplicate: int | None = None,
        tokenizer: Tokenizer | None = None,
        on: str | None = None,
    ) -> None:
        given = locals()
        # River cannot clone an empty tuple.
        values: Any = {name: None if given[name] == () else given[name] for name in _SETTING_NAMES}
        settings = Settings(**values)
        _require_tokenizer_type(tokenizer)
        if not isinstance(on, str | None):
            raise SettingError("on", "the name of the text field", on)
        super().__init__(Engine(settings, (tokenizer or Tokenizer()).settings))
        vars(self).update(vars(settings), tokenizer=tokenizer, on=on)

    @classmethod
    def from_settings(
        cls, settings: Settings, tokens: TokenSettings | None = None, on: str | None = None
    ) -> Self:
        """Create a selector from settings objects."""
        is_default = tokens is None or _are_equivalent(tokens, Tokenizer().settings)
        tokenizer = None if is_default else Tokenizer(**vars(tokens))
        return cls(**vars(settings), tokenizer=tokenizer, on=on)

    def __setattr__(self, name: str, value: Any) -> None:
        """Apply a changed setting immediately, to the existing counts."""
        if name == "tokenizer":
            self._require_same_tokenizer(value or Tokenizer())
        if name == "on" and value != self.on:
            raise ValueError(f"these counts were made with on={self.on!r}; create a new Selector")
        if name not in _SETTING_NAMES:
            super().__setattr__(name, value)
            return
        with self.lock:
            require_not_scoring()
            self._engine.apply_settings(dataclasses.replace(self._engine.settings, **{name: value}))
            super().__setattr__(name, value)

    def _require_same_tokenizer(self, tokenizer: Tokenizer) -> None:
        _require_tokenizer_type(tokenizer)
        if not _are_equivalent(tokenizer.settings, self.token_settings):
            raise ValueError(
                f"these counts were made with the tokenizer settings "
                f"{self._engine.analyzer.to_state()}; "
                f"{Analyzer(tokenizer.settings).to_state()} need a recount in a new Selector"
            )

    @property
    def _supervised(self) -> bool:
        return True

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(_SETTING_NAMES) - {"half_life"}

    def learn_one(
        self, x: Content, y: Any, w: float = 1.0, t: datetime | float | None = None
    ) -> None:
        """Count one document, of weight ``w`` and event time ``t``.

        ``y`` is a label or a list of labels. With ``None`` the document is not counted.
        """
        if self.on is not None:
            x = self._extract_content(x)
        with self.lock:
            require_not_scoring()
            self._engine.learn_one(x, y, w, t)

    def learn_many(self, X: Any, y: Any, w: Any = None, t: Any = None) -> None:
        """Count a list or column of documents, or a frame of features, as `learn_one` would."""
        from streamsel.estimators import frames  # Narwhals is slow to import.

        weights = None if w is None else frames.as_list("w", w)
        times = None if t is None else frames.as_list("t", t)
        documents, labels = frames.extract_documents(X, self.on), frames.extract_labels(y)
        if self.on is not None:
            documents = list(map(self._extract_content, documents))
        with self.lock:
            require_not_scoring()
            self._engine.learn_many(documents, labels, weights, times)

    @hold_lock
    def learn_documents(self, documents: Sequence[Document]) -> None:
        """Count documents from a file or a topic, corrections included."""
        if self.on is not None:
            documents = [
                msgspec.structs.replace(
                    document,
                    content=self._extract_content(document.content),
                    previous_content=document.previous_content
                    and self._extract_content(document.previous_content),
                )
                for document in documents
            ]
        require_not_scoring()
        self._engine.learn_documents(documents)

    @hold_lock
    def revert(self, x: Content, y: Any, w: float = 1.0, t: datetime | float | None = None) -> None:
        """Subtract a document that was learned with these arguments."""
        if not self.try_revert(x, y, w, t):
            raise ValueError(f"cannot revert: no such document was learned with the label {y!r}")

    def merge(self, other: Selector) -> None:
        """Add the counts of a selector with the same tokenizer and half-life."""
        if not isinstance(other, Selector):
            raise TypeError(f"other must be a Selector, not {type(other).__name__}")
        with hold_all_locks(self.lock, other.lock):
            require_not_scoring()
            self._engine.merge(other._engine)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The vocabulary of `transform_one`: refreshed periodically, and ``None`` at first."""
        vocabulary = self._engine.ranker.first
        if vocabulary is not None:  # It is immutable, so a reader need not wait for a writer.
            return vocabulary
        with self.lock:  # A change of settings discards the vocabulary before it rescores.
            return self._engine.ranker.first

    @property
    @hold_lock
    def vocabularies(self) -> Mapping[str, Vocabulary]:
        """The current vocabulary of each score."""
        return dict(self._engine.ranker.vocabularies)

    def rescore(self, exact: bool = False) -> None:
        """Refresh the vocabularies now; with ``exact``, without the margin."""
        require_not_scoring()
        self._engine.rescore(exact)

    @hold_lock
    def rank(
        self,
        k: int | None = None,
        score: str | ScoreFunction | None = None,
        label: Label | None = None,
        aggregate: str | None = None,
    ) -> Vocabulary:
        """Return the exact, up-to-date ranking, or with ``label`` one class's own list.

        Omitted arguments default to the selector's settings.
        """
        given = {"k": k, "score": score, "aggregate": aggregate}
        overrides = {name: value for name, value in given.items() if value is not None}
        return self._engine.ranker.rank(self._read_counter(), label, **overrides)

    @hold_lock
    def table(self, term: Term, label: Label) -> explanation.Table:
        """Return the up-to-date (A, B, C, D) of a term and a class."""
        return explanation.get_table(self._read_counter(), term, label)

    @hold_lock
    def explain(self, term: Term) -> explanation.Explanation:
        """Return a term's tables, scores, p-value and rank, and why it is selected or not."""
        explainer = self._engine.ranker.create_explainer(self._read_counter())
        return explainer.explain([term])[0]

    @property
    @hold_lock
    def documents(self) -> int:
        """The number of counted documents, without decay."""
        return self._read_counter().counts.documents

    @property
    @hold_lock
    def memory(self) -> float:
        """The total weight of the counted documents, after decay and forgetting."""
        counter = self._read_counter()
        return float(counter.counts.totals[0] / counter.clock.unit)

    @property
    @hold_lock
    def n_terms(self) -> int:
        """The number of terms with counts."""
        return len(self._read_counter().counts.terms)

    @property
    @hold_lock
    def evictions(self) -> int:
        """The number of terms evicted to stay within ``max_terms``."""
        return self._read_counter().counts.evictions

    @property
    @hold_lock
    def classes(self) -> list[Label]:
        """The labels seen so far, in order of arrival."""
        return self._read_counter().counts.classes.labels

    @property
    def series(self) -> str:
        """The random identifier within which vocabulary versions are comparable."""
        return self._engine.ranker.series

    @property
    @hold_lock
    def version(self) -> int:
        """The number of the current vocabularies."""
        return self._engine.ranker.version

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole selector to a file, atomically."""
        with self.lock:
            self._read_counter()
            state = self.to_state()
        archive.write_atomically(path, archive.pack_archive("selector", {"selector": state}))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Read a saved selector, or the state directory of a service, which may be running.

        ``overrides`` change settings that need no recount. A file contains no code, so pass a
        custom score function as ``score``, and a tokenizer with ``split`` as ``tokenizer``.
        """
        return cls.from_state(archive.read_archive("selector", path)["selector"], **overrides)

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the whole selector as JSON values and arrays."""
        return {
            "format": FORMAT,
            "settings": settings_to_json(self._engine.settings),
            "tokenizer": self._engine.analyzer.to_state(),
            "on": self.on,
            "engine": self._engine.to_state(),
        }

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any],
        *,
        tokenizer: Tokenizer | None = None,
        split: Callable[[str], Iterable[str]] | None = None,
        **overrides: Any,
    ) -> Self:
        """Restore the result of `to_state`, with ``overrides`` as in `load`.

        ``split`` supplies only the stored tokenizer's function, instead of a whole ``tokenizer``.
        """
        with read_state("selector", state) as state:
            analyzer = Analyzer.from_state(
                state["tokenizer"], tokenizer.split if tokenizer else split
            )
            stored_settings = settings_from_json(state["settings"], overrides.get("score"))
            selector = cls.from_settings(stored_settings, analyzer.settings, state["on"])
            selector._engine.load_state(state["engine"])
        if tokenizer:
            selector._require_same_tokenizer(tokenizer)
        settings = dataclasses.replace(stored_settings, **overrides)
        selector._engine.apply_settings(settings)
        vars(selector).update(vars(settings))
        return selector

    @hold_lock
    def __reduce__(self) -> tuple[Any, ...]:
        # These can be functions, sets or timedeltas, which the state has only as names and text.
        names = ("score", "half_life", "rescore_every", "always_keep", "never_keep")
        arguments = {name: getattr(self.settings, name) for name in names}
        return reduce_to_state(
            self,
            "selector",
            {**arguments, "split": self.token_settings.split},
            {"tokenizer": self.tokenizer} if self.tokenizer else None,
        )


def _are_equivalent(first: TokenSettings, second: TokenSettings) -> bool:
    return Analyzer(first).to_state() == Analyzer(second).to_state()


def _require_tokenizer_type(tokenizer: object) -> None:
    if not isinstance(tokenizer, Tokenizer | None):
        raise SettingError("tokenizer", "a Tokenizer, such as Tokenizer(split=...)", tokenizer)
