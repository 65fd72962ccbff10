"""Builds vocabularies from term counts, and keeps the current ones."""

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.counting.counter import TermCounter
from streamsel.documents import Label
from streamsel.selection.explanation import Explainer
from streamsel.selection.keep_lists import KeepLists
from streamsel.selection.rules import Candidates, Selection
from streamsel.selection.scores import Score, resolve_scores
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import Settings
from streamsel.text.analyzer import Analyzer


class Ranker:
    """Holds one vocabulary for each score, all of one version."""

    def __init__(self, settings: Settings, analyzer: Analyzer) -> None:
        self.analyzer = analyzer
        self.series = secrets.token_hex(6)
        self.version = 0
        #: The switches of horizon so far, which every new vocabulary records.
        self.change_count = 0
        self.set_vocabularies([])
        self.apply_settings(settings)

    def apply_settings(self, settings: Settings) -> None:
        self.scores = resolve_scores(settings)
        self.settings = settings
        self.keep_lists = KeepLists(settings, self.analyzer)

    def set_vocabularies(self, vocabularies: Sequence[Vocabulary]) -> None:
        self.vocabularies = {vocabulary.score: vocabulary for vocabulary in vocabularies}
        #: The vocabulary of the first score, which `transform_one` uses.
        self.first = vocabularies[0] if vocabularies else None

    @property
    def always_selects_terms(self) -> bool:
        """Whether a vocabulary exists, and no later rescoring can return an empty one."""
        has_fixed_decay = self.settings.half_life not in (None, "auto")
        return not (self.first is None or has_fixed_decay or self.settings.has_test)

    def rank(
        self, counter: TermCounter, label: Label | None = None, **overrides: Any
    ) -> Vocabulary:
        """Return the exact ranking by the first score."""
        settings = dataclasses.replace(self._resolve_settings(counter), **overrides)
        score = resolve_scores(settings)[0]
        selection = Selection(counter.counts, counter.clock.unit, settings, label)
        return self._build_vocabulary(
            selection, score, selection.rank_candidates(score), label=label
        )

    def create_explainer(self, counter: TermCounter) -> Explainer:
        return Explainer(counter, self._resolve_settings(counter), self.first, self.analyzer)

    def _resolve_settings(self, counter: TermCounter) -> Settings:
        return self.keep_lists.resolve_settings(self.settings, counter.counts)

    def rescore(self, counter: TermCounter, exact: bool, replace: bool) -> Ints:
        """Return the ids of the terms within the margin. ``replace`` also builds vocabularies."""
        selection = Selection(counter.counts, counter.clock.unit, self._resolve_settings(counter))
        margin = 0 if exact else int(self.settings.margin * selection.size)
        rankings = [selection.rank_candidates(score, margin) for score in self.scores]
        if replace and all(len(candidates.rows) for candidates in rankings):
            self.version += 1
            header = {"version": self.version, "series": self.series}
            old, new = self.vocabularies, []
            for score, candidates in zip(self.scores, rankings, strict=True):
                previous_terms = old[score.name].tokens if score.name in old else None
                selected = selection.apply_margin(candidates, previous_terms, margin)
                new.append(self._build_vocabulary(selection, score, selected, **header))
            self.set_vocabularies(new)
        return np.concatenate([selection.ids[candidates.rows] for candidates in rankings])

    def _build_vocabulary(
        self, selection: Selection, score: Score, selected: Candidates, **header: Any
    ) -> Vocabulary:
        return Vocabulary(
            score.name,
            selection.counts.documents,
            self.analyzer.to_state(),
            selection.terms.copy_tokens(selected.rows),
            selected.scores,
            selection.tables.select_rows(selected.rows),
            split=self.analyzer.settings.split,
            change_count=self.change_count,
            analyzer=self.analyzer,
            **header,
        )

    def to_state(self) -> dict[str, Any]:
        published = [np.frombuffer(v.to_json(), np.uint8) for v in self.vocabularies.values()]
        return {"series": self.series, "version": self.version, "vocabularies": published}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.series, self.version = str(state["series"]), int(state["version"])
        split = self.analyzer.settings.split
        self.set_vocabularies(
            [Vocabulary.from_json(data.tobytes(), split) for data in state["vocabularies"]]
        )
