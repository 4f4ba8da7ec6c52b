"""Streams scikit-learn's digits through a server, checks the states, and shows its metrics."""

import sys
import time

import numpy as np
from sklearn.datasets import load_digits

import ketstream
from scripts.local_server import LocalServer

PASSES = 50
BATCH_ROWS = 256


def main() -> int:
    digits = load_digits().data
    expected = digits / np.linalg.norm(digits, axis=1, keepdims=True)
    batches = [digits[start : start + BATCH_ROWS] for start in range(0, len(digits), BATCH_ROWS)]

    with LocalServer() as server, ketstream.Client(server.tcp) as client:
        print(server.log())
        print(f"Encoding {len(digits)} images of 8 x 8 pixels into 6 qubits, {PASSES} times over")
        start = time.perf_counter()
        results = list(client.stream(batches * PASSES, "amplitude", qubits=6))
        seconds = time.perf_counter() - start

        states = np.concatenate(results).reshape(PASSES, *digits.shape)
        error = np.linalg.norm(states - expected, axis=2).max()
        print(f"  {PASSES * len(digits) / seconds:,.0f} vectors a second, from Python over TCP")
        print(f"  largest distance from NumPy's states: {error:.1e}")

        print(f"\nFrom {server.metrics_url}")
        for name in [
            "encoded_vectors_total",
            "encoded_batches_total",
            "output_bytes_total",
            "kernel_seconds_sum",
            "errors_total",
        ]:
            print(f"  ketstream_{name} {server.metric(name):.10g}")
    if not error <= 1e-10:
        print("The states are wrong.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
