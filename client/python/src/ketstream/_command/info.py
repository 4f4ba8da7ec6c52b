"""Show the server's devices, encodings and limits."""

import argparse

from google.protobuf import json_format
from tqdm import tqdm

from ketstream._client import Client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the protocol's own message")


def run(client: Client, arguments: argparse.Namespace) -> None:
    server = client.describe(timeout=arguments.timeout)
    if arguments.json:
        print(json_format.MessageToJson(server, preserving_proto_field_name=True))
        return
    print(f"Ketstream {server.version} at {arguments.server}\n\nDevices")
    for device in server.devices:
        memory = _size(device.budget.device or device.budget.host)
        print(f"  {device.name:18}{', '.join(filter(None, [device.model, memory, device.uuid]))}")
    print("\nEncodings")
    for encoding in server.encodings:
        options = f"; options: {', '.join(encoding.options)}" if encoding.options else ""
        print(f"  {encoding.name:18}{encoding.row}{options}")
    print(f"\nOperations\n  {', '.join(server.operations)}\n\nLimits")
    for field, value in server.limits.ListFields():
        print(f"  {field.name:27} {_size(value) if 'bytes' in field.name else f'{value:.15g}'}")


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "iB" if count >= 1000 else "B", 1024).replace("k", "K")
