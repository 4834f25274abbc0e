"""The quick listing of tars, held to tarfile."""

import io
import tarfile

import pytest

from gridtool.io.containers.tar_headers import usual_files

NAMES = ["a", "d/" + "é" * 40, "p" * 90 + "/" + "q" * 90, "x" * 100, "d/b.txt"]


def make_tar(form, names, **last):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as tar:
        folder = tarfile.TarInfo("d")
        folder.type = tarfile.DIRTYPE
        tar.addfile(folder)
        for number, name in enumerate(names):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = 256 * number, 1.5
            for field in last if name == names[-1] else ():
                setattr(member, field, last[field])
            tar.addfile(member, io.BytesIO(b"\xff" * member.size))
    file.seek(0)
    with tarfile.open(fileobj=file) as tar:
        members = tar.getmembers()[1:]
    file.seek(0)
    return file, members


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_usual_files_are_where_tarfile_finds_them(form):
    file, members = make_tar(form, NAMES)
    assert list(usual_files(file)) == [(it.name, it.offset_data, it.size) for it in members]
    assert set(file.read()) == {0}


@pytest.mark.parametrize("oddity", [{"type": tarfile.SYMTYPE, "size": 0}, {"pax_headers": {"size": "1024"}}])
def test_an_unusual_member_is_left_to_tarfile_with_its_extension(oddity):
    file, members = make_tar(tarfile.PAX_FORMAT, NAMES, **oddity)
    assert [it[0] for it in usual_files(file)] == NAMES[:-1]
    assert file.tell() == members[-1].offset


def test_any_changed_byte_of_a_header_stops_the_listing_there():
    file, members = make_tar(tarfile.GNU_FORMAT, ["a", "b"])
    for at in range(members[1].offset, members[1].offset_data):
        data = bytearray(file.getvalue())
        data[at] ^= 1
        damaged = io.BytesIO(data)
        assert [it[0] for it in usual_files(damaged)] == ["a"]
        assert damaged.tell() == members[1].offset
