"""`pack-2` was written by `gridtool pack inputs samples.pack --group --resize 3x2`."""

from pathlib import Path

import gridtool

FOLDER = Path(__file__).parent / "pack-2"


def test_a_pack_of_version_2_reads():
    first, second = (it["data"] for it in gridtool.open_pack(FOLDER / "samples.pack"))
    assert (first["notes"], list(second)) == (b"one", ["images", "masks"])
    assert first["images"].tolist() == [[[1, 20, 200]] * 3] * 2
    assert second["masks"].tolist() == [[600] * 3] * 2
    assert gridtool.verify(FOLDER / "samples.pack", against=FOLDER / "inputs").ok
