"""Show the versions, the driver, the GPUs and the engines, and check a state on each engine."""

import argparse
import functools
import importlib.metadata
import os
import platform
import shutil
import subprocess

import numpy as np

from ketstream import __version__
from ketstream._client import Client
from ketstream._errors import Error
from ketstream._versions import SUPPORTED
from ketstream.v1 import encoder_pb2 as pb

_ALWAYS_NEEDED = "numpy", "grpcio", "protobuf"
_ANGLES = np.linspace(0.1, 1.0, 10)
_TOLERANCE = 1e-12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --server or $KETSTREAM_SERVER, it checks the address local."
    parser.set_defaults(server=os.environ.get("KETSTREAM_SERVER") or "local")


def run(client: Client, arguments: argparse.Namespace) -> None:
    print(f"Ketstream {__version__}, Python {platform.python_version()}, {platform.platform()}")
    faults = _show_packages()
    gpus = _show_gpus()
    print(f"\nEngines at {arguments.server}", flush=True)
    server = client.describe(timeout=arguments.timeout)
    is_local = arguments.server == "local"
    for device in server.devices:
        try:
            outcome = _check(client, device.name, arguments.timeout)
        except Error as error:
            outcome = f"FAILED: {error}"
            faults.append(f"the engine {device.name} failed")
        print(f"  {device.name}: {device.model}, version {server.version}; {outcome}")
        if is_local:
            print(f"    used for {_use_of(device, server)}")
    if is_local and not any(each.uuid for each in server.devices):
        try:
            _check(client, "cuda:0", arguments.timeout)
        except Error as error:
            print(f"  no GPU is used: {str(error).removeprefix('batch 0: ')}")
        # Either variable means that the user has chosen the devices.
        if gpus and not {"KETSTREAM_DEVICES", "CUDA_VISIBLE_DEVICES"} & set(os.environ):
            faults.append("this machine has a GPU that can't be used")
    if faults:
        raise Error("; ".join(faults), cause="doctor")
    print("\nNo fault was found.")


def _show_packages() -> list[str]:
    """Imports none of them, which would take many seconds. Returns the faults."""
    print("\nPackages")
    bounds = {each.distribution: each for each in SUPPORTED.values()}
    faults, missing = [], []
    for name in [*_ALWAYS_NEEDED, "ketstream-server", "cuda-bindings", *bounds]:
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            missing.append(name)
            continue
        is_supported = name not in bounds or bounds[name].allow(version)
        print(f"  {name} {version}" + ("" if is_supported else f"; it should be {bounds[name]}"))
        faults += [] if is_supported else [f"{name} {version} isn't supported"]
    if missing:
        print(f"  not installed, and needed only for their extras: {', '.join(missing)}")
    return faults


def _show_gpus() -> bool:
    """Returns whether this machine has any."""
    print("\nGPUs of this machine")
    program = shutil.which("nvidia-smi")
    if program is None:
        print("  none: NVIDIA's driver isn't installed, since there is no nvidia-smi")
        return False
    fields = "index,name,memory.total,compute_cap,driver_version"
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode != 0:
        print(f"  none: nvidia-smi says: {(listing.stdout + listing.stderr).strip()}")
        return False
    for line in listing.stdout.splitlines():
        print("  {}: {}, {}, compute capability {}, driver {}".format(*line.split(", ")))
    return bool(listing.stdout.strip())


def _check(client: Client, engine: str, timeout: float | None) -> str:
    """Holds a product state against NumPy's."""
    expected = functools.reduce(np.kron, np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)[::-1])
    found = client.encode([_ANGLES], "angle", engine=engine, timeout=timeout)
    error = np.abs(found[0] - expected).max()
    if not error <= _TOLERANCE:
        raise Error(f"its state is wrong by {error:.1e}", cause="doctor")
    return f"a state of {len(_ANGLES)} qubits is right to {_TOLERANCE:.0e}"


def _use_of(device: pb.Device, server: pb.DescribeResponse) -> str:
    if len({bool(each.uuid) for each in server.devices}) == 1:
        return "every call" if not device.uuid else "every call, since KETSTREAM_DEVICES has no CPU"
    if device.uuid:
        return (
            "arrays on this GPU, and calls that a GPU would make quicker, with its copies counted"
        )
    return "small calls on host arrays, for which a GPU's copies would cost more than they save"
