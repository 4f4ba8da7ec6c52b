"""The ports that tests choose for the programs that they start."""

import socket
import sys

from scripts.local_server import ROOT
from tests.support.ports import free_port
from tests.support.tools import run


def test_kernel_gives_a_chosen_port_to_no_other_socket():
    chosen = {free_port() for _ in range(50)}
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in chosen


def test_parallel_workers_choose_different_ports():
    own = [free_port() for _ in range(50)]
    program = "from tests.support.ports import *; print(*(free_port() for _ in range(500)))"
    others = [int(each) for each in run(sys.executable, "-c", program, cwd=ROOT).split()]
    assert len({*own, *others}) == 550
