"""Giving GPU memory back never breaks the capture of a CUDA graph.

Each case has a process of its own. Once JAX has used a GPU, one of its threads queries a stream
now and then, and that breaks any capture.
"""

import gc
import sys

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer
from tests.support.tools import run
from tests.support.wire import eventually

pytestmark = pytest.mark.gpu


def drop_the_last_states(closed_by):
    import torch

    with LocalServer("--devices=0") as server:
        client = ketstream.Client(server.unix)
        stream = client.stream([5] * 100, "basis", 3, device="cuda")
        tensor = torch.from_dlpack([next(stream), next(stream)][1])
        graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        copy = tensor.clone()
        counter += 1
        copy.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(2_000_000_000)
            copy.copy_(tensor)
        # Unlike torch.cuda.graph, this doesn't wait for that work first.
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            counter += 1
            if closed_by == "the caller":
                stream.close()
                client.close()
            del client, stream, tensor
            gc.collect()
            assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)
            graph.capture_end()
        torch.cuda.synchronize()
    graph.replay()
    assert counter.item() == 2
    assert copy.real.tolist() == [[0, 0, 0, 0, 0, 1, 0, 0]]


def let_regions_lie_idle():
    import torch

    flags = ["--devices=0", "--keep_idle_memory=2s"]
    with LocalServer(*flags) as server, ketstream.Client(server.unix) as client:
        graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        counter += 1
        kept, *others = client.stream([np.arange(64)] * 6, "basis", 16, device="cuda")
        del others
        assert [each.shape for each in client.stream([0], "basis", 1, device="cuda")]
        with torch.cuda.graph(graph):
            counter += 1
            assert server.metric("memory_bytes", use="regions", space="device") >= 6 * 64 << 20
            assert eventually(
                lambda: server.metric("memory_bytes", use="regions", space="device") <= 128 << 20
            )
        graph.replay()
        assert counter.item() == 2
        assert torch.from_dlpack(kept).abs().argmax(1).tolist() == list(range(64))


def in_a_new_process(call):
    pytest.importorskip("torch")
    program = f"from tests.client.python.test_graph_captures import *; {call}; print('intact')"
    return run(sys.executable, "-c", program, cwd=ROOT)


@pytest.mark.parametrize("closed_by", ["the garbage collector", "the caller"])
def test_last_states_go_during_a_capture_and_after_the_work_that_reads_them(closed_by):
    assert in_a_new_process(f"drop_the_last_states({closed_by!r})") == "intact\n"


def test_regions_are_given_back_without_breaking_a_graphs_capture():
    assert in_a_new_process("let_regions_lie_idle()") == "intact\n"
