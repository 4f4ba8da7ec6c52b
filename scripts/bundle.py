"""Packs a build into dist/bundle, which runs from any folder of a GPU host that has no network."""

import lzma
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from scripts.stage import EMBEDDED, ROOT, stage

BUNDLE = ROOT / "dist/bundle"
MAX_MIB = 40


def pack_programs(build: Path, archive: Path) -> None:
    # Several programs hold the same kernels, which a long dictionary stores once.
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 64 << 20}]
    with (
        tempfile.TemporaryDirectory() as folder,
        lzma.open(archive, "wb", filters=filters) as packed,
        tarfile.open(fileobj=packed, mode="w|") as tar,
    ):
        stage(list((build / "bin").iterdir()), Path(folder), build / EMBEDDED)
        for name in ["bin", "lib"]:
            tar.add(Path(folder, name), name)


def main(preset: str) -> int:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    BUNDLE.mkdir(parents=True)
    build = ROOT / ("build" if preset == "default" else f"build-{preset}")
    pack_programs(build, BUNDLE / "programs.tar.xz")
    (wheel,) = (ROOT / "build/python").glob("*.whl")
    shutil.copy(wheel, BUNDLE)
    with zipfile.ZipFile(wheel) as package:
        package.extractall(BUNDLE / "python")
    others = shutil.ignore_patterns("__pycache__", "*.cc", "*.cu", "*.h", "CMakeLists.txt")
    for folder in ["benchmarks", "docs", "examples", "scripts", "tests"]:
        shutil.copytree(ROOT / folder, BUNDLE / folder, ignore=others)
    for file in ["LICENSE", "README.md", "pyproject.toml"]:
        shutil.copy(ROOT / file, BUNDLE)
    (BUNDLE / "scripts/run-bundle").rename(BUNDLE / "run")

    size = sum(file.stat().st_size for file in BUNDLE.rglob("*") if file.is_file()) / 2**20
    print(f"{BUNDLE.relative_to(ROOT)}: {size:.1f} MiB, of {MAX_MIB} at most")
    return 0 if size < MAX_MIB else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
