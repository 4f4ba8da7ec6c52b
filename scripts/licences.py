"""Collects the licences of what is passed on with the server, from the toolchain's packages."""

import importlib.metadata
import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

# These wheels of NVIDIA's leave no library of their own, since they are compiled into the server.
COMPILED_IN = {"nvidia-cuda-cccl", "nvidia-cuda-runtime", "nvidia-nvtx"}


class Package(NamedTuple):
    name: str
    version: str
    # An SPDX expression.
    licence: str
    # The folder with the licence's text.
    texts: Path


def _conda_packages(files: set[Path]) -> Iterator[Package]:
    prefix = Path(sys.prefix).resolve()
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        own = [prefix / each for each in package["files"]]
        if files.isdisjoint(own):
            continue
        # GCC's packages install their licence, and the others keep it beside their files.
        installed = [path.parent for path in own if "licenses" in path.parts]
        texts = (installed or [Path(package["extracted_package_dir"], "info/licenses")])[0]
        version = f"{package['version']} (conda-forge's build {package['build']})"
        yield Package(package["name"], version, package["license"], texts)


def _nvidia_wheels(files: set[Path]) -> Iterator[Package]:
    for wheel in importlib.metadata.distributions():
        if not wheel.name.startswith("nvidia-"):
            continue
        own = [Path(each.locate()).resolve() for each in wheel.files or []]
        if wheel.name in COMPILED_IN or not files.isdisjoint(own):
            texts = next(path.parent for path in own if path.parent.name == "licenses")
            version = f"{wheel.version} (NVIDIA's wheel)"
            yield Package(wheel.name, version, wheel.metadata["License-Expression"], texts)


def packages_of(libraries: Iterable[Path]) -> list[Package]:
    """The packages that have one of the libraries, or are compiled into the server."""
    files = {path.resolve() for path in libraries}
    return sorted([*_conda_packages(files), *_nvidia_wheels(files)])


def collect(libraries: Iterable[Path], folder: Path) -> None:
    """Makes a folder for each of those packages, and a list of them."""
    lines = ["The recipes of conda-forge's packages name their sources.\n\n"]
    for package in packages_of(libraries):
        shutil.copytree(package.texts, folder / package.name)
        lines.append(f"{package.name} {package.version}: {package.licence}\n")
    (folder / "PACKAGES.txt").write_text("".join(lines))
