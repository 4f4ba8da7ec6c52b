import json
import os
import pty
import signal
import subprocess
import sys
import termios

import numpy as np
import pytest

from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for
from tests.support.wire import eventually, normalised

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

COMMAND = [sys.executable, "-m", "ketstream"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KETSTREAM_SERVER", server.tcp)


def run(words, status=0, **options):
    result = subprocess.run([*COMMAND, *words.split()], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_info():
    assert {"qiskit-zz", "max_connection_age_seconds"} < set(run("info").split())
    assert len(json.loads(run("info --json"))["encodings"]) == 11


def test_parquet_to_npy_and_back_to_parquet(server):
    rows = np.random.default_rng(0).normal(size=(3000, 784))
    pq.write_table(pa.table({"pixels": list(rows), "label": range(3000)}), "in.parquet")
    text = run("encode in.parquet --encoding amplitude --exclude LABEL -o out.npy")
    assert (
        text == "out.npy: 3000 rows of 784 values, as complex128 states of 10 qubits; "
        "used column 'pixels'; left out 'label'\n"
    )
    states = np.load("out.npy")
    assert np.abs(states - np.pad(normalised(rows), [(0, 0), (0, 240)])).max() <= 1e-15

    words = "--encoding Amplitude --qubits 10 --dtype complex64 -q -o out.parquet"
    assert run(f"encode out.npy {words} --server {server.unix}") == ""
    table = pq.read_table("out.parquet")
    about = {"version": 1, "encoding": "amplitude", "qubits": 10}
    assert json.loads(table.schema.metadata[b"ketstream"]) == about
    real, imag = (np.stack(table[name].to_numpy()) for name in ["real", "imag"])
    assert real.dtype == np.float32
    assert np.abs(real + 1j * imag - states).max() <= 1e-7


def test_csv_from_a_pipe_with_encoding_options(client):
    pytest.importorskip("duckdb")
    words = "--format csv --encoding qiskit-zz --reps 3 --alpha 1.5 --entanglement 0-2,1-2 --fill 4"
    text = "Title\n\na;b;kind;c\n0,1;0,2;cat;0,3\n1;;dog;3\n"
    run(f"encode /dev/stdin {words} --columns A,B --columns=-1 -o out.npy", input=text)
    options = {"reps": 3, "alpha": 1.5, "entanglement": [(0, 2), (1, 2)]}
    expected = client.encode([[0.1, 0.2, 0.3], [1, 4, 3]], "qiskit-zz", 3, **options)
    assert np.array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize(
    ("encoding", "rows", "shape"),
    [
        ("amplitude", np.ones(1), (1, 2)),
        ("amplitude", np.ones((2, 5)), (2, 8)),
        ("basis", np.array([0, 8, 3]), (3, 16)),
        ("iqp", np.ones((2, 6)), (2, 8)),
        ("pennylane-angle", np.ones((2, 4)), (2, 16)),
    ],
)
def test_qubits_are_inferred(encoding, rows, shape):
    np.save("in.npy", rows)
    run(f"encode in.npy --encoding {encoding} -o out.npy")
    assert np.load("out.npy").shape == shape


def test_failure_names_its_cause_and_leaves_the_earlier_file_whole(tmp_path):
    values = np.ones(400_000)
    values[399_998] = np.inf
    pq.write_table(pa.table({"a": np.ones(400_000), "b": values}), "in.parquet")
    np.save("wide.npy", np.ones((1, 40)))
    (tmp_path / "out.npy").write_text("earlier")
    for words, message in [
        ("in.parquet --encoding angle", "in.parquet: row 399998, column 'b': inf"),
        ("in.parquet --encoding iqp", "but the rows have 2"),
        ("wide.npy --encoding angle", "40 columns need 40 qubits"),
        ("wide.npy --encoding angel", "unknown encoding 'angel'; there are amplitude"),
        ("wide.npy --encoding amplitude --reps 2", "has no option reps"),
        ("absent\x1b.npy --encoding angle", r"'absent\x1b.npy': No such file"),
        ("out.npy --encoding angle", "would replace the input"),
        ("wide.npy --encoding amplitude -o out.txt", "ends in .npy or .parquet"),
        ("wide.npy --encoding amplitude -o no/out.npy", "there is no folder"),
    ]:
        assert message in run(f"encode -o out.npy {words}", status=1)
    assert (tmp_path / "out.npy").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.parquet", "out.npy", "wide.npy"]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, None])
def test_interrupted_run_leaves_the_earlier_file_whole(tmp_path, interruption):
    np.save("in.npy", np.ones((100_000, 16)))
    (tmp_path / "out.npy").write_text("earlier")
    words = ["encode", "in.npy", "--encoding=qiskit-zz", "--reps=50", "-o", "out.npy"]
    with (
        LocalServer("--devices=cpu") as server,
        subprocess.Popen([*COMMAND, *words, "--server", server.tcp], stderr=subprocess.PIPE) as job,
    ):
        assert eventually(lambda: any(part.stat().st_size for part in tmp_path.glob(".*.part")))
        job.send_signal(interruption) if interruption else server.process.kill()
        errors = job.communicate()[1].decode()
    assert job.returncode == (128 + interruption if interruption else 1)
    assert errors == "" if interruption else server.tcp in errors
    assert (tmp_path / "out.npy").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]


def test_progress_bar_on_a_terminal():
    np.save("in.npy", np.ones((1234, 2)))
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    words = ["encode", "in.npy", "--encoding=angle", "-o", "out.npy"]
    subprocess.run([*COMMAND, *words], stderr=theirs, check=True)
    assert "/1234 [" in os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)


def test_gram(client):
    x = np.random.default_rng(0).uniform(0, 1, (1100, 3))
    np.savetxt("train.csv", x, delimiter=",", header="a,b,c", comments="")
    np.savetxt("test.csv", x[:5, ::-1], delimiter=";", header="C;B;A", comments="")
    pytest.importorskip("duckdb")
    words = "--encoding qiskit-zz --reps 1 -o k.npy"
    assert run(f"gram train.csv {words}") == (
        "k.npy: 1100 by 1100 float64 entries; "
        "train.csv: used columns 'a', 'b', 'c'; left out none; header on line 1\n"
    )
    expected = client.gram(x, "qiskit-zz", 3, reps=1)
    assert np.array_equal(np.load("k.npy"), expected)
    run(f"gram test.csv --against train.csv --dtype complex64 {words}")
    assert np.load("k.npy").dtype == np.float32
    assert np.abs(np.load("k.npy") - expected[:5]).max() <= 5e-6


def test_gram_that_fails_names_the_file_and_leaves_the_earlier_output():
    pq.write_table(pa.table({"a": [1.0, np.inf]}), "bad.parquet")
    np.save("good.npy", np.ones((2, 1)))
    np.save("wide.npy", np.ones((2, 2)))
    np.save("k.npy", [7])
    for words, text in [
        ("bad.parquet --against good.npy", "bad.parquet: row 1, column 'a': inf"),
        ("good.npy --against bad.parquet", "bad.parquet: row 1, column 'a': inf"),
        ("good.npy --against wide.npy", "good.npy has 1 values a row, but wide.npy has 2"),
        ("good.npy --against k.npy", "would replace the input"),
        ("good.npy -o k.parquet", "ends in .npy"),
    ]:
        assert text in run(f"gram --encoding angle -o k.npy {words}", 1)
    assert np.load("k.npy") == [7]
    assert len(os.listdir()) == 4


def test_gram_matches_two_tables_by_name(tmp_path):
    pytest.importorskip("duckdb")
    for name, text in [
        ("train", "p,q,y\n1,2,0\n2,1,1"),
        ("test", "Q,p\n2,1"),
        ("ids", "n,p,q\n7,1,2"),
    ]:
        (tmp_path / f"{name}.csv").write_text(text)
    words = "--against train.csv --encoding angle -o k.npy"
    run(f"gram test.csv --exclude y --dtype float32 {words}")
    assert np.load("k.npy")[0].tolist() == pytest.approx([1, np.cos(1) ** 4], abs=1e-6)
    assert "only ids.csv has 'n', and only train.csv has 'y'" in run(f"gram ids.csv {words}", 1)
    assert "neither file has a column 'z'" in run(f"gram test.csv --exclude y,z {words}", 1)


def test_large_indices_in_a_file_are_not_rounded():
    np.save("in.npy", np.array([2**60, 2**60 + 1], np.uint64))
    run("gram in.npy --encoding basis -o k.npy")
    assert np.load("k.npy").tolist() == [[1, 0], [0, 1]]


def test_vector_in_a_column_is_refused_until_it_is_one_row(tmp_path):
    pytest.importorskip("duckdb")
    (tmp_path / "v.txt").write_text("3\n4\n\n")
    words = "encode v.txt --encoding amplitude -q -o out.npy"
    assert "--one-row" in run(words, 1)
    assert run(f"{words} --one-row").startswith(
        "ketstream: warning: v.txt: passed over an empty row"
    )
    assert np.load("out.npy").tolist() == [[0.6, 0.8]]


def test_odd_names_stay_text():
    np.save("~in.npy", [[3, 4]])
    assert run("encode ~in.npy --encoding amplitude -o ~\x1b[2J.npy").startswith(
        "~\\x1b[2J.npy: 1 row of"
    )
    os.symlink("loop.npy", "loop.npy")
    assert "loop of symbolic links" in run("encode ~in.npy --encoding amplitude -o loop.npy", 1)
    assert "symbolic links" in run("encode loop.npy --encoding amplitude -o out.npy", 1)


def write_large_file(name, block, count):
    with open(name, "wb") as file:
        if name.endswith(".parquet"):
            table = pa.table({"x": pa.FixedSizeListArray.from_arrays(block.ravel(), 256)})
            # One row group, which a careless reader would load whole.
            pq.write_table(pa.concat_tables([table] * count), file, 1 << 26, use_dictionary=False)
            return
        content = block.tobytes()
        if name.endswith(".csv"):
            content = "".join(",".join(map(repr, row)) + "\n" for row in block.tolist()).encode()
        else:
            shape = {"descr": "<f8", "fortran_order": False, "shape": (len(block) * count, 256)}
            np.lib.format.write_array_header_1_0(file, shape)
        for _ in range(count):
            file.write(content)


def encode_large_file(name, count):
    """Checks the states of `count` thousand rows. Gives the file's bytes and the peak memory's."""
    block = np.random.default_rng(0).normal(size=(1000, 256))
    write_large_file(name, block, count)
    # The child of a small process, since a child starts with its parent's peak.
    measure = (
        "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2][2])"
    )
    words = ["encode", name, "--encoding=amplitude", "--dtype=complex64", "-o", "out.npy"]
    peak = int(subprocess.check_output([sys.executable, "-c", measure, *COMMAND, *words])) << 10
    size = os.path.getsize(name)
    os.remove(name)
    states = np.load("out.npy", mmap_mode="r")
    os.remove("out.npy")
    print(f"{name}: {size >> 20} MiB in {peak >> 20} MiB")
    assert len(states) == 1000 * count
    assert np.abs(states[-1000:] - normalised(block)).max() <= 1e-7
    return size, peak


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("name", "count"), [("in.npy", 2000), ("in.parquet", 2000), ("in.csv", 1100)]
)
def test_memory_does_not_grow_with_the_file(name, count):
    """The memory that the command starts with depends on the host, so two sizes are compared."""
    small_size, small_peak = encode_large_file(name, count // 10)
    size, peak = encode_large_file(name, count)
    assert peak - small_peak <= (size - small_size) / 25
    assert size >= 10 * peak


def test_circuit_from_its_json():
    circuit, rows = layers(3), np.random.default_rng(0).normal(size=(9, 3))
    weights = weights_for(circuit)
    circuit.save("map.json")
    np.save("in.npy", rows)
    np.save("w.npy", weights)
    states = layers_states(rows, weights)
    run("encode in.npy --circuit map.json --weights w.npy -o out.npy")
    assert np.abs(np.load("out.npy") - states).max() < 1e-13
    run("gram in.npy --circuit map.json --weights w.npy -o out.npy")
    assert np.abs(np.load("out.npy") - np.abs(states @ states.conj().T) ** 2).max() < 1e-13
    assert "needs weights, of shape (4, 2, 3)" in run(
        "gram in.npy --circuit map.json -o out.npy", 1
    )
    assert "replace the input" in run(
        "encode in.npy --circuit map.json --weights w.npy -o w.npy", 1
    )
    assert "go with --circuit" in run(
        "encode in.npy --encoding angle --weights w.npy -o out.npy", 1
    )


def test_circuit_from_qpy_and_openqasm():
    qiskit = pytest.importorskip("qiskit")
    pytest.importorskip("openqasm3")
    from qiskit import qasm3, qpy

    # With more than ten, the order of their names is not their own.
    x, w = (qiskit.circuit.ParameterVector(*each) for each in [("x", 12), ("θ", 3)])
    circuit = qiskit.QuantumCircuit(3)
    for i in range(12):
        circuit.ry(x[i] * w[i % 3], i % 3)
        circuit.cx(i % 3, (i + 1) % 3)
    with open("map.QPY", "wb") as binary, open("map.qasm", "w", encoding="utf-8-sig") as text:
        qpy.dump(circuit, binary)
        qasm3.dump(circuit, text)
    row, weights = np.arange(12) / 7, np.array([0.5, 1, 2])
    np.save("in.npy", row)
    np.save("w.npy", weights)
    expected = qiskit.quantum_info.Statevector(circuit.assign_parameters({x: row, w: weights})).data
    for words in ["map.QPY --weight-names θ", "map.qasm"]:
        run(f"encode in.npy --circuit {words} --weights w.npy -o out.npy")
        assert np.abs(np.load("out.npy") - expected).max() < 1e-13
    text = run("encode in.npy --circuit map.qasm --weight-names w -o out.npy", 1)
    assert "map.qasm: it has no parameter 'w'; it has x (12), θ (3)" in text
    os.replace("w.npy", "bad.qpy")
    assert "bad.qpy: Qiskit can't read it" in run("encode in.npy --circuit bad.qpy -o out.npy", 1)
