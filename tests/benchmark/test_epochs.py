"""`bench --workload epoch`."""

import pytest

import gridtool
from gridtool import GridtoolError


@pytest.mark.parametrize("is_pack", [False, True])
def test_an_epoch_shows_the_wait_of_a_plain_loop_prefetch_and_cache(tmp_path, is_pack):
    if is_pack:
        (tmp_path / "files").mkdir()
        for number in range(1, 10):
            (tmp_path / "files" / str(number)).write_bytes(bytes([number]) * number)
        gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    source = tmp_path / "a.pack" if is_pack else None
    report = gridtool.bench(source, workload="epoch", steps=4, compute_ms=2, repeat=1, limit="1MB")
    assert report.ok and all(0 < row.wait_share < 1 for row in report.results)
    assert [row.method for row in report.results] == ["traditional", "prefetch", "cached"] * 2
    assert [row.hit_rate for row in report.results] == [None, None, 0, None, None, 1]
    assert not is_pack or report.results[0].bytes == 45


def test_what_an_epoch_cannot_time_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a line\n")
    with pytest.raises(GridtoolError, match="a grid or one pack"):
        gridtool.bench(tmp_path / "a.txt", workload="epoch")
    with pytest.raises(GridtoolError, match="by itself"):
        gridtool.bench(workload="epoch,window")
