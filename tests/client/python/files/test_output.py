import os
from pathlib import Path

import numpy as np

from ketstream._files.output import Output


def test_matrix_is_unmapped_before_it_is_renamed(tmp_path, monkeypatch):
    mapped, replace = [], os.replace

    def watch(source, target):
        mapped.append(str(source) in Path("/proc/self/maps").read_text())
        replace(source, target)

    monkeypatch.setattr(os, "replace", watch)
    with Output(str(tmp_path / "k.npy"), []).mapped((2, 3), np.dtype("f8")) as matrix:
        matrix[:] = 7
    assert mapped == [False]
    assert np.load(tmp_path / "k.npy").tolist() == [[7] * 3] * 2
