"""Packs a build into dist/bundle, which runs from any folder of a GPU host that has no network."""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from scripts.stage import ROOT, run, stage

BUNDLE = ROOT / "dist/bundle"
MAX_MIB = 40


def pack_programs(build: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stage(list((build / "bin").iterdir()), Path(folder))
        run("tar", "--create", "--gzip", "--file", archive, "--directory", folder, "bin", "lib")


def main(preset: str) -> int:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    BUNDLE.mkdir(parents=True)
    build = ROOT / ("build" if preset == "default" else f"build-{preset}")
    pack_programs(build, BUNDLE / "programs.tar.gz")
    (wheel,) = (ROOT / "build/python").glob("*.whl")
    shutil.copy(wheel, BUNDLE)
    with zipfile.ZipFile(wheel) as package:
        package.extractall(BUNDLE / "python")
    others = shutil.ignore_patterns("__pycache__", "*.cc", "*.cu", "*.h", "CMakeLists.txt")
    for folder in ["examples", "scripts", "tests"]:
        shutil.copytree(ROOT / folder, BUNDLE / folder, ignore=others)
    for file in ["LICENSE", "pyproject.toml"]:
        shutil.copy(ROOT / file, BUNDLE)
    (BUNDLE / "scripts/run-bundle").rename(BUNDLE / "run")

    size = sum(file.stat().st_size for file in BUNDLE.rglob("*") if file.is_file()) / 2**20
    print(f"{BUNDLE.relative_to(ROOT)}: {size:.1f} MiB, of {MAX_MIB} at most")
    return 0 if size < MAX_MIB else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
