"""A real HTTP or TLS server that behaves as the monitor's ingest, or misbehaves as told."""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.command import TOKEN

KNOWN_PATHS = ("/swf-monitor/api/host-reports/bnl-scdf/", "/swf-monitor/api/host-reports/lab/")
MAX_RECORD_BYTES = 512 * 1024


def parse_as_jsonb(body):
    """Raise for what PostgreSQL's jsonb refuses: NaN, Infinity, NUL and lone surrogates."""

    def refuse(constant):
        raise ValueError(constant)

    def check(node):
        if isinstance(node, str) and b"\0" in node.encode():
            refuse("NUL")
        if isinstance(node, (dict, list, tuple)):
            for part in node.items() if isinstance(node, dict) else node:
                check(part)

    record = json.loads(body, parse_constant=refuse)
    check(record)
    return record


def answer(status, body=b"{}", **headers):
    def send(handler):
        handler.send_response(status)
        usual = {"Content_Type": "application/json", "Content_Length": len(body)}
        for name, value in (usual | headers).items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return send


def endless(start, piece, pause):
    """A reply that begins with `start`, and repeats `piece` until the client leaves."""

    def send(handler):
        handler.wfile.write(start)
        while not handler.server.closing.wait(pause):
            handler.wfile.write(piece)

    return send


def hang_up(handler):
    handler.close_connection = True


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(("GET", time.monotonic()))
        answer(200)(self)

    def do_POST(self):
        self.server.requests.append(("POST", time.monotonic()))
        body = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.script.pop(0) if self.server.script else self.judge(body)
        with suppress(OSError):
            reply(self)

    def judge(self, body):
        if self.headers["Authorization"] != f"Token {TOKEN}":
            return answer(401)
        if self.path not in KNOWN_PATHS:
            return answer(404)
        if len(body) > MAX_RECORD_BYTES:
            return answer(413)
        if self.headers["Content-Type"] != "application/json" or not parse_as_jsonb(body):
            return answer(400)
        self.server.bodies.append(body)
        return answer(201, json.dumps({"stored": True, "bytes": len(body)}).encode())

    def log_message(self, *_):
        pass


class Ingest(ThreadingHTTPServer):
    """The replies in `script` are given first, in order."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.bodies = [], [], []
        self.closing = threading.Event()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        scheme = "https" if certificate else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server_port}/swf-monitor"
        self.settings = {"SWF_MONITOR_URL": self.url, "SWF_REPORT_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def reading(self):
        (body,) = self.bodies
        return json.loads(body)["reading"]
