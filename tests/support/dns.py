"""A name server on loopback, as a headless service has one."""

import socket
import socketserver
import struct
import threading


class NameServer(socketserver.UDPServer):
    """Answers a query for any name's IPv4 addresses with `addresses`, and others with nothing."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.addresses = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def target(self, port):
        return f"dns://127.0.0.1:{self.server_address[1]}/ketstream.test.:{port}"

    def finish_request(self, request, client):
        query, link = request
        end = query.index(0, 12) + 5
        addresses = list(self.addresses) if query[end - 4 : end - 2] == b"\0\1" else []
        header = query[:2] + struct.pack("!5H", 0x8580, 1, len(addresses), 0, 0)
        # A pointer to the question's name, type A, class IN, no time to live, and four bytes.
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
        answers = [record + socket.inet_aton(each) for each in addresses]
        link.sendto(b"".join([header, query[12:end], *answers]), client)

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)
