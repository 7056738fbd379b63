"""Stands between a browser and the gateway, to lose answers, hold them back and go down."""

import http.client
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

NO_MANAGER = b'{"detail": "the deployment manager does not answer", "code": "unavailable"}'
FILES = ("/console", "/assets")


class Relay:
    def __init__(self, gateway: str) -> None:
        self.gateway = urlsplit(gateway).netloc
        self.is_down = False
        self.has_manager = True
        self.posts: list[str] = []
        self._lose: str | None = None
        self._hold: tuple[str, bytes, threading.Event] | None = None
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    relay._serve(self)

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        ThreadingHTTPServer.request_queue_size = 128
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def lose_the_answer_to(self, path: str) -> None:
        """The gateway gets the next such post. The relay is then down, until it is put up."""
        self._lose = path

    @contextmanager
    def holding(self, path: str, before: bytes = b"") -> Iterator[None]:
        """Answers to such posts stop at the first line that starts with `before`."""
        released = threading.Event()
        self._hold = (path, before, released)
        try:
            yield
        finally:
            self._hold = None
            released.set()

    def _serve(self, client: BaseHTTPRequestHandler) -> None:
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        if self.is_down:
            return
        if not self.has_manager and not client.path.startswith(FILES):
            client.send_response(503)
            client.end_headers()
            client.wfile.write(NO_MANAGER)
            return
        is_post, hold = client.command == "POST", self._hold
        with closing(http.client.HTTPConnection(self.gateway)) as gateway:
            gateway.request(client.command, client.path, body, dict(client.headers))
            answer = gateway.getresponse()
            if is_post:
                self.posts.append(client.path)
            if is_post and self._lose and re.search(self._lose, client.path):
                answer.read()
                self._lose, self.is_down = None, True
                return
            client.send_response(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in ("transfer-encoding", "connection", "date"):
                    client.send_header(name, value)
            client.end_headers()
            for line in answer:
                if (
                    is_post
                    and hold
                    and re.search(hold[0], client.path)
                    and line.startswith(hold[1])
                ):
                    hold[2].wait()
                client.wfile.write(line)
