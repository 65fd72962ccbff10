import contextlib
import http.client
import json
import socket

import pytest

from streamsel.services.predictor import Predictor
from streamsel.web.prediction_route import MAX_TEXTS
from streamsel.web.server import MAX_BODY_BYTES, HttpServer
from tests.support.harness import generate_documents
from tests.support.models import train_classifier, write_model


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("state")
    write_model(state_dir, train_classifier(generate_documents(300, topical=10)), 4)
    with Predictor(model=state_dir, http="0") as started:
        yield started


def post_request(predictor, body):
    connection = http.client.HTTPConnection(predictor.url.removeprefix("http://"), timeout=30)
    connection.request("POST", "/predict", json.dumps(body) if isinstance(body, dict) else body)
    with connection.getresponse() as response:
        result = response.status, json.load(response)
    connection.close()
    return result


def test_predict_one_text(predictor):
    status, result = post_request(predictor, {"text": "c1t1 c1t2 c1t3 c2t1", "terms": 2})
    assert (status, result["label"], result["model_version"]) == (200, "class1", 4)
    classes = result["classes"]
    assert [item["label"] for item in classes] == ["class1", "class2", "class0"]
    assert sum(item["probability"] for item in classes) == pytest.approx(1)
    assert classes[0]["probability"] == result["probability"]
    assert len(classes[0]["terms"]) == 2
    assert all("1" in item["term"] and item["weight"] > 0 for item in classes[0]["terms"])


def test_predict_many_texts(predictor):
    status, result = post_request(predictor, {"texts": ["c0t1 c0t2", "c2t1 c2t2"], "classes": 0})
    assert (status, [item["label"] for item in result["predictions"]]) == (
        200,
        ["class0", "class2"],
    )
    assert "classes" not in result["predictions"][0]
    assert post_request(predictor, {"texts": []}) == (200, {"predictions": []})


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"text=a", 400, "JSON"),
        (b'{"text": "\xff"}', 400, ""),
        (b'{"text": "\\ud800"}', 400, ""),
        ({}, 400, "exactly one"),
        ({"text": 3}, 400, "$.text"),
        ({"body": "a"}, 400, "unknown field"),
        ({"text": "a", "classes": -1}, 400, "$.classes"),
        ({"texts": ["a"] * (MAX_TEXTS + 1)}, 400, str(MAX_TEXTS)),
    ],
    ids=range(8),
)
def test_invalid_request(predictor, body, status, message):
    actual_status, result = post_request(predictor, body)
    assert (actual_status, message in result["error"]) == (status, True)


def test_body_too_large(predictor):
    connection = http.client.HTTPConnection(predictor.url.removeprefix("http://"), timeout=30)
    with contextlib.closing(connection):
        connection.request("POST", "/predict", headers={"Content-Length": MAX_BODY_BYTES + 1})
        assert connection.getresponse().status == 413


def test_no_model_yet(tmp_path):
    with Predictor(model=tmp_path, http="0") as predictor:
        assert post_request(predictor, {"text": "a"}) == (503, {"error": "no model yet"})


def test_server_disables_nagle_algorithm():
    with HttpServer([], 0) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
        with contextlib.closing(connection):
            connection.request("GET", "/")
            connection.getresponse().read()
            (protocol,) = server._server.server_state.connections
            accepted = protocol.transport.get_extra_info("socket")
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
