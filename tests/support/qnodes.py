"""Holds a QNode on ketstream.qubit against the same on default.qubit."""

import numpy as np
import pennylane as qml


def on_both(function, wires=None, server=None, **options):
    """The QNodes on ketstream.qubit and on default.qubit."""
    devices = (
        qml.device("ketstream.qubit", wires=wires, server=server),
        qml.device("default.qubit", wires=wires),
    )
    return [qml.QNode(function, each, **options) for each in devices]


def assert_same(found, expected, tolerance=1e-10):
    """In nesting, framework, shape, type and values."""
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
        return
    assert qml.math.get_interface(found) == qml.math.get_interface(expected)
    found, expected = (np.asarray(qml.math.unwrap([each])[0]) for each in (found, expected))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def check(function, *arguments, tolerance=1e-10, **options):
    ours, theirs = on_both(function, **options)
    assert_same(ours(*arguments), theirs(*arguments), tolerance)
