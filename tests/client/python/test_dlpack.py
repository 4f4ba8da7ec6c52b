"""What needs no GPU of how states are handed to frameworks."""

import ctypes
import gc
import struct
import types
import weakref

import numpy as np
import pytest

import ketstream
from ketstream._shared import dlpack
from tests.conftest import has_gpu


def test_capsule_keeps_its_owner_until_the_consumer_is_done():
    torch = pytest.importorskip("torch")
    owner = np.arange(6, dtype=np.complex64)
    alive = weakref.ref(owner)
    capsule = dlpack.capsule(owner, owner.ctypes.data, (2, 3), owner.dtype, (1, 0))
    row = torch.from_dlpack(capsule)[1]
    assert row.data_ptr() == owner[3:].ctypes.data
    del owner, capsule
    gc.collect()
    assert row.tolist() == [3, 4, 5]
    assert alive() is not None
    del row
    assert alive() is None


def test_view_describes_its_rows_and_device():
    slot, gpu = types.SimpleNamespace(pointer=4096), types.SimpleNamespace(ordinal=3)
    view = ketstream.CudaArray(slot, gpu, (10, 4), np.dtype("complex128"))[2:][1:-2]
    interface = view.__cuda_array_interface__
    assert (interface["data"], interface["shape"]) == ((4096 + 3 * 64, False), (5, 4))
    capsule = view.__dlpack__(stream=1, max_version=(1, 0))
    tensor = ctypes.string_at(dlpack._contents(capsule, b"dltensor"), 20)
    # The data, the device's type and number, and the dimensions.
    assert struct.unpack("Piii", tensor) == (4096 + 3 * 64, 2, 3, 2)
    with pytest.raises(TypeError, match=r"call \.numpy\(\)"):
        np.asarray(view)


def test_gpu_is_named_as_the_server_names_it_under_mig(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from ketstream._shared import gpu as module

    uuid_of = lambda byte: lambda _: (0, types.SimpleNamespace(bytes=byte * 16))  # noqa: E731
    names = ["cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDevicePrimaryCtxRetain"]
    # As in cuda-bindings 12.9, where the plain name gives the whole card's.
    driver = dict.fromkeys(names, lambda *_: (0, 1))
    driver |= {"cuDeviceGetUuid": uuid_of(b"\xaa"), "cuDeviceGetUuid_v2": uuid_of(b"\xbb")}
    monkeypatch.setattr(module, "driver", types.SimpleNamespace(**driver))
    assert module.Gpu(0).uuid == "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_cuda_without_a_gpu_says_what_to_do(client):
    with pytest.raises(ketstream.InvalidInput, match=r"can't use a GPU.*Leave out device"):
        client.encode(1, "basis", 1, device="cuda")
