"""Which engine takes a call to "local", and what happens where a GPU can't be used."""

import pytest

from tests.support.tools import TOOLCHAIN, run

STATE = "[[0.6, 0.8]]"
ERROR_OF = """
def error_of(call):
    try:
        call()
    except ketstream.Error as error:
        return f"{error.cause}: {error}"
"""


@pytest.mark.checkout
def test_old_driver_is_named_once_and_the_cpu_is_used(python, tmp_path):
    source = tmp_path / "driver.c"
    source.write_text("int cuDriverGetVersion(int* version) { *version = 12040; return 0; }")
    compiler = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-cc"
    run(compiler, "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1")
    text = """
print(state(), state(), local.gram(np.ones((999, 12)), "qiskit-zz").shape)
print([each.name for each in ketstream.Client("local").describe().devices])
print(error_of(lambda: state(engine="cuda:0")))
print(error_of(lambda: state(device="cuda")) is not None)
"""
    why = "the NVIDIA driver is for CUDA 12.4, and Ketstream needs driver 580 or later, for CUDA 13"
    lines = python(
        ERROR_OF + text,
        devices="auto",
        stderr=lambda said: said == f"this machine's GPU can't be used: {why}\n",
        LD_LIBRARY_PATH=str(tmp_path),
    )
    assert lines[:2] == [f"{STATE} {STATE} (999, 999)", "['cpu']"]
    assert why in lines[2]
    assert lines[3] == "True"


def test_machine_without_a_gpu_says_nothing(python):
    text = "local.gram(np.ones((999, 12)), 'qiskit-zz'); print(local.describe().devices[0].name)"
    assert python(text, devices="auto", CUDA_VISIBLE_DEVICES="") == ["cpu"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("DEVICES", "99", "names only GPUs, and none can be used"),
        ("DEVICES", "gpu", 'cannot_start: "local" can\'t start: --devices takes auto'),
        ("HOST_MEMORY", "much", 'cannot_start: "local" can\'t start: KETSTREAM_HOST_MEMORY'),
        ("MAX_REPS", "1", "reps"),
    ],
)
def test_flags_come_from_the_environment(python, name, value, words):
    text = "print(error_of(lambda: local.encode([1, 2], 'qiskit-zz', reps=2)))"
    options = {f"KETSTREAM_{name}": value, "KETSTREAM_TOKEN_FILE": "only a server reads this"}
    assert words in python(ERROR_OF + text, stderr=lambda _: True, **options)[0]


def test_matrix_is_spread_over_several_engines(python, device):
    text = """
x = np.random.default_rng(0).uniform(size=(1300, 10))
names = [each.name for each in local.describe().devices]
for against in [None, x[:700]]:
    spread, alone = (local.gram(x, "qiskit-zz", against=against, engine=e) for e in ("", names[1]))
    print(names[1][-2:], np.abs(spread - alone).max() < 1e-11)
"""
    assert python(text, devices=f"{device},{device}") == ["/2 True"] * 2


def test_library_of_another_version_is_refused(python):
    text = "ketstream.__version__ = '0.0.1'; print(error_of(state))"
    assert "needs ketstream-server 0.0.1" in python(ERROR_OF + text)[0]


@pytest.mark.gpu
def test_cuda_starts_only_for_work_that_gains_by_it_and_a_forked_child_then_has_the_cpu(python):
    text = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
def in_child(call):
    sys.stdout.flush()
    if not (child := os.fork()):
        print(call(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
def expect(qubits, **options):
    x, circuit = np.random.default_rng(0).normal(size=(32, qubits)), layers(qubits, qubits)
    return local.expect(x, circuit, observables="X1", weights=weights_for(circuit), **options)
def on_gpu():
    return local.encode([3, 4], "amplitude", device="cuda").numpy().real.tolist()
print(np.array_equal(expect(4), expect(4, engine="cpu")))
in_child(on_gpu)
print(np.array_equal(expect(18), expect(18, engine="cuda:0")))
print(np.array_equal(expect(4), expect(4, engine="cpu")))
in_child(lambda: (expect(18).shape, "spawn" in error_of(on_gpu)))
"""
    lines = python(ERROR_OF + text, devices="auto")
    assert lines == ["True", STATE, "True", "True", "((32, 1), True)"]


@pytest.mark.gpu
def test_gpu_memory_is_taken_on_need_and_given_back(python):
    text = """
from tests.support.wire import eventually
from ketstream._embedded import gpu_memory
wide = lambda rows: local.encode(np.ones((rows, 24)), "angle", device="cuda")
held = [wide(1) for _ in range(3)]
(memory,) = gpu_memory._memories.values()
print(memory._arena._total_bytes >> 28, error_of(lambda: wide(4096))[:13])
del held
print(eventually(lambda: memory._arena._total_bytes == 0), wide(1).shape)
"""
    lines = python(ERROR_OF + text, devices="auto", KETSTREAM_KEEP_IDLE_MEMORY="200ms")
    assert lines == ["3 out_of_memory", f"True (1, {1 << 24})"]


@pytest.mark.gpu
def test_tensors_on_a_gpu_that_the_flags_leave_out_go_through_the_host(python):
    pytest.importorskip("torch")
    text = """
import torch, ketstream.torch
states = ketstream.torch.encode(local, torch.tensor([3.0, 4], device="cuda").double(), "amplitude")
print(states.device, states.real.tolist(), error_of(lambda: state(device="cuda")))
"""
    (line,) = python(ERROR_OF + text, devices="cpu")
    assert line.startswith("cuda:0 [0.6, 0.8] cannot_share: arrays on cuda:0 can't be computed")


@pytest.mark.gpu
def test_idle_memory_goes_back_during_a_graphs_capture(python):
    pytest.importorskip("torch")
    text = """
import torch
from tests.support.wire import eventually
from ketstream._embedded import gpu_memory
graph, counter = torch.cuda.CUDAGraph(), torch.ones(1, 2, device="cuda") + 0
def use():
    for _ in range(300):
        local.encode(np.ones((64, 1024)), "amplitude", device="cuda")
    local.probabilities(np.ones((9, 20)), "angle", of=0, engine="cuda:0")
use()
(memory,) = gpu_memory._memories.values()
with torch.cuda.graph(graph):
    counter += 1
    print(eventually(lambda: memory._arena._total_bytes == 0))
    time.sleep(1.5)  # The engine's own memory goes meanwhile.
graph.replay()
use()
print(counter.tolist())
"""
    lines = python(text, devices="auto", KETSTREAM_KEEP_IDLE_MEMORY="1s")
    assert lines == ["True", "[[2.0, 2.0]]"]
