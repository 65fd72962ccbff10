"""POST /predict."""

from http import HTTPStatus
from typing import Annotated

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from streamsel.estimators.model_follower import ModelFollower
from streamsel.estimators.predictions import predict_contents

MAX_TEXTS = 1000


class _PredictionRequest(msgspec.Struct, forbid_unknown_fields=True):
    text: str | None = None
    texts: Annotated[list[str], msgspec.Meta(max_length=MAX_TEXTS)] | None = None
    classes: Annotated[int, msgspec.Meta(ge=0, le=20)] = 3
    terms: Annotated[int, msgspec.Meta(ge=0, le=50)] = 5


class PredictionEndpoint:
    def __init__(self, follower: ModelFollower) -> None:
        self._follower = follower
        self.prediction_count = 0
        self.route = Route("/predict", self._handle_request, methods=["POST"])

    async def _handle_request(self, request: Request) -> Response:
        body = await request.body()  # The server limits its size.
        try:
            query = msgspec.json.decode(body, type=_PredictionRequest)
            if (query.text is None) == (query.texts is None):
                raise ValueError('expected exactly one of "text" and "texts"')
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            return _create_response({"error": str(error)[:200]}, HTTPStatus.BAD_REQUEST)
        if (model := self._follower.model) is None:
            return _create_response({"error": "no model yet"}, HTTPStatus.SERVICE_UNAVAILABLE)
        texts = query.texts or [] if query.text is None else [query.text]
        predictions = await run_in_threadpool(
            predict_contents, model, texts, query.classes, query.terms
        )
        self.prediction_count += len(texts)
        return _create_response(
            {"predictions": predictions} if query.text is None else predictions[0]
        )


def _create_response(content: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
