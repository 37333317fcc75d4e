"""A loopback HTTP server whose replies a test writes."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ROUTES = re.compile(
    r"/v1/(systemone|chat/completions|decisions|messages)(\?.*)?|/v1beta/models/.+:generateContent|/model/.+/converse"
)


@dataclass
class Mock:
    reply: object
    """Takes the posted JSON. Returns a body (JSON or bytes), or `(status, body)`, or `(status, body, headers)`."""
    models: object = (404, {})
    url: str = ""
    posts: list = field(default_factory=list)
    paths: list = field(default_factory=list)
    headers: list = field(default_factory=list)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(self.server.mock.models)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.mock.posts.append(body)
        self.server.mock.paths.append(self.path)
        known = _ROUTES.fullmatch(self.path)
        self._send(self.server.mock.reply(body) if known else (404, {}))

    def _send(self, reply):
        self.server.mock.headers.append({name.lower(): value for name, value in self.headers.items()})
        status, body, headers = (*reply, {})[:3] if isinstance(reply, tuple) else (200, reply, {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_server(reply, **settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.mock = Mock(reply, url=f"http://127.0.0.1:{server.server_port}", **settings)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.mock
        finally:
            server.shutdown()


class Overlap:
    """Holds each request until `expected` are under way, and notes the most that ever were."""

    def __init__(self, expected):
        self.most = self._now = 0
        self._lock = threading.Lock()
        self._together = threading.Barrier(expected, timeout=20)

    def hold(self):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        self._together.wait()
        with self._lock:
            self._now -= 1
