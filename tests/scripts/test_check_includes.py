import shutil

import pytest

from scripts.check_includes import violations
from scripts.local_server import ROOT

pytestmark = pytest.mark.checkout


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("kernels/circuit/gates.h", '"kernels/compiler/code.h"'),
        ("kernels/cpu/jobs.cc", '"kernels/cuda/backend.h"'),
        ("kernels/operations/gram/gram.cc", '"server/runtime/engine.h"'),
        ("server/runtime/engine.cc", "<grpcpp/grpcpp.h>"),
        ("server/runtime/engine.cc", '"ketstream/v1/encoder.pb.h"'),
        ("server/wire/conversions.cc", '"server/flags.h"'),
        ("common/error.h", '"kernels/math/shape.h"'),
    ],
)
def test_an_include_against_the_direction_is_the_only_finding(tmp_path, file, header):
    for folder in ["common", "kernels", "server"]:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / file).open("a") as source:
        source.write(f"#include {header}\n")
    (found,) = violations(tmp_path)
    assert found.startswith(f"{file} includes {header[1:-1]},")
