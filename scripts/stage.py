"""Copies programs into a folder that runs from anywhere.

`python -m scripts.stage FOLDER` stages the release build, for the container image.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def stage(programs: Sequence[Path], folder: Path) -> None:
    """Fills bin/, and lib/ with all of their libraries but the C library and the driver."""
    needed = {Path(path) for path in re.findall(r"=> (/\S+)", run("ldd", *programs))}
    libraries = [path for path in needed if path.is_relative_to(ROOT)]
    for name, files in [("bin", programs), ("lib", libraries)]:
        (folder / name).mkdir(parents=True)
        for file in files:
            copy = shutil.copy(file, folder / name)
            run(os.environ["STRIP"], copy)
            run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", copy)


def main(folder: Path) -> None:
    stage([ROOT / f"build-release/bin/ketstream-{name}" for name in ("server", "health")], folder)
    # The server loads these by name. NVIDIA's licence lets them be passed on only unchanged.
    for name in ["libcublas.so.13", "libcublasLt.so.13"]:
        shutil.copy(Path(sys.prefix, "lib", name), folder / "lib")
    shutil.copy(ROOT / "LICENSE", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
