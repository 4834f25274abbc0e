"""Folders, archives and compressed files as sources."""

import bz2
import gc
import gzip
import io
import lzma
import multiprocessing
import os
import pickle
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

import gridtool
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.contents import contents_of
from gridtool.io import compression, space
from gridtool.io.containers import archive
from gridtool.model.boxes import whole
from gridtool.recipe.sources import open_sources
from tests.servers import S3
from tests.support import field, write_netcdf

VALUES = field(6, 30, 40)
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": compression.zstd_module().compress,
}
OTHERS = {"README": b"GRIB or NetCDF\n", "__MACOSX/._0.nc": b"\0\5\26\7", "a.idx": b"1:0", "a.csv": b"a\n1\n"}


def day(path, n, values=VALUES, **options):
    time = ("time", np.int32([2 * n, 2 * n + 1]), {"units": "hours since 2020-01-01"})
    return write_netcdf(path, {"time": time, "t": ("time y x", values[2 * n : 2 * n + 2])}, **options)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plain").mkdir()
    return {f"{n}.nc": day(f"plain/{n}.nc", n).read_bytes() for n in range(3)}


def zipped(files, method=zipfile.ZIP_DEFLATED, zip64=False):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as out:
        for name, data in files.items():
            with out.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return buffer.getvalue()


def tarred(files, links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as out:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            out.addfile(entry, io.BytesIO(data))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            out.addfile(entry)
    return buffer.getvalue()


def in_two(pack, data):
    return pack(data[:5000]) + pack(data[5000:])


def saved(data, name="download.nc"):
    Path(name).write_bytes(data)
    return name


def stored(folder):
    files = (it for it in Path(folder).rglob("*") if it.is_file())
    return {it.relative_to(folder): it.read_bytes() for it in files}


def scratch_bytes():
    gc.collect()
    links = (it for it in Path("/proc/self/fd").iterdir() if it.exists() and it.stat().st_nlink == 0)
    # A mapping holds a descriptor of its own for the same file.
    sizes = {it.stat().st_ino: it.stat().st_size for it in links if "gridtool" in os.readlink(it)}
    return sum(sizes.values())


WAYS = {
    "zip": zipped,
    "stored": lambda files: zipped(files, zipfile.ZIP_STORED),
    "zip64": lambda files: zipped(files, zip64=True),
    "tar": tarred,
    "two tars": lambda files: tarred(dict([*files.items()][:1])) + tarred(dict([*files.items()][1:])),
    "zip of gz": lambda files: zipped(
        {
            f"{k}.gz" if k[0].isdigit() else k: gzip.compress(v) if k[0].isdigit() else v
            for k, v in files.items()
        }
    ),
    **{f"tar.{name}": lambda files, pack=pack: in_two(pack, tarred(files)) for name, pack in PACKERS.items()},
}


@pytest.mark.parametrize("way", WAYS)
def test_an_archive_gives_the_bytes_that_its_files_do(files, way):
    source = saved(WAYS[way](files | OTHERS))
    gridtool.convert("plain/*.nc", "expected.zarr")
    done = gridtool.convert(source, "out.zarr")
    assert stored("out.zarr") == stored("expected.zarr")
    assert any("skipped 4 files" in note for note in done.notes)
    assert gridtool.convert(source, "out.zarr").status == "up to date"
    assert gridtool.verify("out.zarr", against=source).ok and gridtool.verify(source).ok
    assert gridtool.info(source)["dims"]["time"] == 6
    np.testing.assert_array_equal(xr.open_dataset(source, engine="gridtool")["t"], VALUES)
    assert sorted(os.listdir()) == ["download.nc", "expected.zarr", "out.zarr", "plain"]


def test_a_folder_stands_for_its_grids_without_dest(files):
    Path("plain/deep").mkdir()
    os.remove("plain/1.nc")
    saved(bz2.compress(files["1.nc"]), "plain/deep/1.nc.bz2")
    saved(zipped({"notes.txt": b"hello"}), "plain/notes.zip")
    saved(gzip.compress(b"a\n1\n"), "plain/stations.csv.gz")
    os.symlink("2.nc", "plain/latest.nc")
    np.testing.assert_array_equal(gridtool.open_grid("plain")["t"][...], VALUES)
    assert "skipped 2 files" in gridtool.convert("plain", "plain/out.zarr").notes[0]
    assert gridtool.convert("plain", "plain/out.zarr").status == "up to date"
    assert gridtool.verify("plain/out.zarr", against="plain").ok
    with pytest.raises(GridtoolError, match="also a source"):
        gridtool.convert("plain", "plain", to="zarr", overwrite=True)


def test_an_archive_can_be_appended(files):
    gridtool.convert("plain/0.nc", "out.zarr", append=True)
    assert gridtool.convert(saved(zipped(files)), "out.zarr", append=True).status == "appended"
    np.testing.assert_array_equal(xr.open_zarr("out.zarr")["t"], VALUES)


@pytest.mark.parametrize("name", PACKERS)
def test_a_cut_or_damaged_stream_is_an_error(files, name):
    first, second = PACKERS[name](files["0.nc"]), PACKERS[name](b"\0" * 100)
    np.testing.assert_array_equal(gridtool.open_grid(saved(first + second))["t"][...], VALUES[:2])
    for data in (first[:-1], first[:20], first + second[:-1], first + b"?" + second[1:]):
        with pytest.raises(DamageError, match=r"download\.nc is (truncated|damaged)"):
            gridtool.open_grid(saved(data))


def test_a_cut_archive_is_never_a_shorter_dataset(files):
    tar, inner = tarred(files), zipped({"0.nc": files["0.nc"]})
    second = tar.index(b"1.nc\0")
    nested = zipped({"a.zip": inner, "1.nc": files["1.nc"]}, zipfile.ZIP_STORED)
    for data in (
        tar[:second],
        tar[: second + 100],
        tar[: second + 600],
        tar[:second] + b"?" + tar[second + 1 :],
        tar[:second] + bytes(512) + tar[second + 512 :],
        zipped(files)[:-30],
        nested[: len(inner) + 200],
    ):
        with pytest.raises(DamageError, match=r"download\.nc is truncated or damaged"):
            gridtool.open_grid(saved(data))
        assert not gridtool.verify("download.nc").ok


@pytest.mark.parametrize("data", [b"", b"<html>", b"\x89HDF\r\n\x1a\n" + bytes(99)])
def test_a_damaged_member_is_named(files, data):
    with pytest.raises(GridtoolError, match=r"download\.nc/2\.nc is"):
        gridtool.open_grid(saved(zipped(files | {"2.nc": data})))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_flipped_bit_fails_the_zips_checksum(files, method):
    data = bytearray(zipped(files, method))
    data[data.index(b"1.nc") - 500] ^= 1
    with pytest.raises(DamageError, match=r"download\.nc/0\.nc is"):
        gridtool.convert(saved(data), "out.zarr")


def test_names_and_links_lead_nowhere(files, tmp_path):
    odd = {"../0.nc": files["0.nc"], str(tmp_path / "1.nc"): files["1.nc"]}
    source = saved(gzip.compress(tarred(odd, [("latest.nc", "../0.nc"), ("notes", "plain")])))
    np.testing.assert_array_equal(gridtool.open_grid(source)["t"][...], VALUES[:4])
    assert sorted(os.listdir()) == ["download.nc", "plain"] and not Path("../0.nc").exists()
    with pytest.raises(GridtoolError, match=r"2\.nc is a link"):
        gridtool.open_grid(saved(tarred(odd, [("2.nc", str(tmp_path / "plain/2.nc"))])))


def test_expansion_and_disk_are_bounded(files, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FREE_BYTES", 0)
        for data in (bz2.compress(bytes(3_000_000)), gzip.compress(zipped({"a.nc": bytes(9_000_000)}))):
            with pytest.raises(GridtoolError, match="unpacks past the limit"):
                gridtool.open_grid(saved(data))
    monkeypatch.setattr(space, "_SPARE_BYTES", shutil.disk_usage(".").total)
    for data in (zipped(files), gzip.compress(files["0.nc"]), PACKERS["zst"](files["0.nc"])):
        with pytest.raises(GridtoolError, match="a scratch copy needs"):
            gridtool.convert(saved(data), "out.zarr")
    gridtool.convert(saved(tarred(files)), "out.zarr")


def read_all(grid):
    np.testing.assert_array_equal(grid["t"][...], VALUES)


@pytest.mark.skipif(not psutil.LINUX, reason="it looks in /proc")
def test_members_are_unpacked_once_and_go_with_their_grid(files):
    before = scratch_bytes()
    grid = gridtool.open_grid(saved(zipped(files)))
    copy, again = pickle.loads(pickle.dumps(grid)), gridtool.open_grid("download.nc")
    read_all(copy), read_all(again)
    (child := multiprocessing.get_context("fork").Process(target=read_all, args=(grid,))).start()
    child.join()
    assert child.exitcode == 0
    assert scratch_bytes() - before == sum(map(len, files.values()))
    for it in (grid, copy, again):
        it.close()
    del grid, copy, again, child, it
    assert scratch_bytes() <= before


@pytest.mark.parametrize("way", ["zip", "tar", "tar.gz"])
def test_a_rewritten_archive_is_noticed(files, way):
    grid = gridtool.open_grid(source := saved(WAYS[way](files)))
    read_all(grid)
    os.chmod(source, 0o600)
    read_all(grid)
    saved(WAYS[way](files | {"0.nc": day("new.nc", 0, VALUES + 1).read_bytes()}))
    with pytest.raises(GridtoolError, match="changed"):
        grid["t"][0]
    np.testing.assert_array_equal(gridtool.open_grid(source)["t"][0], VALUES[0] + 1)


@pytest.mark.parametrize("way", ["zip", "stored", "tar.gz"])
@pytest.mark.parametrize("writer", ["gridtool", "xarray 2", "xarray 3"])
def test_a_zarr_store_is_read_in_an_archive(files, way, writer):
    gridtool.convert("plain", "a.zarr")
    if writer != "gridtool":
        loaded = xr.open_zarr("a.zarr").load().drop_encoding()
        loaded.to_zarr("a.zarr", mode="w", zarr_format=int(writer[-1]), consolidated=False)
    for top in ("", "a.zarr/"):
        source = saved(WAYS[way]({f"{top}{key}": data for key, data in stored("a.zarr").items()}), "a.zip")
        read_all(pickle.loads(pickle.dumps(gridtool.open_grid(source))))
    assert gridtool.verify(source).ok
    gridtool.convert(source, "out.zarr")
    np.testing.assert_array_equal(xr.open_zarr("out.zarr")["t"], VALUES)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_file_of_a_store_whose_name_is_damaged_does_not_pass_for_absent(files, monkeypatch, is_remote):
    values = np.where(np.arange(100) == 25, np.nan, np.arange(100.0))
    xr.Dataset({"t": ("x", values)}).to_zarr("a.zarr", zarr_format=2, encoding={"t": {"chunks": [1]}})
    members = {str(key): it for key, it in stored("a.zarr").items()} | {"u/0": b"", "u/1": b""}
    assert "t/25" not in members
    whole_zip = WAYS["stored"](members)
    with closing(S3()) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        (client := server.client()).create_bucket(Bucket="archives")

        def renamed(old, new):
            data, key = (new + b"PK").join(whole_zip.rsplit(old + b"PK", 1)), f"{(old + new).hex()}.zip"
            client.put_object(Bucket="archives", Key=key, Body=data)
            return gridtool.open_grid(f"s3://archives/{key}" if is_remote else saved(data, key))["t"]

        np.testing.assert_array_equal(renamed(b"t/24", b"t/24")[24:26], values[24:26])
        assert len(server.requests) < 60
        for name in (b"t/25", b"t/07", b"u/10"):  # like the others, and no near miss
            with pytest.raises(DamageError, match="a name in the zip's directory"):
                renamed(b"t/61", name)[61]
        monkeypatch.setattr("gridtool.io.containers.archive._MOST_NAME_REQUESTS", 0)  # as in a vast zip
        for name in (b"t/2p", b"t/25", b"u/24", b"t\x0024", b"t//x", b"\xff\xfe24"):
            with pytest.raises(DamageError, match="a name in the zip's directory"):
                renamed(b"t/24", name)[24]
        with pytest.raises(DamageError, match="a name in the zip's directory"):
            renamed(b"t/.zattrs", b"t/.zatxxs")


@pytest.mark.parametrize("way", ["zip", "stored"])
def test_netcdf3_is_read_in_an_archive(files, way):
    classic = {f"{n}.nc": day("c.nc", n, format="NETCDF3_CLASSIC").read_bytes() for n in range(3)}
    read_all(gridtool.open_grid(saved(WAYS[way](classic))))


def test_many_members_are_read_on_processes(files):
    values = field(140, 2, 3)
    source = saved(zipped({f"{n}.nc": day("c.nc", n, values).read_bytes() for n in range(70)}))
    before = scratch_bytes()
    grid = gridtool.open_grid(source, workers=2)
    np.testing.assert_array_equal(grid["t"][...], values)
    assert scratch_bytes() - before == sum(it.file_size for it in zipfile.ZipFile(source).infolist())


def test_another_process_unpacks_for_itself(files):
    Path("t.pickle").write_bytes(
        pickle.dumps(open_sources([Path(saved(WAYS["tar.gz"](files)))]).variables["t"])
    )
    gc.collect()
    array = pickle.loads(Path("t.pickle").read_bytes()).data
    np.testing.assert_array_equal(array.read(whole(array.shape)), VALUES)


def test_a_sparse_member_has_its_holes(files):
    with open("sparse.nc", "wb") as file:
        file.write(files["0.nc"])
        file.seek(300_000)
        file.write(b"end")
    subprocess.run(["tar", "-cSf", "a.tar", "sparse.nc"], check=True)
    (member,) = contents_of([Path("a.tar")]).paths
    file = member.own_place.open(member)
    assert file.read(0, file.size) == Path("sparse.nc").read_bytes()


def test_archives_and_folders_are_read_in_a_bucket(files, monkeypatch):
    with closing(S3()) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        (client := server.client()).create_bucket(Bucket="archives")
        objects = {way: WAYS[way](files) for way in ("zip", "stored", "tar.gz")}
        for key, data in (objects | {f"folder/{key}": it for key, it in (files | OTHERS).items()}).items():
            client.put_object(Bucket="archives", Key=key, Body=data)
        for key in (*objects, "folder"):
            read_all(gridtool.open_grid(f"s3://archives/{key}"))
        for status in ("converted", "up to date"):
            assert gridtool.convert("s3://archives/folder", "s3://archives/folder/out.zarr").status == status


def test_bench_takes_an_archive(files):
    source = saved(zipped({f"../{key}": it for key, it in files.items()}), "a.zip")
    assert gridtool.bench(source, workload="window", method="netcdf", repeat=1, steps=2).ok
    assert sorted(os.listdir()) == ["a.zip", "plain"]
