"""Calls Python from a compiled program, with NumPy's arrays.

jax.pure_callback first puts the arguments on JAX's CPU device. That copy waits for a thread of the
pool in which the program itself runs, which on a machine with few cores never comes free. So this
emits the callback that lies beneath it. The two private names are covered by the bounds on JAX's
version, and if one goes, the import fails.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax._src.callback import _callback_op_sharding
from jax._src.config import enable_x64
from jax.interpreters import mlir

from ketstream._errors import InvalidInput
from ketstream._types import Array


def emit(context: Any, operands: Sequence[Any], call: Callable[..., Sequence[Array]]) -> Any:
    """Under shard_map each device makes the call. In any other sharded program, one device does."""
    module = context.module_context
    try:
        sharding = _callback_op_sharding(module.axis_context, None, context.avals_out)
    except NotImplementedError:
        raise InvalidInput(
            "ketstream.jax works under shard_map only if all of the mesh's axes are manual",
            cause="unsupported_transform",
        ) from None
    results, _, emitted = mlir.emit_python_callback(
        context,
        call,
        None,
        list(operands),
        context.avals_in,
        context.avals_out,
        has_side_effect=False,
        sharding=sharding,
    )

    # JAX rounds a callback's results to 32 bits unless its thread has 64-bit types. The caller's
    # `with jax.enable_x64()` doesn't reach that thread.
    def keeping_precision(*arrays: Array) -> Any:
        with enable_x64(True):
            return emitted(*arrays)

    if emitted is not None:
        module.host_callbacks[module.host_callbacks.index(emitted)] = keeping_precision
    return results
