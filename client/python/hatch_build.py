"""Generates the code for Protocol Buffers messages whenever a wheel is built."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateMessages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        source = root / "src"
        paths = [f"-I{root / 'proto'}", f"-I{source}"]
        outputs = [f"--python_out={source}", f"--pyi_out={source}"]
        files = ["ketstream/v1/encoder.proto", "ketstream/_files/tensor.proto"]
        if protoc.main(["protoc", *paths, *outputs, *files]) != 0:
            raise RuntimeError("protoc failed")
        (source / "ketstream/v1/__init__.py").touch()
