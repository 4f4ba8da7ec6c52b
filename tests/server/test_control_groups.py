"""The default budget and threads, under made-up control groups in a namespace of the test's own."""

import subprocess

import pytest

import ketstream
from scripts.local_server import LocalServer

GIB = 1 << 30
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
MOUNT = 'mount --bind "$0/fs" /sys/fs/cgroup && mount --bind "$0/own" /proc/$$/cgroup && exec "$@"'
V1 = "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7/step_0\n0::/\n"
GROUPS = {
    "container": ("0::/\n", {"memory.max": GIB, "cpu.max": "50000 100000"}),
    "systemd": (
        "0::/a.slice/b:c.service\n",
        {
            "a.slice/memory.max": 2 * GIB,
            "a.slice/cpu.max": "100000 100000",
            "a.slice/b:c.service/memory.max": "max",
            "a.slice/b:c.service/memory.high": GIB,
            "a.slice/b:c.service/cpu.max": "max 100000",
        },
    ),
    "slurm": (
        V1,
        {
            "memory/slurm/job_7/memory.limit_in_bytes": GIB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2**63 - 4096,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/job_7/step_0/cpu.cfs_quota_us": 100000,
            "cpu/slurm/job_7/step_0/cpu.cfs_period_us": 100000,
        },
    ),
    "version 1 container": (
        V1,
        {
            "memory/memory.limit_in_bytes": GIB,
            "cpu/cpu.cfs_quota_us": 1,
            "cpu/cpu.cfs_period_us": 2,
        },
    ),
}


@pytest.mark.native
@pytest.mark.parametrize("kind", GROUPS)
def test_limits_of_the_group_and_those_above_it(kind, tmp_path):
    own, files = GROUPS[kind]
    (tmp_path / "own").write_text(own)
    for name, content in files.items():
        (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "fs" / name).write_text(f"{content}\n")
    launcher = [*UNSHARE, MOUNT, tmp_path]
    if subprocess.run([*launcher, "true"]).returncode:
        pytest.skip("this machine allows no such namespace")
    with LocalServer("--devices=cpu", launcher=launcher) as server:
        (engine,) = ketstream.Client(server.tcp).describe().devices
    assert (engine.model, engine.budget.host) == ("CPU, 1 thread", GIB // 2)
