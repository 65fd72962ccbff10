"""The limits of the HTTP server."""

import contextlib
import http.client
import select
import socket

import pytest
from starlette.responses import Response
from starlette.routing import Route

from streamsel.web import server
from tests.support.harness import wait_until
from tests.support.kafka_stream import http_get


async def echo_length(request):
    return Response(str(len(await request.body())))


@pytest.fixture
def address():
    with server.HttpServer([Route("/", echo_length, methods=["GET", "POST"])], 0) as running:
        yield "127.0.0.1", int(running.url.rpartition(":")[2])


def count_closed(connections):
    return len(select.select(connections, [], [], 0)[0])


def test_idle_connections_are_limited_and_do_not_block_requests(address, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 10)
    monkeypatch.setattr(server, "IDLE_TIMEOUT_SECONDS", 3600)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(address)) for _ in range(50)]
        wait_until(lambda: count_closed(connections) == 40)
        assert http_get("http://{}:{}/".format(*address))[0] == 200


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET / HTTP/1.1\r\nHo",
        b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n",
    ],
)
def test_incomplete_request_times_out(address, monkeypatch, sent):
    monkeypatch.setattr(server, "IDLE_TIMEOUT_SECONDS", 0.1)
    with socket.create_connection(address, timeout=10) as connection:
        connection.sendall(sent)
        assert connection.recv(100) == b""


def test_request_size_is_limited(address):
    def get_status(headers, body=None):
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=10)) as connection:
            connection.request("POST", "/", body, headers)
            return connection.getresponse().status

    assert get_status({}, bytes(server.MAX_BODY_BYTES)) == 200
    assert get_status({"Content-Length": str(server.MAX_BODY_BYTES + 1)}) == 413
    with socket.create_connection(address, timeout=10) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"x" * server.MAX_HEADER_BYTES)
        assert connection.recv(12) == b"HTTP/1.1 400"
