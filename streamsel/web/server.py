"""Serve routes from a background thread."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Sequence

import h11
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import BaseRoute
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamsel.background import BackgroundTask
from streamsel.errors import SettingError

MAX_CONNECTIONS = 128
#: The time that a client has to send a whole request, or to read more of a response.
IDLE_TIMEOUT_SECONDS = 10.0
MAX_HEADER_BYTES, MAX_BODY_BYTES = 2**14, 2**20


class _BoundedProtocol(H11Protocol):
    """Limits the number of connections, and the time that each waits for its client.

    uvicorn's own limits apply only once a request has arrived.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()
        peers = [c for c in self.connections if isinstance(c, _BoundedProtocol)]
        peers = [peer for peer in peers if not peer.transport.is_closing()]
        if len(peers) > MAX_CONNECTIONS:
            # The longest idle one, so that idle clients cannot lock out a health check.
            idle = (peer for peer in peers if not peer.is_handling_request)
            min(idle, key=lambda peer: peer._timer.when()).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._start_timer()
        super().on_response_complete()

    @property
    def is_handling_request(self) -> bool:
        has_request = self.conn.their_state in (h11.DONE, h11.MUST_CLOSE)
        return has_request and not self.cycle.response_complete and not self.flow.write_paused

    def _start_timer(self) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._check_progress, unsent_bytes)

    def _check_progress(self, unsent_bytes: int) -> None:
        if self.is_handling_request or self.transport.get_write_buffer_size() < unsent_bytes:
            self._start_timer()
        else:
            self.transport.abort()


class HttpServer(BackgroundTask):
    """Listens at ``[HOST:]PORT`` inside a ``with`` block: on loopback unless a host is named.

    Port 0 picks a free port, which ``url`` then holds.
    """

    _stop_timeout_seconds = 5.0

    def __init__(self, routes: Sequence[BaseRoute], address: str | int) -> None:
        super().__init__()
        match = re.fullmatch(r"(?:\[?(.*?)\]?:)?(\d{1,5})", str(address))
        if not match or int(match[2]) > 65_535:
            raise SettingError("http", "PORT or HOST:PORT", address)
        self._routes = routes
        self._server: uvicorn.Server | None = None
        self._host, self._port = match[1] or "127.0.0.1", int(match[2])

    def run(self) -> None:
        is_ipv6 = ":" in self._host
        host = f"[{self._host}]" if is_ipv6 else self._host
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            listener = socket.create_server((self._host, self._port), family=family)
        except OSError as error:
            raise OSError(f"cannot listen on {host}:{self._port}: {error.strerror}") from None
        # asyncio omits this for such a socket, and each response would wait for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        self.url = f"http://{host}:{port}"
        middleware = []
        if ipaddress.ip_address(address).is_loopback and not is_ipv6:
            # Prevents DNS rebinding: a web page could point its own host name at loopback.
            hosts = ["localhost", host, address]
            middleware.append(Middleware(TrustedHostMiddleware, allowed_hosts=hosts))
        self._app = Starlette(
            routes=self._routes, middleware=middleware, max_body_size=MAX_BODY_BYTES
        )
        config = uvicorn.Config(
            self._app,
            http=_BoundedProtocol,
            ws="none",
            # Also the most connections that are accepted before the limit is checked.
            backlog=MAX_CONNECTIONS,
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._started.set()
        self._server.run([listener])

    def replace_routes(self, routes: Sequence[BaseRoute]) -> None:
        """Serve other routes on the same socket. The server must have started."""
        self._app.router.routes = list(routes)

    def stop(self) -> None:
        if self._server:
            self._server.should_exit = True
        super().stop()
