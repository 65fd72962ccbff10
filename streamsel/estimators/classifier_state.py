"""Saving, loading and exporting the classifiers."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.signatures import SATURATED
from streamsel.errors import CorruptStateError
from streamsel.estimators.classifier_training import TrainableClassifier
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.follower import Follower
from streamsel.estimators.locking import hold_lock
from streamsel.estimators.selector import Selector
from streamsel.estimators.tokenizer import Tokenizer
from streamsel.models.model import Model
from streamsel.models.vocabulary_sync import VocabularySync
from streamsel.serialization import archive
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import reduce_to_state
from streamsel.text.analyzer import Analyzer

type Split = Callable[[str], Iterable[str]]


class StoredClassifier(TrainableClassifier):
    """The stored forms of a classifier: its state, an archive with its selector, and an export."""

    _KIND: ClassVar[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self, self._KIND, {"selector": self.selector})

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the classifier, without its selector, as JSON values and arrays."""
        fallback = self._fallback_selector
        return {
            "format": FORMAT,
            "settings": self._get_stored_settings(),
            "exported": self._is_exported,
            "fallback_selector": fallback and fallback.to_state(),
            "model": self._model.to_state(),
            "vocabulary_sync": self._sync and self._sync.to_state(),
            "format1_model": None,
        }

    def _get_stored_settings(self) -> dict[str, Any]:
        return {"features": self.features, "on": self.on}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], selector: VocabularyFilter, split: Split | None = None
    ) -> Self:
        """Undo `to_state`. ``split`` is the tokenizer's function, if ``selector`` lacks it."""
        owner = selector.token_settings if isinstance(selector, Selector) else selector
        with read_state(cls._KIND, state) as state:
            try:
                classifier = cls(selector, **state["settings"])
                classifier._load_state(state, split or getattr(owner, "split", None))
            except (OverflowError, ValueError) as error:
                raise CorruptStateError(f"cannot load the {cls._KIND}: {error}") from error
        return classifier

    def _load_state(self, state: Mapping[str, Any], split: Split | None) -> None:
        fallback, self._is_exported = state["fallback_selector"], bool(state["exported"])
        self._fallback_selector = None if fallback is None else Selector.from_state(fallback)
        if state["model"] is not None:
            self._model = self._MODEL_CLASS.from_state(state["model"], split)
        if self._is_exported:
            self._sync = None
        elif self._sync and state["vocabulary_sync"] is not None:
            self._sync = VocabularySync.from_state(state["vocabulary_sync"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the classifier and its selector to a file, atomically and without pickle."""
        if not isinstance(self.selector, Selector | Follower):
            raise TypeError(f"cannot save a selector of type {type(self.selector).__name__}")
        with self.lock:
            selector_kind = "selector" if isinstance(self.selector, Selector) else "follower"
            state = {self._KIND: self.to_state(), selector_kind: self.selector.to_state()}
        archive.write_atomically(path, archive.pack_archive("model", state))

    def export(self) -> bytes:
        """Return a compact form that only predicts, and that `from_bytes` and `load` open.

        It has no replay buffer, and only the terms and classes of at least five distinct
        documents. An explicit ``min_df`` of the selector replaces that threshold.
        """
        with self.lock:
            state = self._to_export_state()
        return archive.pack_archive("model", {self._KIND: state})

    def _to_export_state(self) -> dict[str, Any]:
        model = self._get_model().copy()
        if not self._is_exported:
            selector = self._get_trained_selector()
            is_excluded = model.features.flag_derived_terms(self._get_excluded_terms())
            terms = np.flatnonzero(_flag_publishable_terms(model, selector) & ~is_excluded)
            features = model.features.select_terms(terms)
            if features.is_growing:  # Its stop words include those of never_keep.
                stop_words = self._selector_analyzer.settings.stop_words
                settings = dataclasses.replace(features.analyzer.settings, stop_words=stop_words)
                features.analyzer = Analyzer(settings)
            model.replace_features(features, terms)
            model.retain_labels(self._get_publishable_classes(selector))
        return {
            "format": FORMAT,
            "settings": self._get_stored_settings(),
            "exported": True,
            "fallback_selector": None,
            "model": model.to_state(is_export=True),
            "vocabulary_sync": None,
            "format1_model": None,
        }

    def _get_publishable_classes(self, selector: Selector | None) -> Iterable[Any]:
        if selector:
            return selector.get_publishable_classes()
        return () if self._vocabulary is None else self._vocabulary.tables.classes

    @classmethod
    def load(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Read a file from `save` or `export`.

        A file contains no code and no secret, so ``overrides`` supply them, as for
        `Selector.load` or `Follower.from_state`: ``split``, ``tokenizer``, ``score`` or ``kafka``.
        """
        try:
            return cls.from_bytes(Path(path).read_bytes(), **overrides)
        except CorruptStateError as error:
            raise CorruptStateError(f"{path}: {error}") from None

    @classmethod
    def from_bytes(cls, data: bytes, **overrides: Any) -> Self:
        """Open the result of `export`, or the contents of a file from `save`."""
        return cls.from_archive(archive.unpack_archive("model", data), **overrides)

    @classmethod
    def from_archive(cls, state: Mapping[str, Any], **overrides: Any) -> Self:
        if cls._KIND not in state:
            raise CorruptStateError(f"expected a {cls._KIND}, got {' and '.join(state)}")
        tokenizer: Tokenizer | None = overrides.get("tokenizer")
        selector: VocabularyFilter = Selector()
        if "selector" in state:
            selector = Selector.from_state(state["selector"], **overrides)
        elif "follower" in state:
            selector = Follower.from_state(state["follower"], **overrides)
        split = tokenizer.split if tokenizer else overrides.get("split")
        return cls.from_state(state[cls._KIND], selector, split)


def _flag_publishable_terms(model: Model, selector: Selector | None) -> Array:
    features = model.features
    if selector is None:  # A follower's terms are published already.
        return np.ones(len(features), bool)
    if not features.is_growing:
        return selector.flag_publishable_terms(features.terms.terms)
    if isinstance(min_df := selector.settings.min_df, int):
        counts: Floats = model.linear.rows["count"][: len(features)]
        return counts >= min_df
    return np.equal(features.signatures[: len(features)], SATURATED)
