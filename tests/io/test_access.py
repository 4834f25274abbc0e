"""What is made from a dataset has that dataset's readers and writers, whatever the umask."""

import os
import shutil
import stat
import struct
import tempfile
from pathlib import Path

import pytest

import gridtool
from gridtool.io.access import Access
from tests.support import flip_bit, write_weather

GROUP, ANN, BOB = 5000, 5001, 5002
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as other users")


def restrict(root, files, folders, group=-1):
    for path in (root, *root.rglob("*")):
        os.chown(path, -1, group)
        path.chmod(folders if path.is_dir() else files)


def accesses(root):
    return {
        (it.is_dir(), stat.S_IMODE(it.stat().st_mode), it.stat().st_gid) for it in (root, *root.rglob("*"))
    }


@pytest.fixture(params=[0o000, 0o077])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


@pytest.mark.parametrize(("name", "access"), [("a.zarr", "maps"), ("a.raw", "maps"), ("a.raw", "series")])
def test_appends_overwrites_parity_and_repairs_keep_modes_and_group(tmp_path, umask, name, access):
    first, second = (write_weather(tmp_path / f"{n}.nc", steps=2, start=n) for n in (0, 2))
    store, group = tmp_path / name, GROUP if os.geteuid() == 0 else os.getegid()
    options = {"access": "series"} if access == "series" else {}
    gridtool.convert(first, store, append=True, **options)
    restrict(store, 0o640, 0o750, group)
    expected = accesses(store)

    def staged_privately(done, total):
        assert [it.stat().st_mode & 0o077 for it in tmp_path.glob(".*.partial/[nj]*")] == [0, 0]

    gridtool.convert(second, store, append=True, progress=staged_privately)
    assert accesses(store) == expected
    gridtool.convert(first, store, overwrite=True, rename="msl=other", **options)
    assert accesses(store) == expected
    pytest.importorskip("pyeclib")
    assert accesses(Path(gridtool.protect(store, overhead=50).parity)) == {(False, 0o640, group)}
    flip_bit(store / "gridtool.sums", 3)
    assert gridtool.verify(store, repair=True).ok
    shutil.rmtree(store / "lat") if name == "a.zarr" else (store / "lat.npy").unlink()
    assert gridtool.verify(store, repair=True).ok
    (kept,) = tmp_path.glob("*.before-repair-*")
    assert accesses(store) == accesses(kept) == expected
    next(it for it in store.iterdir() if it.is_file()).chmod(0o600)
    assert accesses(Path(gridtool.protect(store).parity)) == {(False, 0o600, group)}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_an_index_has_its_text_s_mode(tmp_path, umask, mode):
    (text := tmp_path / "a.csv").write_text("secret,b\n1,2\n")
    text.chmod(mode)
    gridtool.index(text)
    assert stat.S_IMODE((tmp_path / "a.csv.gidx").stat().st_mode) == mode


def test_an_index_beside_a_link_is_as_private_as_the_text_s_folder(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private" / "a.csv").write_text("secret,b\n1,2\n")
    (tmp_path / "a.csv").symlink_to("private/a.csv")
    assert not os.stat(gridtool.index(tmp_path / "a.csv")["files"][0]["index"]).st_mode & 0o077


def test_an_acl_is_kept_so_that_its_mask_does_not_become_the_group_s(tmp_path):
    (text := tmp_path / "a.csv").write_text("secret,b\n1,2\n")
    entries = [(1, 6, -1), (2, 4, ANN), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *it) for it in entries)
    try:
        os.setxattr(text, "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("no ACLs here")
    gridtool.index(text)
    assert Access.of(tmp_path / "a.csv.gidx").acl == acl


def run_as(user, umask, action):
    """The exit status: 0, 1 if it was refused, or 2."""
    if not (child := os.fork()):
        status = 2
        try:
            os.setgroups([GROUP])
            os.setgid(user)
            os.setuid(user)
            os.umask(umask)
            action()
            status = 0
        except gridtool.GridtoolError:
            status = 1
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@needs_root
@pytest.mark.parametrize("folder_mode", [0o775, 0o3775])
@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
def test_no_member_of_a_group_locks_another_out(name, folder_mode):
    with tempfile.TemporaryDirectory() as made:
        folder, store = Path(made), Path(made, name)
        days = [write_weather(folder / f"{n}.nc", steps=2, start=2 * n) for n in range(5)]
        for day in days[:2]:  # other users may be unable to import what this needs
            gridtool.convert(day, folder / f"warm-{name}", append=True)
        os.chown(folder, -1, GROUP)
        folder.chmod(folder_mode)

        def append(day, **options):
            return lambda: gridtool.convert(days[day], store, append=True, **options)

        assert run_as(ANN, 0o022, append(0)) == 0
        assert run_as(BOB, 0o077, append(1)) == 1 and not list(folder.glob(".*"))
        assert run_as(ANN, 0o022, append(1)) == 0
        restrict(store, 0o640, 0o770, GROUP)
        assert run_as(BOB, 0o077, append(2, progress=lambda done, total: os._exit(9))) == 9
        assert run_as(ANN, 0o077, append(2)) == 0
        assert run_as(BOB, 0o077, append(3)) == 0
        assert run_as(ANN, 0o077, append(4)) == 0
        assert gridtool.verify(store, against=days).ok
        assert accesses(store) == {(True, 0o770, GROUP), (False, 0o640, GROUP)}
