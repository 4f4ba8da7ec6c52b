"""Generates the protocol's messages, as ketstream.v1, whenever a wheel is built."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateMessages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        source = root / "src"
        arguments = [f"-I{root / 'proto'}", f"--python_out={source}", f"--pyi_out={source}"]
        if protoc.main(["protoc", *arguments, "ketstream/v1/encoder.proto"]) != 0:
            raise RuntimeError("protoc failed")
        (source / "ketstream/v1/__init__.py").touch()
