"""Carry many connections over one serial port, since the guest has no network card.

One end opens a channel to a service by name; the other decides what each name means.
"""

import contextlib
import itertools
import queue
import socket
import struct
import threading

HEADER = struct.Struct("!IBI")  # channel, kind, length of the payload
OPEN, DATA, CLOSE = range(3)


def spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Relay:
    """One end of the line. `connect` turns a service's name into a socket at this end.

    The ends count their channels in twos, so give them a different `first_channel`, 0 and 1.
    """

    def __init__(self, reader, writer, connect, first_channel):
        self._reader, self._writer, self._connect = reader, writer, connect
        self._sending = threading.Lock()
        self._inboxes = {}
        self._numbers = itertools.count(first_channel, 2)
        spawn(self._receive)

    def listen(self, address, service):
        """Lead every connection to `address` to the other end's `service`."""
        spawn(self._accept, socket.create_server(address), service)

    def carry(self, connection, service):
        channel = next(self._numbers)
        inbox = self._inboxes[channel] = queue.SimpleQueue()
        self._send(channel, OPEN, service.encode())
        spawn(self._serve, channel, inbox, connection)

    def _accept(self, server, service):
        while True:
            connection, _ = server.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.carry(connection, service)

    def _receive(self):
        with contextlib.suppress(OSError):
            while len(header := self._reader.read(HEADER.size)) == HEADER.size:
                channel, kind, length = HEADER.unpack(header)
                payload = self._reader.read(length)
                if kind == OPEN:
                    inbox = self._inboxes[channel] = queue.SimpleQueue()
                    spawn(self._open, channel, inbox, payload.decode())
                elif inbox := self._inboxes.get(channel):
                    inbox.put(payload)

    def _open(self, channel, inbox, service):
        try:
            connection = self._connect(service)
        except OSError:
            self._send(channel, CLOSE)
        else:
            self._serve(channel, inbox, connection)

    def _serve(self, channel, inbox, connection):
        sender = spawn(self._forward, channel, connection)
        with contextlib.suppress(OSError):
            while data := inbox.get():  # CLOSE has no payload.
                connection.sendall(data)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        sender.join()
        connection.close()
        del self._inboxes[channel]

    def _forward(self, channel, connection):
        with contextlib.suppress(OSError):
            while data := connection.recv(32768):
                self._send(channel, DATA, data)
        self._send(channel, CLOSE)

    def _send(self, channel, kind, payload=b""):
        with self._sending, contextlib.suppress(OSError):
            self._writer.write(HEADER.pack(channel, kind, len(payload)) + payload)
            self._writer.flush()
