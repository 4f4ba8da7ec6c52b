"""The device `qml.device("ketstream.qubit")`, which PennyLane finds by its entry point.

_execution takes each tape through these modules in turn:

    _preparing     defers mid-circuit measurements, and resolves dynamic wires
    _structure     splits it into its structure, which is a key, and the values of its parameters
    _wires         numbers its wires
    _programs      gives the structure's Circuit, from a cache
    _simulation    runs that on the values, through one of _frameworks, so gradients reach them
    _exact, _shots make the measurements' results
"""

from ketstream._errors import needs_extra
from ketstream._versions import check_version

with needs_extra("pennylane", "ketstream.qubit"):
    check_version("pennylane")

    from ketstream.pennylane._device import KetstreamQubit

__all__ = ["KetstreamQubit"]
