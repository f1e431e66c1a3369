"""A relay in front of a real daemon, which spoils the replies as a bad network would."""

import re
import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from support.host import FOREVER

HANDSHAKE_BYTES = 4000  # more than a collector sends before the ads


def drip(_request, sent, piece):
    if sent > HANDSHAKE_BYTES:
        time.sleep(0.2)
    return piece


def cut_after(size, word=b""):
    """Close a connection whose request holds this word, once that many bytes have been sent."""

    def spoil(request, sent, piece):
        if word in request and sent >= size:
            raise ConnectionAbortedError
        return piece

    return spoil


cut_halfway = cut_after(HANDSHAKE_BYTES)


def silent_to(word):
    """Never answer a query that holds this word, such as an attribute of its projection."""
    return slow_to_answer(FOREVER, word)


def slow_to_answer(seconds, word=b""):
    """Pause before the first reply on a connection, once its request holds this word."""
    paused = threading.local()

    def spoil(request, _sent, piece):
        if word in request and not vars(paused):
            paused.once = True
            time.sleep(seconds)
        return piece

    return spoil


def silent_until(count):
    """Answer nothing until that many connections are waiting together."""
    waiting, enough = set(), threading.Event()

    def spoil(_request, _sent, piece):
        waiting.add(threading.get_ident())
        if len(waiting) >= count:
            enough.set()
        enough.wait(FOREVER)
        return piece

    return spoil


class Handler(BaseRequestHandler):
    def handle(self):
        client, request, sent = self.request, b"", 0
        with suppress(OSError), socket.create_connection(self.server.target) as collector:
            while True:
                source = select.select([client, collector], [], [])[0][0]
                if not (piece := source.recv(100)):
                    return
                if source is client:
                    request += piece
                    collector.sendall(piece)
                else:
                    client.sendall(self.server.spoil(request, sent, piece))
                    sent += len(piece)
                    self.server.bytes_relayed += len(piece)


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 200
    running = 0  # in this process

    def __init__(self, address, spoil=lambda _request, _sent, piece: piece):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target, self.spoil = ("127.0.0.1", int(re.search(r":(\d+)", address)[1])), spoil
        self.bytes_relayed = 0
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        Relay.running += 1
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        Relay.running -= 1
        self.shutdown()
        self.server_close()
