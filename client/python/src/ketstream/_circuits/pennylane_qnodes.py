"""What a QNode adds to its function: a device, shots and transforms.

Each is taken only if its effect on the state is known exactly, and is otherwise refused by name.
"""

from typing import Any

import pennylane as qml

from ketstream._circuits.pennylane_tracing import explained
from ketstream._errors import bad_circuit, prefixed

_REMEDY = "to import the gates alone, pass the QNode's `func`"

# By class, since a noise model makes a subclass of the device that it is added to.
_EXACT_DEVICES = {
    *("DefaultQubit", "DefaultMixed", "ReferenceQubit"),
    *("LightningQubit", "LightningGPU", "LightningKokkos"),
}

# With their default options these leave the state as it is, so they needn't be run.
_NEUTRAL = {
    each.tape_transform
    for each in [
        qml.compile,
        qml.defer_measurements,
        qml.transforms.broadcast_expand,
        qml.transforms.cancel_inverses,
        qml.transforms.combine_global_phases,
        qml.transforms.commute_controlled,
        qml.transforms.merge_rotations,
        qml.transforms.remove_barrier,
        qml.transforms.split_non_commuting,
        qml.transforms.split_to_single_terms,
    ]
}
# These make one tape of one, read no angle, and leave the result as it is. So they are run.
_APPLIED = {
    each.tape_transform
    for each in [qml.map_wires, qml.transforms.decompose, qml.transforms.undo_swaps]
}
_NOISE = {qml.noise.add_noise.tape_transform, qml.noise.insert.tape_transform}


def check_device(node: Any) -> None:
    device = node.device
    kind = type(device)
    if kind.__name__ not in _EXACT_DEVICES or not kind.__module__.startswith("pennylane"):
        raise bad_circuit(
            f"the QNode's device, {device.name} ({kind.__name__}), is not known to be exact and "
            f"free of noise; {_REMEDY}"
        )
    if getattr(device, "readout_err", None):
        raise bad_circuit(f"the QNode's device has readout noise, which a circuit can't; {_REMEDY}")
    if node.shots:
        raise bad_circuit(f"the QNode has shots, but a circuit's results are exact; {_REMEDY}")
    # Renumbering the wires would give the right state, but observables would then name others.
    wires = list(device.wires or ())
    if wires != list(range(len(wires))):
        raise bad_circuit(
            f"the QNode's device has the wires {str(wires)[:200]}, but a circuit's wire order is "
            f"0, 1, 2 and so on; {_REMEDY}"
        )


def transformed(node: Any, tape: Any) -> Any:
    """The tape that the QNode would hand to its device."""
    pipeline = list(node.compile_pipeline)
    # A transform's preparatory step comes before it in the pipeline, so this names the last.
    for each in reversed(pipeline):
        function = each.tape_transform
        name = getattr(function, "__name__", each.pass_name)
        if function in _NOISE:
            raise bad_circuit(
                f"the QNode's transform {name} adds noise, which a circuit can't have; {_REMEDY}"
            )
        has_options = bool(each.args or each.kwargs)
        if function not in _APPLIED and (function not in _NEUTRAL or has_options):
            options = " with options" if function in _NEUTRAL else ""
            raise bad_circuit(f"the QNode's transform {name}{options} can't be imported; {_REMEDY}")
    for each in pipeline:
        if each.tape_transform in _APPLIED:
            with prefixed(f"the QNode's transform {each.tape_transform.__name__}: "), explained(""):
                (tape,), _ = each(tape)
    return tape
