"""What the CUDA compiler makes of a team's barrier, for a card that the tests may not have."""

import re
import subprocess

import pytest

from scripts.local_server import ROOT
from tests.support.tools import TOOLCHAIN

pytestmark = pytest.mark.checkout

KERNEL = """
#include "kernels/cuda/circuit_thread.cuh"
__global__ void Trade(int qubits) { ketstream::kernels::cuda::AwaitTeam(qubits); }
"""


def test_block_takes_a_barrier_for_each_team_and_not_all_sixteen(tmp_path):
    (tmp_path / "trade.cu").write_text(KERNEL)
    (nvcc,) = TOOLCHAIN.glob("lib/python3.??/site-packages/nvidia/cu13/bin/nvcc")
    command = [nvcc, f"-ccbin={TOOLCHAIN}/bin/x86_64-conda-linux-gnu-c++", "-std=c++20"]
    command += ["--expt-relaxed-constexpr", f"-I{ROOT}", f"-I{TOOLCHAIN}/include"]
    command += ["-arch=sm_120", "-cubin", "-Xptxas=-v", "trade.cu"]
    report = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert re.findall(r"used (\d+) barriers", report.stderr) == ["5"]
