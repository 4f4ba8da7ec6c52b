"""Builds the part of a batch's header that all batches of a call share."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._errors import InvalidInput, prefixed
from ketstream._inputs.constants import refuse_trainable
from ketstream._inputs.frameworks import is_a, unwrap
from ketstream._operations import operation
from ketstream._operations.catalogue import OPTIONS, Encoding, index_bits
from ketstream._operations.keys import CONSTANT_TYPES
from ketstream._operations.observables import Observables, as_list, observables_of
from ketstream._operations.operation import Operation
from ketstream._operations.shots import seed_of, shot_count
from ketstream._operations.weights import check_weight_shape, host_weights
from ketstream._rpc import framing
from ketstream._rpc.definition import Definition
from ketstream._settings import is_text
from ketstream._types import DATA_TYPES, Array, DType
from ketstream.v1 import encoder_pb2 as pb


def _pairs_in(blocks: Mapping[Any, Any], qubits: int) -> Any:
    """Qiskit's form lists the gates on one qubit and those on two: {1: [(0,), ...], 2: [...]}."""
    each = [(qubit,) for qubit in range(qubits)]
    if set(blocks) - {1, 2} or sorted(map(tuple, blocks.get(1, each))) != each:
        raise _invalid(
            "an entanglement dict takes each qubit once under 1, and pairs under 2; "
            "for any other, use Circuit.from_qiskit"
        )
    return blocks.get(2, [])


def _complex(value: Any) -> pb.Complex:
    return pb.Complex(real=value.real, imag=value.imag)


def _entanglement(value: Any) -> pb.Entanglement:
    if isinstance(value, str):
        return pb.Entanglement(name=value)
    return pb.Entanglement(
        pairs=[pb.Pair(first=operator.index(j), second=operator.index(k)) for j, k in value]
    )


_OPTIONS: dict[str, tuple[Any, str]] = {
    "pad_with": (_complex, "a number"),
    "rotation": (str, '"X", "Y" or "Z"'),
    "reps": (operator.index, "an integer"),
    "alpha": (float, "a real number"),
    "entanglement": (_entanglement, "a name or a list of pairs of qubits"),
}


MAX_QUBITS = 30
# For matrices and expectations. The server states each encoding's own.
MAX_WIDE_QUBITS = 4096

# As a circuit's `weights`, this leaves them to `with_weights`.
WEIGHTS_LATER = object()


def _invalid(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_encoding")


def most_qubits_for(*measured: object) -> int:
    """Observables, or some listed qubits, can be measured without the state. Each may be None."""
    return MAX_QUBITS if all(each is None for each in measured) else MAX_WIDE_QUBITS


def state_type(dtype: DTypeLike, for_reals: bool = False) -> np.dtype[Any]:
    """If the results are real, `dtype` may be their own type too."""
    try:
        result = np.dtype(dtype)
    except (SyntaxError, TypeError, ValueError):
        result = None
    names = ["float32", "float64"] * for_reals + ["complex64", "complex128"]
    if result is None or result not in names:
        raise _invalid(f"dtype must be {', '.join(names[:-1])} or {names[-1]}, not {dtype!r}")
    return np.promote_types(result, np.complex64)


class Template:
    """What all batches of a call share: the encoding, its weights and the operation.

    It is never changed, so calls share it too. A new one is for the rows' states.
    """

    observables: Observables | None = None
    seed = 0

    def __init__(self, header: pb.Batch, dtype: DType, circuit: Definition | None = None) -> None:
        self.name = header.encoding.name
        self.circuit = circuit
        self.qubits = header.encoding.qubits
        # How many weights there are, and their values in float64.
        self.weights, self.weight_bytes = 0, b""
        self.state_type = dtype
        self.operation = operation.states(self.qubits, dtype)
        header.output_type = DATA_TYPES[dtype]
        # The serialized header: only its encoding, with the operation's fields too, and whole.
        self._encoding = self.unweighted_header = self.header = header.SerializeToString()

    @property
    def request_bytes(self) -> int:
        """What the header and the circuit add to a call's requests."""
        return len(self.header) + (len(self.circuit.serialized) if self.circuit else 0)

    @property
    def shared_inputs(self) -> tuple[Array, ...]:
        """The operation's input arrays that are the same for every batch."""
        read = self.observables
        return () if read is None or read.matrices is None else (read.matrices,)

    def computing(self, own: Operation, **changes: object) -> "Template":
        fields = self._encoding + own.fields
        header = fields + framing.weights(self.weight_bytes)
        return self._with(operation=own, unweighted_header=fields, header=header, **changes)

    def measuring(
        self,
        observables: object,
        kind: Callable[[Observables, DType], Operation] = operation.expectations,
    ) -> "Template":
        read = observables_of(observables, self.name, self.qubits)
        return self.computing(kind(read, self.state_type), observables=read)

    def probabilities(self, of: object) -> "Template":
        return self.computing(operation.probabilities(of, self.qubits, self.state_type))

    def samples(self, of: object, shots: object, seed: object) -> "Template":
        return self.computing(operation.samples(of, self.qubits, shot_count(shots)))._seeded(seed)

    def estimates(self, observables: object, shots: object, seed: object) -> "Template":
        count = shot_count(shots)
        read = observables_of(observables, self.name, self.qubits, has_shots=True)
        own = operation.estimates(read, self.state_type, count)
        return self.computing(own, observables=read)._seeded(seed)

    def _seeded(self, given: object) -> "Template":
        """This comes last, since `computing` and `weighted` write the header afresh."""
        seed = seed_of(given)
        return self._with(seed=seed, header=self.header + framing.seed(seed))

    def gram(self, role: pb.Role, columns: int) -> "Template":
        return self.computing(operation.gram(role, columns, self.state_type))

    def weighted(self, values: bytes) -> "Template":
        """`values` are float64."""
        # Protocol buffers merge the messages that they find one after another.
        header = self.unweighted_header + framing.weights(values)
        return self._with(header=header, weights=len(values) // 8, weight_bytes=values)

    def _with(self, **changes: object) -> "Template":
        """This takes a fraction of copy.copy's time."""
        template = Template.__new__(Template)
        vars(template).update(vars(self), **changes)
        return template


def basis_qubits_to_measure(tables: Iterable[Array], observables: object) -> int:
    """The qubits for expectations of `basis`, if the caller gave none.

    A row's values must not depend on the other rows. Text counts qubits from the index's lowest
    bit, so any number of qubits that covers the indices and the observables gives the same values.
    Qiskit's operators and matrices state their width. PennyLane counts from the highest bit, which
    is unknown.
    """
    each = as_list(observables)
    if any(is_a(one, "pennylane.operation", "Operator") for one in each):
        raise _invalid(
            "basis needs qubits with a PennyLane observable, whose wire 0 is the highest qubit"
        )
    for one in each:
        if is_a(
            one, "qiskit.quantum_info", "SparsePauliOp", "Pauli", "SparseObservable", "Operator"
        ):
            return int(one.num_qubits)  # type: ignore[attr-defined]
        shape: tuple[int, ...] = getattr(one, "shape", ())
        if len(shape) == 2:
            return max(int(shape[0] - 1).bit_length(), 1)
    return max(
        index_bits(tables), _width_of(observables_of(each, "basis", MAX_WIDE_QUBITS).serialized)
    )


@functools.lru_cache(maxsize=16)
def _width_of(observables: bytes) -> int:
    """The qubits that serialized observables span. The server names one that is past the limit."""
    terms = [term for each in pb.Batch.FromString(observables).observables for term in each.terms]
    highest: int = max((qubit for term in terms for qubit in term.qubits), default=0)
    return min(highest + 1, MAX_WIDE_QUBITS)


def _weights(circuit: Circuit, given: object) -> bytes:
    weights = host_weights(circuit, given)
    if weights.shape != circuit.weight_shape:
        check_weight_shape(circuit, weights.shape)
    return weights.tobytes()


def _circuit_template(
    circuit: Circuit,
    qubits: int | None,
    dtype: DType,
    /,
    weights: object = None,
    **options: Any,
) -> Template:
    if stray := [name for name, value in options.items() if value is not None]:
        raise _invalid(f"a circuit has no option {stray[0]!r}; it takes only weights")
    if not (qubits is None or (isinstance(qubits, int | np.integer) and qubits == circuit.qubits)):
        raise _invalid(f"the circuit has {circuit.qubits} qubits, not {qubits!r}")
    definition = circuit._definition
    named = pb.Encoding(name="circuit", qubits=circuit.qubits, circuit_number=definition.number)
    template = Template(pb.Batch(encoding=named), dtype, definition)
    return template if weights is WEIGHTS_LATER else template.weighted(_weights(circuit, weights))


def _only_circuits_have_weights(name: Encoding) -> InvalidInput:
    return _invalid(f"only a circuit has weights, and {name} is none")


def with_weights(unweighted: Template, encoding: Encoding, weights: object) -> Template:
    """Completes a template that was made with WEIGHTS_LATER, or for a built-in encoding."""
    if not isinstance(encoding, Circuit):
        if weights is not None:
            raise _only_circuits_have_weights(encoding)
        return unweighted
    return unweighted.weighted(_weights(encoding, weights))


def _new_template(
    name: Encoding, qubits: int | None, dtype: DTypeLike, max_qubits: int, /, **options: Any
) -> Template:
    dtype = state_type(dtype, for_reals=max_qubits == MAX_WIDE_QUBITS)
    if isinstance(name, Circuit):
        if name.qubits > max_qubits:
            raise _invalid(
                f"states take up to {max_qubits} qubits, and the circuit has {name.qubits}"
            )
        return _circuit_template(name, qubits, dtype, **options)
    if not is_text(name):
        raise _invalid(
            f"the encoding must be a name or a ketstream.Circuit, not {type(name).__name__}"
        )
    if options.pop("weights", None) is not None:
        raise _only_circuits_have_weights(name)
    if not isinstance(qubits, int | np.integer) or not 1 <= qubits <= max_qubits:
        raise _invalid(f"qubits must be an integer from 1 to {max_qubits}, not {qubits!r}")
    encoding = pb.Encoding(name=name, qubits=int(qubits))
    for option, value in options.items():
        if option not in _OPTIONS:
            own = ", ".join(OPTIONS.get(name, _OPTIONS)) or "none"
            raise _invalid(f"{name} has no option {option!r}; it takes {own}")
        convert, expected = _OPTIONS[option]
        with prefixed(f"{option}: "):
            refuse_trainable(value, "detach it, or make a circuit that has it as a weight")
            value = unwrap(value)
        if isinstance(value, np.ndarray | np.generic) and not value.ndim:
            value = value.item()  # Python's numbers, unlike NumPy's, never drop an imaginary part.
        try:
            if option == "entanglement" and isinstance(value, Mapping):
                value = _pairs_in(value, int(qubits))
            if value is not None:
                encoding.MergeFrom(pb.Encoding(**{option: convert(value)}))
        except InvalidInput:
            raise
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise _invalid(f"{option} must be {expected}, not {value!r}") from error
    return Template(pb.Batch(encoding=encoding), dtype)


_known_template = functools.lru_cache(maxsize=256, typed=True)(_new_template)


def template_for(
    name: Encoding,
    qubits: int | None,
    dtype: DTypeLike,
    options: Mapping[str, Any],
    max_qubits: int = MAX_QUBITS,
) -> Template:
    """Checks what the client itself depends on. The server checks the rest."""
    constant = CONSTANT_TYPES.issuperset(map(type, (name, qubits, dtype, *options.values())))
    make: Callable[..., Template] = _known_template if constant else _new_template
    return make(name, qubits, dtype, max_qubits, **options)
