"""The dashboard as a self-contained HTML document."""

import base64
import bisect
import hashlib
import itertools
import string
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

import msgspec

from streamsel.text.normalization import get_character_map
from streamsel.web.query_pattern import get_token_pattern
from streamsel.web.redaction import iter_report_terms
from streamsel.web.view import MAX_QUERY_TERMS, CountsView

if TYPE_CHECKING:
    from streamsel.estimators.monitor import DriftMonitor

_STYLES = ("uplot/uPlot.min.css", "page.css", "components.css", "cards.css", "print.css")
_SCRIPTS = (
    "uplot/uPlot.iife.min.js",
    *(
        "dom.js",
        "location.js",
        "query.js",
        "source.js",
        "status.js",
        "axis.js",
        "charts.js",
        "forgetting.js",
    ),
    *("alarms.js", "drift.js", "terms.js", "metrics.js", "explain.js", "main.js"),
)
#: A report explains terms until either limit is reached.
_MAX_EXPLAINED_TERMS, _MAX_EXPLAINED_BYTES = 10_000, 4_000_000


def render_report(monitor: DriftMonitor, status: str = "") -> str:
    """Return the dashboard with the data of ``monitor`` embedded, to be saved as UTF-8.

    ``status`` is the prefix of the status line, such as the input file's name.

    >>> import streamsel
    >>> render_report(streamsel.DriftMonitor(), "tickets.csv").splitlines()[0]
    '<!doctype html>'
    """
    view = CountsView(monitor.selector.copy_counts(), is_live=False)
    drift = view.redact_report(monitor.report())
    # In order of priority, because the size limit drops the last terms.
    displayed = [
        *iter_report_terms({**drift, "history": []}),
        *_iter_summary_terms(view.summary),
        *iter_report_terms(drift),
    ]
    terms = list(dict.fromkeys([*displayed, *view.get_top_terms(_MAX_EXPLAINED_TERMS)]))[
        :_MAX_EXPLAINED_TERMS
    ]
    pairs = list(map(msgspec.json.encode, zip(terms, view.explain_terms(terms), strict=True)))
    pair_count = bisect.bisect(list(itertools.accumulate(map(len, pairs))), _MAX_EXPLAINED_BYTES)
    explained = list(map(msgspec.Raw, pairs[:pair_count]))
    return render_page(
        {
            "status": {"summary": status},
            "counts": view.summary,
            "drift": drift,
            "explained": explained,
            "query_rules": {
                "character_map": get_character_map(),
                "token_pattern": get_token_pattern(),
                "ngrams": monitor.selector.token_settings.ngrams,
                "max_terms": MAX_QUERY_TERMS,
            },
        }
    )


def render_page(data: Mapping[str, Any] | None = None) -> str:
    """Return the page. Without ``data``, it polls the server that served it."""
    style, script = _read_assets(*_STYLES), _read_assets(*_SCRIPTS)
    script_hash, style_hash = _compute_csp_hash(script), _compute_csp_hash(style)
    policy = (
        f"default-src 'none'; script-src {script_hash}; style-src {style_hash}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return string.Template(_read_assets("page.html")).substitute(
        policy=policy if data else f"{policy}; connect-src 'self'",
        style=style,
        script=script,
        licence=_read_assets("uplot/LICENSE"),
        # Escaping "<" prevents a term from closing the <script> element.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )


def _iter_summary_terms(counts: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the terms of the rankings and of the class lists."""
    for rows in counts["rankings"].values():
        yield from (row["term"] for row in rows)
    for each in counts["classes"]:
        yield from each["terms"]


def _read_assets(*names: str) -> str:
    directory = resources.files(__package__) / "static"
    return "\n".join(directory.joinpath(name).read_text("utf-8") for name in names)


def _compute_csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
