"""The files that --circuit and --weights name."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.circuits import layers, layers_states, weights_for

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("duckdb")

ENCODE = "encode in.npy --circuit map.json --weights"
# RX and RZ in turn on one qubit, so that any other order of the weights gives another state.
MAP = {
    "version": 1,
    "qubits": 1,
    "inputs": 1,
    "weight_shape": [2, 3],
    "nodes": [{"function": "weight", "index": at} for at in range(6)],
    "gates": [
        {"kind": "rotation", "qubits": [0], "paulis": "XZ"[at % 2], "angle": at} for at in range(6)
    ],
}
WEIGHTS = np.array([[0.5, 1.25, 0.75], [2.5, 0.25, 1.5]])


def expected_state():
    state = np.array([1, 0])
    for at, angle in enumerate(WEIGHTS.flat):
        pauli = np.diag([1, -1]) if at % 2 else np.eye(2)[::-1]
        state = np.cos(angle / 2) * state - 1j * np.sin(angle / 2) * pauli @ state
    return pytest.approx(state, abs=1e-14)


@pytest.fixture(autouse=True)
def files(command):
    Path("map.json").write_text(json.dumps(MAP))
    np.save("in.npy", [0.0])


def save_pt(path, array):
    torch = pytest.importorskip("torch")
    torch.save(torch.tensor(array), path)


def save_hdf5(path, array):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["w"] = array


def save_tensor_proto(path, array):
    util = pytest.importorskip("tensorboard.util.tensor_util")
    Path(path).write_bytes(util.make_tensor_proto(array).SerializeToString())


def save_columns(path, array):
    columns = array.reshape(len(array), -1).T
    pq.write_table(pa.table({f"c{at}": each for at, each in enumerate(columns)}), path)


def save_lists(path, array):
    table = pa.table({"w": array.tolist()})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "w.npy": np.save,
    "w.npz": np.savez,
    "w.pt": save_pt,
    "w.h5": save_hdf5,
    "w.pb": save_tensor_proto,
    "w.json": lambda path, array: Path(path).write_text(json.dumps(array.tolist())),
    "w.arrow": save_lists,
    "w.parquet": save_columns,
    "w.csv": lambda path, array: np.savetxt(path, array, delimiter=","),
    "w.txt": np.savetxt,
}


@pytest.mark.parametrize("name", WRITERS)
def test_weights_have_the_circuits_shape_or_are_flat(command, name):
    for array in (WEIGHTS, WEIGHTS.ravel()):
        WRITERS[name](name, array)
        assert command.result(f"{ENCODE} {name}")[0] == expected_state()
    WRITERS[name](name, np.ascontiguousarray(WEIGHTS.T))
    assert command.error(f"{ENCODE} {name}") == (
        f"ketstream: {name}: the circuit takes weights of shape (2, 3), "
        "not an array of shape (3, 2)\n"
    )


@pytest.mark.parametrize("name", list(WRITERS)[:7])
def test_weights_of_three_dimensions_keep_all_three(command, name):
    circuit, rows = layers(3), np.random.default_rng(0).normal(size=(2, 3))
    weights = weights_for(circuit)
    circuit.save("map.json")
    np.save("in.npy", rows)
    WRITERS[name](name, weights)
    assert np.abs(command.result(f"{ENCODE} {name}") - layers_states(rows, weights)).max() < 1e-13
    WRITERS[name](name, np.ascontiguousarray(weights.swapaxes(1, 2)))
    assert "not an array of shape (4, 3, 2)" in command.error(f"{ENCODE} {name}")


@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "header": False}])
def test_pandas_csv(command, options):
    pandas = pytest.importorskip("pandas")
    for table in (pandas.DataFrame(WEIGHTS), pandas.Series(WEIGHTS.ravel())):
        table.to_csv("w.csv", **options)
        assert command.result(f"{ENCODE} w.csv")[0] == expected_state()


def test_a_first_line_of_other_whole_numbers_is_not_taken_for_a_header(command):
    Path("w.csv").write_text("7\n" + "".join(f"{each}\n" for each in WEIGHTS.flat))
    assert "--weights-header or --no-weights-header" in command.error(f"{ENCODE} w.csv")
    assert command.result(f"{ENCODE} w.csv --weights-header")[0] == expected_state()


@pytest.mark.parametrize(
    ("name", "content", "option", "value"),
    [
        ("w.txt", json.dumps(WEIGHTS.tolist(), indent=1), "--weights-format", "json"),
        ("w.txt", json.dumps(WEIGHTS.ravel().tolist()), "--weights-format", "json"),
        ("w.bin", "0.5,1.25,0.75\n2.5,0.25,1.5", "--weights-format", "csv"),
        (
            "w.json",
            json.dumps({"w": WEIGHTS.tolist(), "loss": [1], "step": 2}),
            "--weights-array",
            "w",
        ),
        ("w.csv", "a,0.5,1.25,0.75\nb,2.5,0.25,1.5", "--weights-exclude", "0"),
        ("w.csv", "w\n0,5\n1,25\n0,75\n2,5\n0,25\n1,5", "--weights-decimal", ","),
        (
            "w.csv",
            "0.5,1.25,0.75\n2.5,0.25,1.5".encode("utf-16"),
            "--weights-text-encoding",
            "utf-16",
        ),
    ],
)
def test_an_error_names_an_option_that_reaches_the_weights(command, name, content, option, value):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert re.match(f"ketstream: {name}: .*{option}", command.error(f"{ENCODE} {name}"))
    assert command.result(f"{ENCODE} {name} {option} {value}")[0] == expected_state()


def test_a_models_state_dict_and_a_checkpoint(command):
    torch = pytest.importorskip("torch")
    state = {"0.bias": torch.zeros(6), "1.weights": torch.tensor(WEIGHTS)}
    for saved, name in [(state, "1.weights"), ({"step": 3, "model": state}, "model.1.weights")]:
        torch.save(saved, "w.pt")
        assert re.search(f"set --weights-array to .*'{name}'", command.error(f"{ENCODE} w.pt"))
        assert command.result(f"{ENCODE} w.pt --weights-array {name}")[0] == expected_state()
        assert f"w.pt: 6 weights; array '{name}'" in command.said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[1, 2, 3, 4, 5, null]", "null is not a number"),
        ("[1, 2, 3, 4, 5, true]", "true is not a number"),
        ('[1, 2, 3, 4, 5, "6"]', '"6" is not a number'),
        ("[1, 2, 3, 4, 5, NaN]", "weight 5 is nan"),
        (f"[1, 2, 3, 4, 5, {'9' * 400}]", "weight 5 is inf"),
        ("[[1, 2], [3, 4, 5, 6]]", "its lists have different lengths"),
        ('{"w": [1], "w": [1, 2, 3, 4, 5, 6]}', "an object has the same name twice"),
        ("[1, 2,", "can't be read as JSON"),
        ("[" * 100_000, "can't be read as JSON"),
    ],
    ids=range(9),
)
def test_json_that_is_no_array_of_numbers(command, content, cause):
    Path("w.json").write_text(content)
    assert f"w.json: {cause}" in command.error(f"{ENCODE} w.json")


def test_arrays_saved_one_after_another(command):
    with open("w.npy", "wb") as file:
        np.save(file, WEIGHTS)
        np.save(file, WEIGHTS / 2)
    assert "w.npy: it holds several arrays" in command.error(f"{ENCODE} w.npy")
    assert "w.npy: it holds several arrays" in command.error("encode w.npy --encoding angle")


@pytest.mark.parametrize("verb", ["encode", "expect", "gram"])
def test_an_error_blames_the_file_at_fault(command, verb):
    np.save("w.npy", WEIGHTS)
    np.save("wide.npy", [1.0, 2])
    np.save("complex.npy", WEIGHTS * 1j)
    Path("bad.json").write_text(json.dumps(MAP | {"gates": [{"kind": "Hadamard", "qubits": [0]}]}))
    for words, start in [
        ("in.npy --circuit bad.json --weights w.npy", "bad.json: gate 0: unknown kind"),
        ("in.npy --circuit none.json", "none.json: No such file"),
        ("wide.npy --circuit map.json --weights w.npy", "wide.npy: "),
        ("in.npy --circuit map.json --weights complex.npy", "complex.npy: weights are real"),
        ("in.npy --encoding angle --reps 2", "angle has no option reps"),
        ("in.npy --circuit map.json --weights-skip 1", "--weights-skip goes with --weights"),
    ]:
        assert command.error(f"{verb} {words}").startswith(f"ketstream: {start}")


def write_openqasm(names):
    pytest.importorskip("openqasm3")
    lines = [f"input float {name}; U({name}, 1, 2) q;" for name in names.split()]
    Path("map.qasm").write_text("qubit q;" + "".join(lines))


@pytest.mark.parametrize("names", ["x0 x1 gamma beta", "x0 x1 w0 w1", "a b", "x0 x1 x2 w"])
def test_weights_are_not_guessed_where_they_could_be_others(command, names):
    write_openqasm(names)
    np.save("in.npy", [0.5, 1])
    np.save("w.npy", [0.25, 2])
    said = command.error("encode in.npy --circuit map.qasm --weights w.npy")
    assert "map.qasm: say with --weight-names which parameters the 2 weights are" in said


@pytest.mark.parametrize("verb", ["encode", "expect", "gram"])
def test_the_last_line_says_which_parameters_were_the_weights(command, verb):
    write_openqasm("w0 x0 w1 x1 x2")
    np.save("in.npy", [0.5, 1, 2])
    np.save("w.npy", [0.25, 2])
    command.result(f"{verb} in.npy --circuit map.qasm --weights w.npy")
    assert command.said.endswith("map.qasm: weights w0, w1; row x0, x1, x2\n")
    command.result(f"{verb} in.npy --circuit map.qasm --weights w.npy --weight-names x2,w0")
    assert command.said.endswith("map.qasm: weights x2, w0; row x0, w1, x1\n")


def test_columns_named_as_the_parameters_in_another_order(command):
    write_openqasm("x1 x10 x2 gamma beta")
    np.save("in.npy", [1, 10, 2])
    np.save("w.npy", [0.5, 0.25])
    Path("in.csv").write_text("x1,x2,x10\n1,2,10\n")
    Path("w.csv").write_text("beta,gamma\n0.25,0.5\n")
    words = "--circuit map.qasm --weight-names gamma,beta --weights"
    expected = command.result(f"encode in.npy {words} w.npy")
    for verb in ("encode", "gram"):
        said = command.error(f"{verb} in.csv {words} w.npy")
        assert re.search("in.csv: .*x1, x10, x2; .* --columns", said)
    said = command.error(f"encode in.npy {words} w.csv")
    assert re.search("w.csv: .*gamma, beta; .* --weights-columns", said)
    ordered = "--columns x1,x10,x2 --weights-columns gamma,beta"
    assert (command.result(f"encode in.csv {words} w.csv {ordered}") == expected).all()


def test_qpy_with_several_circuits_or_a_layout(command):
    qiskit = pytest.importorskip("qiskit")
    from qiskit import qpy

    def saved(*dumps):
        with open("map.qpy", "wb") as file:
            for each in dumps:
                qpy.dump(each, file)
        return "encode in.npy --circuit map.qpy"

    circuit = qiskit.QuantumCircuit(2)
    circuit.x(0)
    kept, moved = (qiskit.transpile(circuit, initial_layout=order) for order in ([0, 1], [1, 0]))
    assert command.result(saved(kept))[0] == pytest.approx([0, 1, 0, 0])
    assert "map.qpy: it was transpiled, and its layout moves" in command.error(saved(moved))
    assert "map.qpy: it holds 2 circuits" in command.error(saved([circuit, circuit]))
    assert "map.qpy: it holds 2 circuits" in command.error(saved(circuit, circuit))


def test_no_csv_header_is_a_formula(command):
    command.result("expect in.npy --encoding angle --observables=-Z0,+2X0,Z0 -o out.csv")
    with open("out.csv") as file:
        names, values = csv.reader(file)
    assert names == ["'-Z0", "'+2X0", "Z0"]
    assert list(map(float, values)) == [-1, 0, 1]


def test_basis_takes_the_qubits_that_the_observables_and_indices_need(command):
    np.save("in.npy", [1])
    assert command.result("expect in.npy --encoding basis --observables Z0,Z3").tolist() == [
        [-1, 1]
    ]
    np.save("in.npy", [1 << 40])
    assert command.result("expect in.npy --encoding basis --observables Z40").tolist() == [[-1]]
