"""Batches from compressed text too long to be scanned from memory."""

import gzip
from pathlib import Path

import numpy as np

import gridtool


def test_near_and_far_records_are_right_even_after_damage(tmp_path):
    lines = [f"{n} " * 300 for n in range(12_000)]
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    text = gridtool.open_text(path)
    shuffled = np.random.default_rng(0).permutation(len(lines)).tolist()
    assert text.take([11_999, 0]) == [lines[-1], lines[0]]
    with (frames := Path(f"{path}.frames.gidx")).open("r+b") as file:
        file.seek(frames.stat().st_size // 2)
        file.write(b"damage")
    assert text.take(shuffled) == [lines[n] for n in shuffled]
    assert gridtool.index(path, check=True)["files"][0]["status"] == "current"
