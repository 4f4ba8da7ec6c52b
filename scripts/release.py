"""Makes and checks all the files of a release, in dist/release. It publishes nothing.

Run by `./dev release [BASE_IMAGE]`. docs/development.md lists the files and the checks.
"""

import email
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from ketstream import __version__
from scripts.stage import ROOT, run

RELEASE = ROOT / "dist/release"
# What the Python Package Index takes without a request for more.
MOST_WHEEL_BYTES = 100_000_000
PLATFORM_GLIBC = 2, 28


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"release: {complaint}")


def check_source() -> None:
    changes = run("git", "status", "--porcelain")
    require(not changes, f"the source archive would lack these changes:\n{changes}")
    tags = run("git", "tag", "--points-at", "HEAD", "--list", "v*").split()
    require(set(tags) <= {f"v{__version__}"}, f"the version is {__version__}, but the tag {tags}")
    changelog = (ROOT / "CHANGELOG.md").read_text()
    require(f"\n## {__version__}\n" in changelog, f"CHANGELOG.md has no section {__version__}")


def check_wheel(wheel: Path) -> None:
    require(wheel.stat().st_size <= MOST_WHEEL_BYTES, f"{wheel.name} is too large for the index")
    with zipfile.ZipFile(wheel) as package:
        names = package.namelist()
        (record,) = (each for each in names if each.endswith(".dist-info/METADATA"))
        metadata = email.message_from_bytes(package.read(record))
        listings = [package.read(each).decode() for each in names if each.endswith("/PACKAGES.txt")]
    require(metadata["Version"] == __version__, f"{wheel.name} has another version")
    require(metadata["License-File"], f"{wheel.name} lacks its licence's text")
    held = {each for listing in listings for each in re.findall(r"\): (.*)", listing)}
    undeclared = held - set(metadata["License-Expression"].split(" AND "))
    require(not undeclared, f"{wheel.name} doesn't declare the licences {undeclared}")
    if wheel.name.endswith("-any.whl"):
        return
    verdict = json.loads(run("auditwheel", "show", "--json", wheel))["overall_tag"]
    glibc = re.fullmatch(r"manylinux_(\d+)_(\d+)_x86_64", verdict)
    is_portable = glibc and tuple(map(int, glibc.groups())) <= PLATFORM_GLIBC
    require(is_portable, f"auditwheel gives {wheel.name} the tag {verdict}")


def make_packages() -> None:
    subprocess.check_call(["uv", "build", "--out-dir", RELEASE, "client/python"])
    every_gpu = os.environ | {"KETSTREAM_CUDA_ARCHITECTURES": "all"}
    server = ["uv", "build", "--wheel", "--out-dir", str(RELEASE), "server/python"]
    subprocess.check_call(server, env=every_gpu)
    (RELEASE / ".gitignore").unlink()
    for wheel in RELEASE.glob("*.whl"):
        check_wheel(wheel)
    subprocess.check_call(
        [
            "twine",
            "check",
            "--strict",
            *RELEASE.glob("*.whl"),
            RELEASE / f"ketstream-{__version__}.tar.gz",
        ]
    )


def make_image(base: str) -> None:
    """The wheel's build stands in for the Dockerfile's first stage, which saves compiling."""
    name = f"localhost/ketstream:{__version__}"
    with tempfile.TemporaryDirectory(dir=ROOT / "dist") as staged:
        stage = ["--environment=default", "stage", f"{staged}/opt/ketstream", "all", "image"]
        subprocess.check_call(["./dev", *stage])
        options = [f"--build-context=build={staged}", f"--tag={name}", "--format=docker"]
        options += [f"--label=org.opencontainers.image.version={__version__}"]
        options += [f"--build-arg=BASE={base}"] if base else []
        subprocess.check_call(["buildah", "build", *options, "."])
    archive = RELEASE / f"ketstream-image-{__version__}.tar"
    subprocess.check_call(["buildah", "push", name, f"docker-archive:{archive}:{name}"])


def make_chart() -> None:
    subprocess.check_call(["helm", "package", "deploy/helm", "--destination", RELEASE])
    chart = RELEASE / f"ketstream-{__version__}.tgz"
    require(chart.exists(), "the chart has another version")


def write_checksums() -> None:
    lines = []
    for path in sorted(RELEASE.iterdir()):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(f"{digest}  {path.name}\n")
    (RELEASE / "SHA256SUMS").write_text("".join(lines))
    print("".join(lines), end="")


def main(base_image: str = "") -> None:
    os.chdir(ROOT)
    require(shutil.which("buildah"), "the image needs buildah, which Debian and Ubuntu package")
    check_source()
    shutil.rmtree(RELEASE, ignore_errors=True)
    RELEASE.mkdir(parents=True)
    source = RELEASE / f"ketstream-source-{__version__}.tar.gz"
    run("git", "archive", f"--prefix=ketstream-{__version__}/", "--output", source, "HEAD")
    make_chart()
    make_packages()
    make_image(base_image)
    write_checksums()


if __name__ == "__main__":
    main(*sys.argv[1:])
