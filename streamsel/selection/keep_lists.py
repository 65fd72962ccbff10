"""Resolves the strings of ``always_keep`` and ``never_keep`` to terms."""

import dataclasses
from collections.abc import Collection

from streamsel.counting.count_table import CountTable
from streamsel.documents import Term
from streamsel.selection.rules import normalize_term
from streamsel.settings import Settings
from streamsel.text.analyzer import Analyzer
from streamsel.text.tokens import Tokens


class KeepLists:
    """Tokenizes a listed string that is not one term, unless a feature dict has it as a key."""

    def __init__(self, settings: Settings, analyzer: Analyzer) -> None:
        listed = [*(settings.always_keep or ()), *(settings.never_keep or ())]
        parsed = analyzer.parse_queries([term for term in listed if isinstance(term, str)])
        self._expansions: dict[Term, list[str]] = {
            term: terms
            for term, terms in parsed.items()
            if terms not in ([], [normalize_term(term)])
        }
        self._tokens = Tokens.from_terms(list(self._expansions))

    def expand_terms(self, listed: Collection[Term] | None) -> list[Term]:
        """Return ``listed``, and every term that it can resolve to."""
        parsed = [term for entry in listed or () for term in self._expansions.get(entry, ())]
        return [*(listed or ()), *parsed]

    def resolve_settings(self, settings: Settings, counts: CountTable) -> Settings:
        """Return ``settings`` with the terms that its lists stand for in ``counts``."""
        if not self._expansions:
            return settings
        counts.allocate_new_rows()
        term_ids = counts.terms.find_ids(self._tokens).tolist()
        expansions = {
            entry: terms
            for (entry, terms), term_id in zip(self._expansions.items(), term_ids, strict=True)
            if term_id < 0 or not counts.rows[term_id]["documents"]
        }
        always_keep, never_keep = (
            {term for entry in listed or () for term in expansions.get(entry, [entry])}
            for listed in (settings.always_keep, settings.never_keep)
        )
        never_keep.update(settings.never_keep or ())
        return dataclasses.replace(
            settings, always_keep=always_keep - never_keep or None, never_keep=never_keep or None
        )
