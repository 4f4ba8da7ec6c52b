"""JAX's compiled programs call "local" with no Python in a step."""

import importlib
import re
import sys

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT
from tests.support.circuits import layers, weights_for
from tests.support.tools import TOOLCHAIN, run

jax = pytest.importorskip("jax")
kj = importlib.import_module("ketstream.jax")

LOCAL, CIRCUIT = ketstream.Client("local"), layers(3, 2)
X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
W = weights_for(CIRCUIT).astype(np.float32)


def loss(w, x, **options):
    return kj.expect(LOCAL, x, CIRCUIT, observables=["Z0", "X2"], weights=w, **options).sum()


def test_gradient_of_a_vmap_is_two_custom_calls_of_one_batch_each():
    step = jax.jit(jax.value_and_grad(lambda w: jax.vmap(loss, (None, 0))(w, X).sum()))
    text = step.lower(W).as_text()
    assert "callback" not in text
    calls = re.findall(r"custom_call @ketstream\(.*: \(tensor<12xf32>, tensor<5x3xf32>", text)
    assert len(calls) == text.count("@ketstream(") == 2
    np.testing.assert_allclose(step(W)[1], jax.grad(loss)(W, X), atol=1e-5)


def test_step_runs_none_of_the_packages_python():
    step, seen = jax.jit(jax.grad(loss)), []
    step(W, X).block_until_ready()
    sys.setprofile(lambda frame, *_: seen.append(frame.f_globals["__name__"]))
    try:
        step(W, X).block_until_ready()
    finally:
        sys.setprofile(None)
    assert seen
    assert [each for each in seen if each.startswith("ketstream")] == []


def test_bad_values_and_timeouts_are_errors_and_the_next_step_works():
    step = jax.jit(loss)
    for arguments, words in [
        ((W, X * [1, np.nan, 1]), "row 0, column 1"),
        ((W * np.nan, X), "weight"),
    ]:
        with pytest.raises(Exception, match=words):
            step(*arguments).block_until_ready()
        assert np.isfinite(step(W, X))
    wide = layers(22, 200)
    endless = jax.jit(
        lambda x: kj.expect(
            LOCAL, x, wide, observables="Z0", weights=weights_for(wide), timeout=0.2
        )
    )
    with pytest.raises(Exception, match=r"timed out after 0\.2 s"):
        endless(np.ones((9999, 22), np.float32)).block_until_ready()


def test_narrow_and_integer_rows_are_widened_without_64_bit_types():
    for rows, encoding in [
        (np.array([3, 2**25 + 1], np.int32), "basis"),
        (np.array([[1, 2]], np.int8), "angle"),
        (np.array([[True, False]]), "angle"),
    ]:
        options = {"qubits": 26 if encoding == "basis" else 2, "observables": "Z0"}
        found = jax.jit(lambda x, e=encoding, o=options: kj.expect(LOCAL, x, e, **o))(rows)
        np.testing.assert_allclose(found, LOCAL.expect(rows, encoding, **options), atol=1e-6)
    found = jax.jit(lambda z, y: kj.gram(LOCAL, z, "amplitude", against=y))(X * 1j + 1, X[:2])
    np.testing.assert_allclose(found, LOCAL.gram(X * 1j + 1, "amplitude", against=X[:2]), atol=1e-6)


def test_long_batches_and_those_that_need_python_are_right_too():
    wide, seen = layers(15), []
    x, w = np.random.default_rng(1).normal(size=(40, 15)), weights_for(wide)
    for options in [{}, {"engine": "cpu"}, {"progress": lambda *each: seen.append(each)}]:
        found = jax.jit(lambda x, o=options: kj.gram(LOCAL, x, wide, weights=w, **o))(x / 9)
        np.testing.assert_allclose(found, LOCAL.gram(x / 9, wide, weights=w), atol=1e-4)
    assert seen[-1] == (1600, 1600)


# Each of our structs with XLA's, and then each of our fields with XLA's.
STRUCTS = """
Extension Extension_Base type:type next:next
Version Api_Version major:major_version minor:minor_version
Metadata Metadata version:api_version traits:traits
MetadataExtension Metadata_Extension metadata:metadata
Text ByteSpan data:ptr size:len
Buffer Buffer type:dtype data:data rank:rank dimensions:dims
Buffers Args count:size kinds:types each:args
Buffers Rets count:size kinds:types each:rets
Attributes Attrs count:size kinds:types names:names values:attrs
ErrorArguments Error_Create_Args message:message code:errc
StreamArguments Stream_Get_Args context:ctx stream:stream
Api Api version:api_version create_error:XLA_FFI_Error_Create get_stream:XLA_FFI_Stream_Get
CallFrame CallFrame api:api context:ctx operands:args results:rets attributes:attrs
"""


@pytest.mark.checkout
def test_structs_are_laid_out_as_in_jaxlibs_header(tmp_path):
    checks = [
        f"offsetof({ours}, {field}) == offsetof(XLA_FFI_{theirs}, {their_field})"
        for ours, theirs, *fields in map(str.split, STRUCTS.strip().splitlines())
        for field, their_field in (each.split(":") for each in fields)
    ] + [
        "Extension::kMetadata == XLA_FFI_Extension_Metadata",
        "Buffer::kFloat32 == XLA_FFI_DataType_F32",
        "Attributes::kText == XLA_FFI_AttrType_STRING",
    ]
    (source := tmp_path / "check.cc").write_text(
        '#include "server/embedded/xla_abi.h"\n#include "xla/ffi/api/c_api.h"\n'
        "using namespace ketstream::embedded::xla;\n"
        + "".join(f"static_assert({each});\n" for each in checks)
    )
    compiler = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-c++"
    assert run(compiler, "-fsyntax-only", f"-I{ROOT}", f"-I{jax.ffi.include_dir()}", source) == ""
