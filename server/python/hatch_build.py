"""Builds the server into the package ketstream_server whenever a wheel is built."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def add_server(repository: Path, build_data: dict[str, Any], architectures: str = "all") -> None:
    """$KETSTREAM_CUDA_ARCHITECTURES overrides `architectures`, which scripts/stage.py lists."""
    folder = repository / "build-release/ketstream_server"
    shutil.rmtree(folder, ignore_errors=True)
    architectures = os.environ.get("KETSTREAM_CUDA_ARCHITECTURES") or architectures
    environment = "--environment=cpu" if architectures == "none" else "--environment=default"
    command = ["bash", "dev", environment, "stage", str(folder), architectures, "wheel"]
    subprocess.run(command, check=True, cwd=repository)
    (folder / "__init__.py").write_text(
        '"""Holds the server for `ketstream serve`, and its engines as a library."""\n'
    )
    build_data["force_include"][str(folder)] = folder.name
    # The toolchain's glibc is 2.28, and every other library is in the folder.
    build_data.update(pure_python=False, tag="py3-none-manylinux_2_28_x86_64")


class SameClient(MetadataHookInterface):
    """Makes pip install the client and the server in one version."""

    def update(self, metadata: dict[str, Any]) -> None:
        metadata["dependencies"] = [f"ketstream=={metadata['version']}"]


class BuildServer(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        add_server(Path(self.root).resolve().parents[1], build_data)
