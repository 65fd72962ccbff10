"""The live dashboard: the page at /, and the routes that it reads."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Route

from streamsel.documents import Label, Term
from streamsel.text.analyzer import Analyzer
from streamsel.text.tokens import encode_term, term_from_json
from streamsel.web.page import render_page
from streamsel.web.status import ServiceStatus
from streamsel.web.view import CountsView

if TYPE_CHECKING:
    from streamsel.estimators.monitor import DriftMonitor
    from streamsel.estimators.selector import Selector

# The refresh interval is about 30 times the cost of a refresh, for any number of clients. It is
# estimated from the cell count, because the first refresh's measured time includes compilation.
_MIN_REFRESH_SECONDS, _REFRESH_SECONDS_PER_CELL = 0.9, 6e-6
# The copy of the counts is released after this long without a request.
_IDLE_TIMEOUT_SECONDS = 30.0
_MAX_QUERY_LENGTH = 500
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def create_dashboard_routes(
    selector: Selector,
    monitor: DriftMonitor | None,
    lock: contextlib.AbstractContextManager[object],
    status: Callable[[], ServiceStatus | str] = ServiceStatus,
) -> list[BaseRoute]:
    """Return the routes of a dashboard on a selector that is changed only under ``lock``.

    ``status`` is called without the lock. A string is the summary of a healthy `ServiceStatus`.
    """
    cache, html = _DashboardCache(selector, monitor, lock), render_page()

    def get_page(_: Request) -> Response:
        return HTMLResponse(html, headers=_HEADERS)

    def get_data(request: Request) -> Response:
        digest, content, labels = cache.get_content()
        current = status()
        current = ServiceStatus(current) if isinstance(current, str) else current
        is_unchanged = request.query_params.get("digest") == digest
        return _create_json_response(
            {
                "status": current.to_dict(labels),
                "digest": digest,
                **({} if is_unchanged else content),
            }
        )

    def explain_term(request: Request) -> Response:
        try:
            term = term_from_json(msgspec.json.decode(request.query_params.get("term", "")))
            encode_term(term)  # Raises TypeError for an invalid term.
        except msgspec.DecodeError, TypeError, RecursionError:
            error = {"error": 'term must be JSON text, a number or a list, as in term="oil"'}
            return JSONResponse(error, HTTPStatus.BAD_REQUEST)
        return _create_json_response([(term, cache.explain_term(term))])

    def search_terms(request: Request) -> Response:
        query = request.query_params.get("query", "").strip()
        if not 0 < len(query) <= _MAX_QUERY_LENGTH:
            error = {"error": f"query must have 1 to {_MAX_QUERY_LENGTH} characters"}
            return JSONResponse(error, HTTPStatus.BAD_REQUEST)
        return _create_json_response(cache.search_terms(query))

    return [
        Route("/", get_page),
        Route("/dashboard/data", get_data),
        Route("/dashboard/explain", explain_term),
        Route("/dashboard/search", search_terms),
    ]


def _create_json_response(body: object) -> Response:
    return Response(msgspec.json.encode(body), headers=_HEADERS, media_type="application/json")


class _DashboardCache:
    """Serves all clients from one copy of the counts, taken at most once per vocabulary version."""

    def __init__(
        self,
        selector: Selector,
        monitor: DriftMonitor | None,
        lock: contextlib.AbstractContextManager[object],
    ) -> None:
        self._selector, self._monitor, self._selector_lock = selector, monitor, lock
        self._lock = threading.Lock()
        self._analyzer = Analyzer(selector.token_settings)
        self._view: CountsView | None = None
        self._version: tuple[int, int] | None = None
        self._content: dict[str, msgspec.Raw] = {}
        self._next_refresh_time = 0.0
        self._idle_timer: threading.Timer | None = None

    def get_content(self) -> tuple[str, dict[str, msgspec.Raw], frozenset[Label]]:
        """Return the digest of the content, the content, and the classes that it may name."""
        with self._acquire_view() as view:
            return self._digest, self._content, view.labels

    def explain_term(self, term: Term) -> dict[str, Any]:
        with self._acquire_view() as view:
            return view.explain_terms([term])[0]

    def search_terms(self, query: str) -> list[tuple[Term, dict[str, Any]]]:
        with self._acquire_view() as view:
            return view.search_terms(query, self._analyzer)

    @contextlib.contextmanager
    def _acquire_view(self) -> Iterator[CountsView]:
        with self._lock:
            if self._view is None or time.monotonic() >= self._next_refresh_time:
                self._refresh_content()
            self._restart_idle_timer()
            assert self._view is not None
            yield self._view

    def _refresh_content(self) -> None:
        selector = self._selector
        with self._selector_lock:
            drift = self._monitor.report() if self._monitor else None
            # Before the first vocabulary, the counts change but the version does not.
            version = selector.version, 0 if selector.vocabulary else selector.documents
            if self._view is None or version != self._version:
                self._view, self._version = CountsView(selector.copy_counts()), version
        redacted = drift and self._view.redact_report(drift)
        parts = msgspec.json.encode(self._view.summary), msgspec.json.encode(redacted)
        self._content = {"counts": msgspec.Raw(parts[0]), "drift": msgspec.Raw(parts[1])}
        self._digest = f"{hash(parts):x}"
        self._next_refresh_time = (
            time.monotonic() + _MIN_REFRESH_SECONDS + _REFRESH_SECONDS_PER_CELL * self._view.n_cells
        )

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self._release_view)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _release_view(self) -> None:
        with self._lock:
            self._view = None
