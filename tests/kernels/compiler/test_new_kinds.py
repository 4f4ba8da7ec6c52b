"""A kind that some backend doesn't handle must fail to compile. Each test plants one."""

import shutil
import subprocess

import pytest

from scripts.local_server import ROOT
from tests.support.tools import TOOLCHAIN

pytestmark = pytest.mark.checkout

# The header, a piece of it and what that becomes, a source that must refuse it, and the complaint.
PLANTED = {
    "gate": (
        "kernels/circuit/gates.h",
        "kZ, kSwap }",
        "kZ, kSwap, kPlanted }",
        "kernels/compiler/chain.cc",
        "'kPlanted' not handled in switch",
    ),
    "form of gate, for states": (
        "kernels/circuit/gates.h",
        "  kSwap,\n};",
        "  kSwap,\n  kPlanted,\n};",
        "kernels/compiler/lower.cc",
        "'kPlanted' not handled in switch",
    ),
    "form of gate, for chains": (
        "kernels/circuit/gates.h",
        "  kSwap,\n};",
        "  kSwap,\n  kPlanted,\n};",
        "kernels/compiler/chain.cc",
        "'kPlanted' not handled in switch",
    ),
    "function": (
        "kernels/circuit/functions.h",
        "  kSign,\n",
        "  kSign,\n  kPlanted,\n",
        "kernels/compiler/row_gradients.h",
        "'kPlanted' not handled in switch",
    ),
    "family": (
        "kernels/encodings/program.h",
        "using Family = std::variant<",
        "struct Planted { bool qubit0_is_high; };\nusing Family = std::variant<Planted, ",
        "kernels/backend/features.cc",
        "no matching function for call to 'FeaturesFor",
    ),
    "role": (
        "build/proto/ketstream/v1/encoder.pb.h",
        "  ROLE_UNSPECIFIED = 0,\n",
        "  ROLE_UNSPECIFIED = 0,\n  ROLE_PLANTED = 99,\n",
        "server/wire/conversions.cc",
        "'ROLE_PLANTED' not handled in switch",
    ),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_new_kind_does_not_compile_until_it_is_handled(kind, tmp_path):
    header, before, after, source, complaint = PLANTED[kind]
    for folder in ["common", "kernels", "server", "build/proto/ketstream"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    text = (ROOT / header).read_text()
    assert text.count(before) == 1
    (tmp_path / header).write_text(text.replace(before, after))
    command = [TOOLCHAIN / "bin/x86_64-conda-linux-gnu-c++", "-std=c++20", "-fsyntax-only"]
    command += ["-Werror=switch", "-I.", "-Ibuild/proto", f"-isystem{TOOLCHAIN}/include"]
    command += ['-DKETSTREAM_VERSION="0"', "-xc++", source]
    result = subprocess.run(
        command, cwd=tmp_path, env={"LC_ALL": "C"}, capture_output=True, text=True
    )
    assert complaint in result.stderr
