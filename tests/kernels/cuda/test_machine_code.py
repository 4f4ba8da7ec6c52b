"""What the CUDA compiler makes of the circuits' kernels, also for cards that the tests lack."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from scripts.local_server import ROOT
from tests.support.tools import TOOLCHAIN, run

pytestmark = pytest.mark.checkout

KERNEL = """
#include "kernels/cuda/circuit_thread.cuh"
__global__ void Trade(int qubits) { ketstream::kernels::cuda::AwaitTeam(qubits); }
"""


def compile_for(architecture, source, cubin):
    """Returns ptxas's report."""
    (nvcc,) = TOOLCHAIN.glob("lib/python3.??/site-packages/nvidia/cu13/bin/nvcc")
    command = [nvcc, f"-ccbin={TOOLCHAIN}/bin/x86_64-conda-linux-gnu-c++", "-std=c++20", "-DNDEBUG"]
    command += ["--expt-relaxed-constexpr", f"-I{ROOT}", f"-I{TOOLCHAIN}/include"]
    command += [f"-arch=sm_{architecture}", "-cubin", "-Xptxas=-v", source, "-o", cubin]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def test_block_takes_a_barrier_for_each_team_and_not_all_sixteen(tmp_path):
    (tmp_path / "trade.cu").write_text(KERNEL)
    report = compile_for(120, tmp_path / "trade.cu", tmp_path / "trade.cubin")
    assert re.findall(r"used (\d+) barriers", report) == ["5"]


@pytest.mark.parametrize(
    ("source", "kernel"), [("circuit", "PassKernel"), ("backward", "BackwardKernel")]
)
@pytest.mark.parametrize(
    "architecture",
    ["built", *[pytest.param(each, marks=pytest.mark.long) for each in (75, 80, 86, 89, 100, 120)]],
)
def test_passes_move_no_register_into_predicates(architecture, source, kernel, tmp_path):
    """HasBit, in kernels/backend/interpreter.h, says how ptxas gets those instructions wrong."""
    code = ROOT / f"build/kernels/CMakeFiles/ketstream_cuda.dir/cuda/{source}.cu.o"
    if architecture != "built":
        code = tmp_path / "kernel.cubin"
        compile_for(architecture, ROOT / f"kernels/cuda/{source}.cu", code)
    tools = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    listing = run(tools / "cuobjdump", "--dump-sass", code, env={"PATH": str(tools)})
    functions = [each for each in listing.split("Function : ") if kernel in each.split()[0]]
    assert {"R2P" in each for each in functions} == {False}
