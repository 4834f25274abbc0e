"""A batch is cut in one of several ways, chosen by the length of its records."""

import pytest

import gridtool


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("length", [20, 500, 2000])
def test_a_batch_is_right_at_any_length(tmp_path, length, ending):
    lines = ["a" * length, "", "é" * length, "z" * length]
    (path := tmp_path / "a.txt").write_bytes(ending.join(lines).encode())
    assert gridtool.open_text(path).take([3, 1, 2, 0]) == [lines[n] for n in (3, 1, 2, 0)]


def test_a_long_record_that_cannot_be_decoded_is_named(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"a" * 2000 + b"\n" + b"\xff" * 2000 + b"\n")
    with pytest.raises(gridtool.GridtoolError, match="record 1 is not valid utf-8"):
        gridtool.open_text(path, encoding="utf-8").take([1, 0])
