"""The library lives in its caller's process, and must change nothing of it and never end it."""

import importlib.util

import pytest

from ketstream._embedded import files
from tests.support.tools import needs, run

STATE = "[[0.6, 0.8]]"
USES = {
    "ketstream": "import ketstream; ketstream.Client('local').gram([[1, 2]] * 300, 'qiskit-zz')",
    "torch": "import torch; assert torch.ones(99, 99).mm(torch.ones(99, 99)).max() == 99",
    "jax": "import jax; assert jax.jit(lambda x: x @ x)(jax.numpy.ones((9, 9))).max() == 9",
    "cupy": "import cupy; assert (cupy.ones((9, 9)) @ cupy.ones((9, 9))).max() == 9",
    "pyarrow": "import pyarrow.compute; assert pyarrow.compute.sum([1, 2]).as_py() == 3",
    "grpc": "import grpc; grpc.insecure_channel('unix:absent').close()",
    "ssl": "import ssl; ssl.create_default_context()",
}


def anything(_):
    return True


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_works_beside_other_libraries_in_either_order(python, device, order):
    names = [each for each in USES if each != "cupy" or device != "cpu"]
    uses = [USES[each] for each in names if importlib.util.find_spec(each)][::order]
    lines = python(
        "\n".join([*uses, "print(state())"]),
        first="\n".join(uses),
        devices=device,
        stderr=anything,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    assert lines == [STATE]


@needs("nm")
def test_exports_only_its_own_symbols():
    listing = run("nm", "--dynamic", "--defined-only", "-P", files.library())
    names = [line.split()[0] for line in listing.splitlines()]
    assert "ketstream_run" in names
    assert [each for each in names if not each.startswith("ketstream_")] == []


def test_leaves_signals_blas_threads_and_the_rest_of_the_process_alone(python):
    text = """
import threadpoolctl
KINDS = ("SigBlk", "SigIgn", "SigCgt")
def process():
    masks = [line.split()[1] for line in open("/proc/self/status") if line.startswith(KINDS)]
    # The C library sets up its own two real-time signals, 32 and 33, with a process's first thread.
    signals = [int(each, 16) & ~(3 << 31) for each in masks]
    blas = {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}
    descriptors = os.listdir("/proc/self/fd")
    return signals, blas, descriptors, dict(os.environ), np.float64(1e-310) / 2 > 0
before = process()
local.gram(np.ones((600, 10)), "qiskit-zz")
print(process() == before, os.listdir(), open(f"/proc/self/task/{os.getpid()}/children").read())
"""
    assert python(text, TMPDIR="/absent/#?,%20" + "x" * 100) == ["True ['program.py'] "]


@pytest.mark.parametrize("how", ["OMP_NUM_THREADS", "affinity"])
def test_keeps_to_the_threads_that_the_process_may_use(python, how):
    text = """
print(local.describe().devices[0].model)
cpu, wall = time.process_time(), time.perf_counter()
local.gram(np.ones((1500, 12)), "qiskit-zz")
print(time.process_time() - cpu < 1.2 * (time.perf_counter() - wall))
"""
    first = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    options = {"first": first} if how == "affinity" else {"OMP_NUM_THREADS": "1"}
    assert python(text, **options) == ["CPU, 1 thread", "True"]


@pytest.mark.native
def test_takes_memory_only_as_it_needs_it_and_gives_it_back(python):
    text = """
from tests.support.wire import eventually
start = status("RssAnon")
state()
print(status("RssAnon") - start < 16 << 10)
local.sample(np.ones(23), layers(23, 1), shots=1, weights=np.ones(46), engine="cpu")
local.probabilities(np.ones(24), "angle", of=range(8))
print(status("VmHWM") - start > 256 << 10, eventually(lambda: status("RssAnon") - start < 24 << 10))
"""
    assert python(text, KETSTREAM_KEEP_IDLE_MEMORY="200ms") == ["True", "True True"]


@pytest.mark.native
def test_failed_allocations_are_errors_and_the_next_call_works(python):
    text = """
import resource
calls = [
    lambda: local.probabilities(np.ones(26), "angle", of=0),
    lambda: local.encode(np.ones(26), "angle"),
    lambda: local.gram(np.ones((300, 9)), "qiskit-zz"),
    lambda: local.encode(np.ones(4), big, weights=np.ones(big.weight_shape)),
]
big, outcomes = layers(4, 4000), set()
state()
for spare in [0, 1 << 10, 8 << 10, 40 << 10, 200 << 10]:
    for call in calls:
        resource.setrlimit(resource.RLIMIT_AS, ((status("VmSize") + spare) << 10, -1))
        try:
            call()
        except (ketstream.TooLarge, MemoryError) as error:
            outcomes.add(type(error).__name__)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print("TooLarge" in outcomes, state(), calls[2]().shape)
"""
    assert python(text) == [f"True {STATE} (300, 300)"]


def test_other_threads_run_during_a_call_and_many_may_call_at_once(python, device):
    text = """
from concurrent.futures import ThreadPoolExecutor
def steps(qubits):
    circuit = layers(qubits)
    x, w = np.random.default_rng(qubits).normal(size=(9, qubits)), weights_for(circuit)
    return [local.probabilities(x * i, circuit, of=1, weights=w).tolist() for i in range(40)]
def outlast():
    try:
        endless(timeout=2)
    except ketstream.Timeout:
        return True
with ThreadPoolExecutor(9) as pool:
    long = pool.submit(outlast)
    sizes = [2, 3, 4, 6, 8, 10, 13, 14]
    print(list(pool.map(steps, sizes)) == list(map(steps, sizes)), long.result())
"""
    assert python(text, devices=device) == ["True True"]


def test_ctrl_c_stops_any_call_and_its_work(python, device):
    text = """
from tests.support.wire import eventually
def is_idle():
    before = time.process_time()
    time.sleep(0.2)
    return time.process_time() - before < 0.05
rows = np.ones((60_000, 20))
def interrupted(call, seconds):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while True:
            call()
    except KeyboardInterrupt:
        return True
for call in [
    endless,
    lambda: local.gram(rows[:9000], "qiskit-zz", reps=9),
    lambda: list(local.gram_stream([rows[:99]] * 99, "qiskit-zz", against=rows[:2000])),
]:
    print(interrupted(call, 0.3), eventually(is_idle), state())
for i in range(200):
    interrupted(lambda: local.gram(rows[:9, :9], "qiskit-zz", against=rows[:2, :9]), 1e-5 * (i + 1))
print(state())
"""
    assert python(text, devices=device) == [*[f"True True {STATE}"] * 3, STATE]


@pytest.mark.parametrize("how", ["long call", "short calls", "open stream", "at exit"])
def test_exits_with_work_in_flight(python, device, how):
    text = {
        "long call": "threading.Thread(target=endless, daemon=True).start()",
        "short calls": """
def repeat():
    while True:
        local.gram(np.ones((99, 8)), "qiskit-zz")
for _ in range(3):
    threading.Thread(target=repeat, daemon=True).start()
""",
        "open stream": """
stream = local.stream([np.ones((1, 22))] * 999, layers(22, 9), weights=np.ones((9, 2, 22)))
next(stream), next(stream), next(stream)
""",
        "at exit": "import atexit; atexit.register(state)",
    }[how]
    assert python(f"state()\n{text}\ntime.sleep(0.2); print('bye')", devices=device) == ["bye"]


def test_forked_children_make_their_own_runtime_while_the_parents_threads_work(python):
    text = """
import itertools, warnings
warnings.simplefilter("ignore", DeprecationWarning)
x = np.random.default_rng(0).uniform(size=(200, 8))
expected = local.gram(x, "qiskit-zz")
def work():
    for i in itertools.count():
        local.gram(x, "qiskit-zz", against=x[:99], alpha=i)
        local.encode(x[:2, :3], layers(3, i % 50 + 1), weights=np.ones((i % 50 + 1, 2, 3)))
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
stream = local.stream([x] * 99, "qiskit-zz")
codes = set()
for _ in range(60):
    if not (child := os.fork()):
        signal.alarm(60)
        is_right = np.array_equal(local.gram(x, "qiskit-zz"), expected)
        local.encode(x[:2, :3], layers(3), weights=np.ones((4, 2, 3)))
        (sys.exit if len(codes) == 0 else os._exit)(0 if is_right else 1)
    codes.add(os.waitpid(child, 0)[1])
print(codes, len(list(stream)))
"""
    assert python(text) == ["{0} 99"]


def test_workers_of_dataloader_multiprocessing_and_joblib(python, device):
    pytest.importorskip("torch")
    text = """
import joblib, multiprocessing, torch, warnings
warnings.simplefilter("ignore", DeprecationWarning)
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, i):
        return state()
if __name__ == "__main__":
    state()
    forks = {"num_workers": 2, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(Data(), None, **forks)
    print(*{str(each) for each in loader})
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(state))
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        describe = lambda: ketstream.Client("local").describe().devices[-1].model
        print(*set(joblib.Parallel(2)(joblib.delayed(describe)() for _ in range(2))))
"""
    lines = python(text, devices="cpu" if device == "cpu" else "auto", stderr=anything)
    assert lines == [STATE, STATE, "CPU, 1 thread"]
