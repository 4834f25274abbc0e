"""A chmod while a job runs does not stop it."""

import gridtool
from gridtool.packs.listing import FolderListing


def folder_of_one(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.bin").write_bytes(b"data")
    return tmp_path / "files"


def chmod(path):
    before = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == before:  # the clock may be coarse
        path.chmod(0o600)


def test_pack(tmp_path):
    source = FolderListing(folder_of_one(tmp_path), None)
    chmod(tmp_path / "files/a.bin")
    assert source.load(0) == b"data"


def test_protect(tmp_path):
    gridtool.pack(folder_of_one(tmp_path), tmp_path / "a.pack")
    due = [tmp_path / "a.pack/index.bin"]
    gridtool.protect(tmp_path / "a.pack", progress=lambda *_: due and chmod(due.pop()))
    assert not due and gridtool.protect(tmp_path / "a.pack").up_to_date
