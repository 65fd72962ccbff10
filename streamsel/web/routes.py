"""/healthz, /readyz, /metrics and /vocabulary."""

import email.utils
import hashlib
from collections.abc import Iterable
from http import HTTPStatus
from typing import Protocol

import prometheus_client
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from streamsel.serialization.vocabulary_directory import VocabularyDirectory


class HealthProvider(Protocol):
    @property
    def problems(self) -> dict[str, str]: ...
    @property
    def unready_reason(self) -> str | None: ...
    def collect(self) -> Iterable[Metric]: ...


class StatusProvider(HealthProvider, Protocol):
    @property
    def directory(self) -> VocabularyDirectory: ...
    @property
    def scores(self) -> list[str]: ...


def create_service_routes(status: StatusProvider) -> list[BaseRoute]:
    def get_vocabulary(request: Request) -> Response:
        return _serve_vocabulary(status, request)

    return [*create_health_routes(status), Route("/vocabulary", get_vocabulary)]


def create_health_routes(status: HealthProvider) -> list[BaseRoute]:
    registry = prometheus_client.CollectorRegistry()
    registry.register(status)
    prometheus_client.ProcessCollector(registry=registry)

    # Asynchronous, so that it does not queue behind slow requests in the thread pool.
    async def get_health(_: Request) -> Response:
        problems = status.problems
        return _create_probe_response(not problems, {"healthy": not problems, "problems": problems})

    def get_readiness(_: Request) -> Response:
        reason = status.unready_reason
        return _create_probe_response(not reason, {"ready": not reason, "reason": reason})

    def get_metrics(_: Request) -> Response:
        text = prometheus_client.generate_latest(registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    return [
        Route("/healthz", get_health),
        Route("/readyz", get_readiness),
        Route("/metrics", get_metrics),
    ]


def _create_probe_response(is_ok: bool, body: object) -> Response:
    return JSONResponse(body, HTTPStatus.OK if is_ok else HTTPStatus.SERVICE_UNAVAILABLE)


def _serve_vocabulary(status: StatusProvider, request: Request) -> Response:
    scores, directory = status.scores, status.directory
    score = request.query_params.get("score", "chi2" if "chi2" in scores else scores[0])
    if score not in scores:
        return JSONResponse({"error": "no such score", "scores": scores}, HTTPStatus.NOT_FOUND)
    version = request.query_params.get("version")
    retained = {str(number): number for number in directory.list_versions(score)}
    if version is not None and version not in retained:
        body = {"error": "no such version", "versions": list(retained.values())}
        return JSONResponse(body, HTTPStatus.NOT_FOUND)
    file = directory.get_path(score, retained.get(version or ""))
    try:
        data, modified = file.read_bytes(), file.stat().st_mtime
    except FileNotFoundError:
        return _create_probe_response(False, {"error": "no vocabulary yet"})
    tag = f'"{hashlib.sha256(data).hexdigest()[:32]}"'
    date = email.utils.formatdate(modified, usegmt=True)
    headers = {"ETag": tag, "Last-Modified": date, "Cache-Control": "no-cache"}
    if _matches_tag(request, tag):
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return Response(data, headers=headers, media_type="application/json")


def _matches_tag(request: Request, tag: str) -> bool:
    """Evaluate ``If-None-Match`` by weak comparison (RFC 9110, section 13.1.2)."""
    listed = ",".join(request.headers.getlist("If-None-Match")).split(",")
    return any(each.strip().removeprefix("W/") in (tag, "*") for each in listed)
