"""A relay in front of a real daemon, which spoils the replies as a bad network would."""

import re
import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

HANDSHAKE_BYTES = 4000  # more than a collector sends before the ads


def drip(_connection, sent, piece):
    if sent > HANDSHAKE_BYTES:
        time.sleep(0.2)
    return piece


def cut_halfway(_connection, sent, piece):
    if sent > HANDSHAKE_BYTES:
        raise ConnectionAbortedError
    return piece


def silent_after(queries):
    """Each query has a connection of its own."""
    return lambda connection, _sent, piece: piece if connection <= queries else b""


def slow_to_answer(seconds):
    def spoil(_connection, sent, piece):
        if not sent:
            time.sleep(seconds)
        return piece

    return spoil


class Handler(BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        connection, client = self.server.connections, self.request
        sent = 0
        with suppress(OSError), socket.create_connection(self.server.target) as collector:
            while True:
                source = select.select([client, collector], [], [])[0][0]
                if not (piece := source.recv(100)):
                    return
                if source is client:
                    collector.sendall(piece)
                else:
                    client.sendall(self.server.spoil(connection, sent, piece))
                    sent += len(piece)
                    self.server.bytes_relayed += len(piece)


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address, spoil=lambda _connection, _sent, piece: piece):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target, self.spoil = ("127.0.0.1", int(re.search(r":(\d+)", address)[1])), spoil
        self.connections = self.bytes_relayed = 0
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
