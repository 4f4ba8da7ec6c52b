"""Copies programs into a folder that runs from anywhere.

`python -m scripts.stage FOLDER image|wheel` stages the release build.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from scripts import licences, private_libraries

ROOT = Path(__file__).resolve().parent.parent
# Within a build, and within a staged folder.
EMBEDDED = "lib/libketstream_embedded.so"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(programs: Sequence[Path]) -> list[Path]:
    """All that the programs are linked to, apart from the C library."""
    needed = {Path(path) for path in re.findall(r"=> (/\S+)", run("ldd", *programs))}
    return [path for path in needed if path.is_relative_to(ROOT)]


def stage(
    programs: Sequence[Path], folder: Path, embedded: Path | None = None, more_paths: str = ""
) -> list[Path]:
    """Fills bin/ with the programs and lib/ with their libraries, and returns the libraries.

    `embedded` is the library behind "local", which goes to lib/ too.
    """
    own = [embedded] if embedded else []
    libraries = libraries_of([*programs, *own])
    copies = []
    for name, files in [("bin", programs), ("lib", [*libraries, *own])]:
        (folder / name).mkdir(parents=True)
        copies += [Path(shutil.copy(file, folder / name)) for file in files]
    run(os.environ["STRIP"], *copies)
    run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/../lib{more_paths}", *copies)
    if own:
        its_own = [folder / "lib" / each.name for each in libraries_of(own)]
        private_libraries.rename(its_own, copies, os.environ["NM"])
    return libraries


def main(folder: Path, purpose: str) -> None:
    server, health = (ROOT / f"build-release/bin/ketstream-{name}" for name in ("server", "health"))
    if purpose == "wheel":
        # Where NVIDIA's wheel puts cuBLAS.
        libraries = stage(
            [server], folder, ROOT / "build-release" / EMBEDDED, ":$ORIGIN/../../nvidia/cu13/lib"
        )
    else:
        libraries = stage([server, health], folder)
        # The server loads these by name. NVIDIA's licence lets them be passed on only unchanged.
        for name in ["libcublas.so.13", "libcublasLt.so.13"]:
            libraries.append(Path(sysconfig.get_path("purelib"), "nvidia/cu13/lib", name))
            shutil.copy(libraries[-1], folder / "lib")
    licences.collect(libraries, folder / "licenses")
    shutil.copy(ROOT / "LICENSE", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
