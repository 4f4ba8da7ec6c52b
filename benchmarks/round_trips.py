"""Times the smallest calls from Python beside an empty unary gRPC call, on any machine."""

import statistics
import time

import grpc
import numpy as np

import ketstream
from scripts.local_server import LocalServer


def microseconds(*calls):
    """Each call's median. They take turns in runs of 300."""
    times = [[] for _ in calls]
    for _ in range(10):
        for call, own in zip(calls, times, strict=True):
            for _ in range(300):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e6 for own in times]


def measure(name, address, target):
    row = np.array([[3.0, 4.0]])
    with grpc.insecure_channel(address) as channel, ketstream.Client(address) as client:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        empty, encode, gram = microseconds(
            lambda: check(b""),
            lambda: client.encode(row, "amplitude", 1),
            lambda: client.gram(row, "amplitude", 1, against=[[1, 0]]),
        )
        assert client.encode(row, "amplitude", 1).tolist() == [[0.6, 0.8]]
        assert np.isclose(client.gram(row, "amplitude", 1, against=[[1, 0]]), 0.36)
        model = client.describe().devices[0].model
    verdict = f"target {target}{'' if encode / empty <= target else ' MISSED'}"
    print(f"{model}, {name}: an empty call takes {empty:.0f} microseconds")
    print(f"  encode {encode:6.0f}, {encode / empty:.2f} x, {verdict}")
    print(f"  gram   {gram:6.0f}, {gram / empty:.2f} x")


if __name__ == "__main__":
    with LocalServer() as server:
        measure("Unix socket", server.unix, 0.5)
        measure("TCP", server.tcp, 1.5)
