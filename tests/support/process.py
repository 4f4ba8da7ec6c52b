"""The server from outside: whether it starts, and whether it serves."""

import os
import subprocess

import grpc

from scripts.local_server import BIN


def start_up_error(*flags, **environment):
    command = [BIN / "ketstream-server", "--listen=127.0.0.1:0", "--metrics_listen=", *flags]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=30, env=os.environ | environment
    )
    assert result.returncode == 1
    return result.stderr


def is_serving(address, service=b""):
    request = b"\n" + bytes([len(service)]) + service
    with grpc.insecure_channel(address) as channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check")(request) == b"\x08\x01"
