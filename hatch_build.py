"""Puts the client and the server into one wheel, for `pip install` of the repository itself."""

import platform
import runpy
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.core import load_toml
from hatchling.metadata.plugin.interface import MetadataHookInterface

HAS_SERVER = (platform.system(), platform.machine()) == ("Linux", "x86_64")


class ClientsMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        client = load_toml(f"{self.root}/client/python/pyproject.toml")["project"]
        client["optional-dependencies"]["server"] = []
        if HAS_SERVER:
            server = load_toml(f"{self.root}/server/python/pyproject.toml")["project"]
            client["license"] = server["license"]
        metadata.update({name: client[name] for name in metadata["dynamic"] if name in client})


class BuildBoth(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        client, server = root / "client/python", root / "server/python"
        runpy.run_path(str(client / "hatch_build.py"))["generate"](client)
        if HAS_SERVER:
            # This wheel is installed where it is built, so it needs only this machine's GPU.
            has_gpu = subprocess.getstatusoutput("nvidia-smi --list-gpus")[0] == 0
            add_server = runpy.run_path(str(server / "hatch_build.py"))["add_server"]
            add_server(root, build_data, "native" if has_gpu else "none")
