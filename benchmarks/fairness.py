"""Times a tiny batch beside heavy loads, how soon such loads stop, and two users' shares.

Arguments name the loads to run. docs/performance.md has the method.
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.wire import Call, Workspace, eventually

SECONDS = 2


def loads(on_gpu):
    """By name: the calls, and each one's batches, rows, qubits and role."""
    widest, many = (30, 1 << 14) if on_gpu else (26, 32)
    return {
        f"one row of {widest} qubits": (1, 2, 1, widest, None),
        f"eight calls of {widest - 7} qubits": (8, 16, 8 if on_gpu else 1, widest - 7, None),
        "64 calls of 12 qubits": (64, 32, many // 4, 12, None),
        "a Gram matrix": (2, 1, 4096, 20 if on_gpu else 14, pb.ROLE_SYMMETRIC),
    }


@contextlib.contextmanager
def running(server, on_gpu, calls, batches, rows, qubits, role):
    """`qiskit-zz` with 100 repetitions. The states go to a region, so that no reply waits."""
    encoding = pb.Encoding(name="qiskit-zz", qubits=qubits, reps=100)
    batch = pb.Batch(encoding=encoding, rows=rows, columns=qubits, role=role)
    with contextlib.ExitStack() as stack:
        workspace = stack.enter_context(Workspace(server.tcp))
        if not role:
            kind = pb.REGION_KIND_DEVICE_IPC_HANDLE if on_gpu else pb.REGION_KIND_HOST_DESCRIPTOR
            batch.output.region_id = workspace.allocate(kind, rows * 16 << qubits).region_id
        name = "Gram" if role else "Encode"
        opened = [
            stack.enter_context(Call(server.tcp, name, workspace_id=workspace.id))
            for _ in range(calls)
        ]
        for call in opened * batches:
            call.start(batch, np.ones((rows, qubits)).tobytes())
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        time.sleep(0.5)
        yield opened


def latencies(client):
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        states = client.encode(1, "basis", 1)
        times.append(time.perf_counter() - start)
        assert states.tolist() == [[0, 1]]
        time.sleep(1e-3)
    return np.array(times) * 1e3


def milliseconds_until(condition):
    start = time.perf_counter()
    assert eventually(condition)
    return (time.perf_counter() - start) * 1e3


def measure(server, client, on_gpu, name, load):
    with running(server, on_gpu, *load) as calls:
        times = latencies(client)
        assert server.metric("memory_bytes", use="batches") > 0, "the load has ended too soon"
        for call in calls:
            call.responses.cancel()
        stop = milliseconds_until(lambda: server.metric("memory_bytes", use="batches") == 0)
    median, tail = np.percentile(times, [50, 99])
    missed = tail > (2 if on_gpu else 50) or stop > 200
    print(f"{name:28}{median:10.2f}{tail:10.2f}{stop:10.0f}{'  MISSED' * int(missed)}")


def shares():
    """Two users repeat the same call, with one thread and with twelve."""
    with tempfile.NamedTemporaryFile("w") as tokens:
        print("first\nsecond", file=tokens, flush=True)
        with LocalServer(f"--token_file={tokens.name}") as server, ThreadPoolExecutor(13) as pool:
            clients = [ketstream.Client(server.tcp, token=each) for each in ("first", "second")]
            rows = np.ones((2048 if clients[0].describe().devices[0].uuid else 8, 16))
            end = time.perf_counter() + 3 * SECONDS

            def repeat(client):
                calls = 0
                while client.expect(rows, "qiskit-zz", observables="Z0", reps=8).size:
                    if time.perf_counter() > end:
                        return calls
                    calls += 1

            single, *many = pool.map(repeat, clients[:1] + clients[1:] * 12)
    share = single / (single + sum(many))
    print(f"one thread beside another user's twelve gets {share:.0%}{'  MISSED' * (share < 0.4)}")


def main():
    with LocalServer("--shutdown_grace=1s") as server, ketstream.Client(server.unix) as client:
        engine = client.describe().devices[0]
        on_gpu = bool(engine.uuid)
        client.gram([[1, 2]], "qiskit-zz", 2)  # Loads cuBLAS.
        client.encode(1, "basis", 1)
        print(f"{engine.model}, ms\n{'beside':28}{'median':>10}{'99th':>10}{'stops in':>10}")
        chosen = {
            name: load
            for name, load in loads(on_gpu).items()
            if any(word in name for word in sys.argv[1:] or [""])
        }
        for name, load in chosen.items():
            measure(server, client, on_gpu, name, load)
        with running(server, on_gpu, *next(iter(chosen.values()))):
            server.process.terminate()
            ended = milliseconds_until(lambda: server.process.poll() is not None)
        status = server.process.poll()
        print(f"with 1 s of grace, SIGTERM ends it in {ended:.0f}, with status {status}")
        assert "without waiting" not in server.log()


if __name__ == "__main__":
    main()
    shares()
