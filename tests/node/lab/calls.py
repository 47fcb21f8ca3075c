"""Ask the host for something. As a program, it is the guest's `helm` or `kubectl`."""

import json
import socket
import sys

from tests.node.lab.guest import CALL_PORT


def call_host(*call):
    with socket.create_connection(("127.0.0.1", CALL_PORT), timeout=420) as connection:
        connection.sendall(json.dumps(call).encode() + b"\n")
        answer = json.loads(connection.makefile().readline())
    assert "error" not in answer, answer["error"]
    return answer["result"]


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    text = sys.stdin.read() if "-" in arguments else ""
    status, output, errors = call_host("client", name, arguments, text)
    sys.stdout.write(output)
    sys.stderr.write(errors)
    sys.exit(status)
