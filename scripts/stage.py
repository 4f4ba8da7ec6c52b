"""Copies programs into a folder that runs from anywhere.

`python -m scripts.stage FOLDER image|wheel ARCHITECTURES` builds the programs, and stages them. The
architectures are CMake's, such as `90` or `native`; `all` or nothing; or `none`, for no CUDA.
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


def built(architectures: str, targets: Sequence[str]) -> Path:
    """Returns the build's folder."""
    preset = "cpu" if architectures == "none" else "release"
    options = ["--log-level=WARNING", "-DKETSTREAM_TESTS=OFF"]
    if architectures not in ("", "all", "none"):
        options.append(f"-DCMAKE_CUDA_ARCHITECTURES={architectures}")
    subprocess.check_call(["cmake", "--preset", preset, *options], cwd=ROOT)
    subprocess.check_call(["cmake", "--build", "--preset", preset, "--target", *targets], cwd=ROOT)
    return ROOT / f"build-{preset}"


def main(folder: Path, purpose: str, architectures: str) -> None:
    if purpose == "wheel":
        build = built(architectures, ["ketstream-server", "ketstream_library"])
        # Where NVIDIA's wheel puts cuBLAS.
        beside = ":$ORIGIN/../../nvidia/cu13/lib"
        libraries = stage([build / "bin/ketstream-server"], folder, build / EMBEDDED, beside)
    else:
        programs = ["ketstream-server", "ketstream-health"]
        build = built(architectures, programs)
        libraries = stage([build / "bin" / each for each in programs], folder)
        # The server loads these by name. NVIDIA's licence lets them be passed on only unchanged.
        for name in ["libcublas.so.13", "libcublasLt.so.13"] * (architectures != "none"):
            libraries.append(Path(sysconfig.get_path("purelib"), "nvidia/cu13/lib", name))
            shutil.copy(libraries[-1], folder / "lib")
    licences.collect(libraries, folder / "licenses")
    shutil.copy(ROOT / "LICENSE", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
