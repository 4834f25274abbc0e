"""A web server on loopback, which can have the habits of real ones."""

import gzip
import re
import ssl
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        pass  # clients hang up on replies that they do not need


class WebServer:
    """Serves `folder`. `hook(request)` may return a `(status, headers, body)` to send instead."""

    def __init__(self, folder, certificate=None):
        self.folder, self.requests, self.sent_bytes = folder, [], 0
        self.hook = lambda request: None
        self.has_ranges, self.compresses, self.longest_range = True, False, None
        self.validators = ("ETag", "Last-Modified")
        web = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                web.requests.append((self.command, self.path, self.headers["Range"]))
                status, headers, body = web.hook(self) or web.answer(self)
                self.send_response(status)
                for name, value in (headers := {"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.close_connection = headers["Content-Length"] != len(body)
                    web.sent_bytes += len(body)
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        file = self.folder / unquote(request.path.partition("?")[0]).lstrip("/")
        if file.is_dir():
            return 200, {"Content-Type": "text/html"}, b"<!DOCTYPE html><title>Index</title>"
        if not file.is_file():
            return 404, {}, b"not found"
        body, status = file.read_bytes(), file.stat()
        known = {"ETag": f'"{status.st_mtime_ns}"', "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        headers = {name: known[name] for name in self.validators}
        if self.compresses:
            body, headers["Content-Encoding"] = gzip.compress(body, 1, mtime=0), "gzip"
        if not self.has_ranges or not (
            asked := re.match(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")
        ):
            return 200, headers, body
        if (start := int(asked[1])) >= len(body):
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        part = body[start : int(asked[2]) + 1][: self.longest_range]
        return 206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(body)}"}, part

    def close(self):
        self._server.shutdown()
        self._server.server_close()
