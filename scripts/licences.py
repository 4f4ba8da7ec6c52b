"""Collects the licences of what is passed on with the server, from the toolchain's packages."""

import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

# These leave no library of their own, since they are compiled into the server.
COMPILED_IN = {"cuda-cccl", "cuda-cudart-static", "cuda-nvtx-dev"}


def collect(libraries: Iterable[Path], folder: Path) -> None:
    """Makes a folder for each package that has one of the libraries, and a list of them."""
    prefix = Path(sys.prefix).resolve()
    files = {path.resolve() for path in libraries}
    lines = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        name, own = package["name"], [prefix / each for each in package["files"]]
        if name not in COMPILED_IN and files.isdisjoint(own):
            continue
        # GCC's packages install their licence, and the others keep it beside their files.
        installed = [path.parent for path in own if "licenses" in path.parts]
        source = (installed or [Path(package["extracted_package_dir"], "info/licenses")])[0]
        shutil.copytree(source, folder / name)
        lines.append(
            f"{name} {package['version']} (build {package['build']}): {package['license']}\n"
        )
    heading = "These are conda-forge's packages, whose recipes name their sources.\n\n"
    (folder / "PACKAGES.txt").write_text(heading + "".join(lines))
