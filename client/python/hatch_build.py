"""Generates the modules for Protocol Buffers messages whenever a wheel is built."""

import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# protoc's own modules refuse any runtime that is older than protoc. These work with all.
MODULE = """\
# Generated from {name}.
from google.protobuf import descriptor_pool as _pool
from google.protobuf.internal import builder as _builder

DESCRIPTOR = _pool.Default().AddSerializedFile({serialized!r})
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""


def generate(package: Path) -> None:
    source = package / "src"
    # A source distribution has a copy of the repository's folder.
    proto = package / "proto" if (package / "PKG-INFO").exists() else package.parents[1] / "proto"
    files = ["ketstream/v1/encoder.proto", "ketstream/_files/tensor.proto"]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--descriptor_set_out={folder}/set", f"--pyi_out={source}"]
        if protoc.main(["protoc", f"-I{proto}", f"-I{source}", *outputs, *files]) != 0:
            raise RuntimeError("protoc failed")
        described = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "set").read_bytes())
    for file in described.file:
        text = MODULE.format(name=file.name, serialized=file.SerializeToString())
        (source / file.name.replace(".proto", "_pb2.py")).write_text(text)
    (source / "ketstream/v1/__init__.py").touch()


class GenerateMessages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate(Path(self.root).resolve())
