"""URLs as the sources of the commands and options beyond a plain conversion."""

import json
import zipfile

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.io import space
from tests.io.test_web import publish, read, same, weather, web  # noqa: F401

# ruff: noqa: F811 (the fixture)
pytestmark = pytest.mark.filterwarnings("ignore:.*(onsolidated|multi-threaded)")


@pytest.mark.parametrize("kind", ["NETCDF4", "theirs 3"])
def test_bench_takes_a_url_and_shows_no_secret(web, kind):
    url = publish(web, kind, steps=40)[0] + "?sig=hunter2"
    report = gridtool.bench(url, workload="window", method="mmap", repeat=1, steps=2, limit="200kB")
    assert report.ok and report.source["contents"]["t"]["shape"] == [2, 90, 120]
    assert "hunter2" not in json.dumps(report.to_json())
    assert " a-maps.raw " in report.layouts[0].command
    assert kind == "NETCDF4" or web.sent_bytes < 1_000_000


def test_tune_takes_a_url_and_shows_no_secret(web):
    url, _ = publish(web, steps=1)
    command = " ".join(gridtool.tune(f"{url}?sig=hunter2", vars="t", isel="y=0:4,x=0:4").command)
    assert url in command and "a-tuned.zarr" in command and "hunter2" not in command


def test_append_and_a_warm_cache(web, tmp_path, cli):
    (first, old), (second, new) = (publish(web, name=f"{n}.nc", seed=n, steps=2) for n in range(2))
    gridtool.convert(first, out := tmp_path / "out.zarr")
    gridtool.convert([first, second], out, append=True)
    same(xr.open_zarr(out).t, np.concatenate([old, new]))
    cli("cache", "warm", first, "--cache-dir", tmp_path / "cache")
    with gridtool.open_grid(first, cache_dir=tmp_path / "cache") as grid:
        web.requests.clear()
        same(grid["t"][...], old)
    assert all(span == "bytes=0-0" for _, _, span in web.requests)


def test_many_files_without_ranges_are_sent_once(web, cli):
    """Enough files for their headers to be read on forked processes."""
    for n in range(40):
        weather(n, 1).isel(x=[0]).to_netcdf(
            web.folder / f"{n}.nc", engine="netcdf4", format="NETCDF3_CLASSIC"
        )
    web.has_ranges = False
    assert "time=40" in cli("info", *(f"{web.url}/{n}.nc" for n in range(40))).stdout
    assert len(web.requests) == 40


def test_a_download_that_would_fill_the_disk_is_refused(web, monkeypatch):
    monkeypatch.setattr(space, "_SPARE_BYTES", 2**60)
    web.has_ranges = False
    with pytest.raises(GridtoolError, match=r"a\.nc: a scratch copy needs"):
        read(publish(web, steps=1)[0])


def test_the_size_of_a_store_is_unknown_and_not_zero(web):
    url, _ = publish(web, "theirs 3", steps=2)
    assert gridtool.info(url)["stored_bytes"] is None
    plan = gridtool.cache_plan(url, steps=1, reads=5, sizes="1", transfer_price=1, request_price=0)
    assert "uncompressed" in " ".join(plan.notes)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "theirs 3", "theirs 3 on the web"])
def test_a_reader_checks_what_a_zip_stores_uncompressed(web, kind):
    name = publish(web, kind.removesuffix(" on the web"), steps=2)[0].rpartition("/")[2]
    with zipfile.ZipFile(path := web.folder / "a.zip", "w") as out:
        for file in sorted(web.folder.glob(f"{name}/**/*")) or [web.folder / name]:
            out.write(file, file.relative_to(web.folder))
        member = next(it for it in out.infolist() if it.file_size > 9000)
    data = bytearray(path.read_bytes())
    data[member.header_offset + 9000] ^= 1
    path.write_bytes(data)
    with pytest.raises(GridtoolError, match="checksum in the archive"):
        read(f"{web.url}/a.zip" if "web" in kind else path)
