"""The selected terms at one moment: an immutable, versioned value."""

import contextlib
import dataclasses
import functools
import hashlib
import html
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.documents import Content, Label, Term
from streamsel.errors import CorruptStateError, UnsupportedFormatError
from streamsel.selection.diff import Diff, compare_vocabularies
from streamsel.selection.ordering import round_scores
from streamsel.selection.published import PublishedTerm, PublishedVocabulary
from streamsel.selection.tables import Tables, flag_stray_classes
from streamsel.serialization.migrations import FORMAT, upgrade_state
from streamsel.serialization.pickling import reduce_to_state
from streamsel.text.analyzer import Analyzer
from streamsel.text.sparse_rows import SparseRows, count_known_terms
from streamsel.text.term_table import TermTable
from streamsel.text.tokens import Tokens, term_from_json

_NOTEBOOK_ROWS = 25


class RankedTerm(NamedTuple):
    """A term, its score, its most correlated class, and its non-zero A by class index."""

    term: Term
    score: float
    label: Label | None
    df: float
    counts: tuple[tuple[int, float], ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Vocabulary(Sequence[RankedTerm]):
    """Selected terms, best first, with the counts behind them.

    Iterating gives `RankedTerm` items, and ``in`` takes a term. Versions compare only within one
    ``series``. An exact ranking has version 0, and a series made from its content.
    """

    score: str
    documents: int
    #: The settings of the tokenizer that made the terms.
    tokenizer: Mapping[str, Any]
    tokens: Tokens
    scores: Floats
    tables: Tables
    version: int = 0
    series: str = ""
    #: The class, if this is a ranking for one class.
    label: Label | None = None
    split: Callable[[str], Iterable[str]] | None = None
    #: How often ``half_life="auto"`` has switched the counts to another horizon.
    change_count: int = 0
    #: The analyzer of ``tokenizer`` and ``split``, if one exists. Stop words are slow to compile.
    analyzer: Analyzer | None = None

    def __post_init__(self) -> None:
        for array in (self.scores, self.tables.df, self.tables.a, self.tables.class_totals):
            array.flags.writeable = False
        if not self.series:
            content = b"%d" % self.documents + self.tokens.data.tobytes() + self.scores.tobytes()
            object.__setattr__(self, "series", hashlib.sha256(content).hexdigest()[:12])

    @property
    def total(self) -> float:
        """N: the decayed weight of all documents."""
        return self.tables.total

    @property
    def classes(self) -> list[tuple[Label, float]]:
        """Each class with its decayed weight, sorted by label."""
        return list(zip(self.tables.classes, self.tables.class_totals.tolist(), strict=True))

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(self.tokens.decode_terms())

    @functools.cached_property
    def ranks(self) -> Mapping[Term, int]:
        """Each term's rank, from 0."""
        return dict(zip(self.terms, itertools.count()))

    @functools.cached_property
    def labels(self) -> tuple[Label | None, ...]:
        """The class that each term is most correlated with."""
        if self.label is not None:
            return (self.label,) * len(self)
        t = self.tables
        correlations = round_scores(t.compute_correlations(compiled=False))  # Too few for a kernel.
        # Any term of a stray class's document is highly correlated with that class.
        is_incidental = flag_stray_classes(t.class_totals)[t.columns] & (2 * t.a < t.df[t.rows])
        correlations[is_incidental] = -np.inf
        strongest = correlations == t.max_by_row(correlations, np.full(len(self), -np.inf))[t.rows]
        columns = np.full(len(self), len(t.classes))
        np.minimum.at(columns, t.rows[strongest], t.columns[strongest])
        return tuple(map([*t.classes, None].__getitem__, columns.tolist()))

    def _iter_fields(self) -> Iterator[tuple[Any, ...]]:
        t = self.tables
        order = np.lexsort((t.columns, t.rows))
        cells = tuple(zip(t.columns[order].tolist(), t.a[order].tolist(), strict=True))
        counts = [cells[start:stop] for start, stop in itertools.pairwise(t.indptr.tolist())]
        return zip(
            self.terms, self.scores.tolist(), self.labels, t.df.tolist(), counts, strict=True
        )

    @functools.cached_property
    def _items(self) -> list[RankedTerm]:
        return list(map(RankedTerm._make, self._iter_fields()))

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, index: int) -> RankedTerm: ...
    @overload
    def __getitem__(self, index: slice) -> list[RankedTerm]: ...
    def __getitem__(self, index: int | slice) -> RankedTerm | list[RankedTerm]:
        return self._items[index]

    def __iter__(self) -> Iterator[RankedTerm]:
        return iter(self._items)

    def __contains__(self, term: object) -> bool:
        return term in self._items if isinstance(term, RankedTerm) else term in self.ranks

    def __eq__(self, other: object) -> bool:
        """Vocabularies are equal if their items are, whatever their versions."""
        return self._items == list(other) if isinstance(other, Sequence) else NotImplemented

    def __repr__(self) -> str:
        preview = ", ".join(map(repr, self.terms[:5])) + ", ..." * (len(self) > 5)
        return f"<Vocabulary of {len(self)} terms by {self.score}: {preview}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_to_state(self, "vocabulary", {"split": self.split})

    def diff(self, old: Vocabulary) -> Diff:
        """Return the changes since the vocabulary ``old``."""
        return compare_vocabularies(self, old)

    def filter(self, x: Content) -> dict[Term, Any]:
        """Return the selected terms of a text, a list of tokens or a feature dict."""
        if isinstance(x, str):
            analyzer, table, terms = self._matcher
            ids, counts = analyzer.match_terms(x, table).tolist()
            return dict(zip(map(terms.__getitem__, ids), counts))  # noqa: B905 - 4% of the call
        ranks = self.ranks
        features = x if isinstance(x, dict) else self._matcher[0].count_terms(x)
        return {term: value for term, value in features.items() if term in ranks}

    def count_texts(self, texts: Sequence[str]) -> SparseRows:
        """Return `filter` of each of one or more texts."""
        return count_known_terms(*self._matcher, texts)

    def prepare(self) -> None:
        """Build the lookup tables and load the kernels that `filter` needs."""
        self.filter("")
        self.filter({})

    @functools.cached_property
    def _matcher(self) -> tuple[Analyzer, TermTable, list[Term]]:
        analyzer = self.analyzer or Analyzer.from_state(self.tokenizer, self.split)
        return analyzer, TermTable(self.tokens), list(self.terms)

    def to_frame(self, backend: str = "pandas") -> Any:
        """Return a pandas, polars or pyarrow table of term, score, label and df."""
        import narwhals.stable.v2 as nw

        def to_column(values: Sequence[Any]) -> list[Any]:
            types = {type(value) for value in values if value is not None}
            is_homogeneous = backend == "pandas" or (len(types) < 2 and tuple not in types)
            return [value if is_homogeneous or value is None else str(value) for value in values]

        columns = {
            "term": to_column(self.terms),
            "score": self.scores.copy(),
            "label": to_column(self.labels),
            "df": self.tables.df.copy(),
        }
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    def _repr_html_(self) -> str:
        def render_row(tag: str, *cells: object) -> str:
            return (
                "<tr>" + "".join(f"<{tag}>{html.escape(str(c))}</{tag}>" for c in cells) + "</tr>"
            )

        rows = [render_row("th", "rank", "term", self.score, "class", "df")]
        for rank, item in enumerate(self[:_NOTEBOOK_ROWS], 1):
            cells = (rank, item.term, f"{item.score:.6g}", item.label, f"{item.df:g}")
            rows.append(render_row("td", *cells))
        caption = f"{len(rows) - 1} of {len(self):,} terms, from {self.documents:,} documents"
        return f'<table class="tex2jax_ignore"><caption>{caption}</caption>{"".join(rows)}</table>'

    def to_json(self) -> bytes:
        """Return the published form."""
        entries = list(itertools.starmap(PublishedTerm, self._iter_fields()))
        header = (self.series, self.version, self.score, self.documents, dict(self.tokenizer))
        body = (self.total, self.classes, entries, self.label, self.change_count)
        return msgspec.json.encode(PublishedVocabulary(FORMAT, *header, *body))

    def to_dict(self) -> dict[str, Any]:
        """Return the published form as Python values."""
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    @classmethod
    def from_dict(
        cls, published: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None = None
    ) -> Vocabulary:
        """Load the result of `to_dict`. ``split`` is the tokenizer's function, if it had one."""
        with _report_invalid_vocabulary():
            upgraded = upgrade_state("vocabulary", published["format"], published)
            parsed = msgspec.convert(upgraded, PublishedVocabulary)
            terms = [term_from_json(entry.term) for entry in parsed.terms]
            if len(set(terms)) < len(terms):
                raise ValueError("a term is listed twice")
            Analyzer.from_state({**parsed.tokenizer, "split": None})  # Validates the settings.
            tokens, tables = Tokens.from_terms(terms), parsed.to_tables()
        scores = np.array([entry.score for entry in parsed.terms])
        return cls(
            parsed.score, parsed.documents, parsed.tokenizer, tokens, scores, tables,
            parsed.version, parsed.series, parsed.label, split, parsed.change_count,
        )  # fmt: skip

    to_state, from_state = to_dict, from_dict

    @classmethod
    def from_json(
        cls, data: bytes | str, split: Callable[[str], Iterable[str]] | None = None
    ) -> Vocabulary:
        """Load the result of `to_json`. Raises ``ValueError`` if ``data`` is no vocabulary."""
        with _report_invalid_vocabulary():
            published = msgspec.json.decode(data, type=dict[str, Any])
        return cls.from_dict(published, split)


@contextlib.contextmanager
def _report_invalid_vocabulary() -> Iterator[None]:
    try:
        yield
    except UnsupportedFormatError:
        raise
    except KeyError as error:
        raise CorruptStateError(f"not a vocabulary: the key {error} is missing") from None
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise CorruptStateError(f"not a vocabulary that this release can read: {error}") from None
