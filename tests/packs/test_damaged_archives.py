"""Damage that no checksum covers must not cost a pack a record."""

import pytest

import gridtool
from gridtool.errors import DamageError
from tests.fuzzing.targets import archive

FILES = {"0.txt": b"0" * 9, "0.bin": b"0" * 9, "1.txt": b"1" * 9}


@pytest.mark.parametrize("name", [b"\0.bin", b"0.\0in", b"..bin", b"0.bi/", b"0.bim"])
def test_a_name_that_changed_in_a_zips_directory(tmp_path, name):
    before, _, after = archive("zip", FILES).rpartition(b"0.bin")
    (tmp_path / "a.zip").write_bytes(before + name + after)
    with pytest.raises(DamageError, match=r"a\.zip.* is damaged"):
        gridtool.pack(tmp_path / "a.zip", tmp_path / "a.pack")


@pytest.mark.parametrize("at", [1000, 2562])
def test_a_tar_that_lost_a_byte(tmp_path, at):
    data = archive("tar", FILES)
    (tmp_path / "a.tar").write_bytes(data[:at] + data[at + 1 :])
    with pytest.raises(DamageError, match=r"a\.tar is truncated or damaged"):
        gridtool.pack(tmp_path / "a.tar", tmp_path / "a.pack")
