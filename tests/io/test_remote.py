import itertools
import multiprocessing
import os
import pickle
import re
import time
import uuid

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.conversion.engine import PartWriter
from gridtool.io.paths import locate
from tests.servers import S3
from tests.support import (
    HOURS,
    assert_close,
    files_in,
    physical_by_xarray,
    write_netcdf,
    write_weather,
)


@pytest.fixture(scope="module")
def server():
    yield (server := S3())
    server.close()


class Bucket:
    def __init__(self, server):
        self.server, self.client, self.name = server, server.client(), uuid.uuid4().hex
        self.client.create_bucket(Bucket=self.name)
        self.url = f"s3://{self.name}"

    def upload(self, path):
        for key, data in files_in(path).items():
            self.client.put_object(Bucket=self.name, Key=os.path.normpath(f"{path.name}/{key}"), Body=data)
        self.server.requests.clear()
        return f"{self.url}/{path.name}"

    def files_in(self, prefix):
        keys = [
            it["Key"]
            for it in self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        ]
        return {
            key.split("/", 1)[1]: self.client.get_object(Bucket=self.name, Key=key)["Body"].read()
            for key in keys
        }

    def requests(self, method, pattern):
        return [it for it in self.server.requests if it[0] == method and re.search(pattern, it[1])]


@pytest.fixture
def bucket(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield Bucket(server)
    server.hook = lambda method, path: None


@pytest.mark.parametrize("zarr_format", [3, 2])
def test_a_store_in_a_bucket_equals_a_local_one(bucket, tmp_path, zarr_format):
    source, url = write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr"
    options = {"chunks": "time=5", "zarr_format": zarr_format}
    gridtool.convert(source, tmp_path / "a.zarr", codec="zstd", **options)
    assert [gridtool.convert(source, url, **options).status for _ in range(2)] == ["converted", "up to date"]
    assert bucket.files_in("a.zarr") == files_in(tmp_path / "a.zarr")
    assert_close(
        pickle.loads(pickle.dumps(gridtool.open_grid(url)))["msl"][:], physical_by_xarray(source)["msl"]
    )
    assert gridtool.info(url)["dims"]["time"] == 12 and gridtool.verify(url, against=source).ok
    for more, cause in (({}, "holds something else"), ({"overwrite": True}, "cannot rename")):
        with pytest.raises(GridtoolError, match=cause):
            gridtool.convert(source, url, **more)

    bucket.client.delete_object(
        Bucket=bucket.name, Key="a.zarr/t2m/" + ("c/0/0/0" if zarr_format == 3 else "0.0.0")
    )
    assert [it.variable for it in gridtool.verify(url).problems] == ["t2m"]
    with pytest.raises(gridtool.DamageError, match="missing"):
        gridtool.open_grid(url)["t2m"][0]


def test_a_half_written_store_never_opens_and_the_run_resumes(bucket, tmp_path):
    source, url = write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr"
    bucket.server.hook = lambda method, path: "403 Forbidden" if method == "PUT" and "/msl/" in path else None
    with pytest.raises(GridtoolError, match="access was refused") as error:
        gridtool.convert(source, url, workers=1)
    assert "dummy" not in str(error.value) and not any(
        key.endswith(".json") for key in bucket.files_in("a.zarr")
    )
    with pytest.raises(GridtoolError, match="not finished"):
        gridtool.open_grid(url)
    bucket.server.hook = lambda method, path: None
    assert "resumed" in gridtool.convert(source, url).notes[0]
    assert (
        len(bucket.requests("PUT", f"{bucket.name}.*t2m/c/")) == 1 and gridtool.verify(url, against=source).ok
    )
    assert not any(b"dummy" in data or b"127.0.0.1" in data for data in bucket.files_in("a.zarr").values())


def test_parquet_is_read_from_a_bucket(bucket, tmp_path):
    import polars

    polars.DataFrame({"a": [1.5, -999]}).write_parquet(path := tmp_path / "a.parquet")
    for key in ("a.parquet", "unnamed"):
        bucket.server.client().put_object(Bucket=bucket.url.split("/")[2], Key=key, Body=path.read_bytes())
    assert gridtool.open_grid(f"{bucket.url}/unnamed")["a"][:].tolist() == [1.5, -999]
    assert np.isnan(gridtool.open_grid(f"{bucket.url}/a.parquet", missing="-999")["a"][1])


def test_netcdf_is_read_in_place(bucket, tmp_path):
    noise = np.random.default_rng(0).random((40, 200, 200), "f4")
    variables = {
        "time": ("time", range(40), HOURS),
        "v": ("time y x", noise, {}, {"zlib": True, "chunksizes": (1, 200, 200)}),
        "tiny": ("time y", noise[:, 0], {}, {"chunksizes": (1, 2)}),
        "plain": ("y x", noise[0]),
        "names": ("time y", np.char.mod("%.2f", noise[:, 0])),
        "label": ("", "0001"),
    }
    path = write_netcdf(tmp_path / "in.nc", variables, attrs={"list": ["a", "b"]})
    with netCDF4.Dataset(path, "a") as root:
        root.createGroup("late").setncattr_string("note", "at the far end of the file")
    url = bucket.upload(path)
    np.testing.assert_array_equal(gridtool.open_grid(url)["v"][7], noise[7])
    spans = [re.findall(r"\d+", it[2]) for it in bucket.requests("GET", "in.nc")]
    assert sum(int(last) - int(first) for first, last in spans) < path.stat().st_size / 5
    gridtool.convert(url, tmp_path / "remote.zarr")
    gridtool.convert(path, tmp_path / "local.zarr")
    assert files_in(tmp_path / "remote.zarr") == files_in(tmp_path / "local.zarr") and gridtool.verify(url).ok


def test_an_object_replaced_while_open_is_an_error(bucket, tmp_path):
    grid = gridtool.open_grid(bucket.upload(write_weather(tmp_path / "a.nc", lats=100, lons=100)), cache=0)
    bucket.upload(write_weather(tmp_path / "a.nc", lats=100, lons=100, seed=1))
    with pytest.raises(GridtoolError, match="changed while"):
        grid["t2m"][5]


def test_globs_and_listings_of_several_pages(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for number in range(5):
        bucket.upload(write_weather(tmp_path / f"{number}.nc", steps=2, start=2 * number))
    assert gridtool.open_grid(f"{bucket.url}/*.nc")["time"][:].tolist() == list(range(10))
    assert len(bucket.requests("GET", f"{bucket.name}/?$")) >= 3


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_other_tools_zarr(bucket, tmp_path):
    xr.Dataset({"v": ("x", [1.0, np.nan]), "s": ("x", np.array(["a", "b"], object))}).to_zarr(
        tmp_path / "a.zarr"
    )
    grid = gridtool.open_grid(bucket.upload(tmp_path / "a.zarr"))
    assert_close(grid["v"][:], np.array([1, np.nan]))
    assert grid["s"][:].tolist() == ["a", "b"]


def test_small_reads_are_coalesced_and_a_warm_disk_tier_fetches_no_chunk(bucket, tmp_path):
    source = write_weather(tmp_path / "in.nc", lats=40, lons=40)
    gridtool.convert(source, tmp_path / "a.zarr", chunks="time=1,lat=10")
    url = bucket.upload(tmp_path / "a.zarr")
    for most in (16, 0):
        grid = gridtool.open_grid(url, cache_dir=tmp_path / "cache")
        assert_close(grid["t2m"][:], physical_by_xarray(source)["t2m"])  # 48 chunks
        assert len(bucket.requests("GET", "t2m/c/")) <= most
        bucket.server.requests.clear()


def test_server_errors_and_timeouts_are_tried_again(bucket, tmp_path, monkeypatch):
    source, url, count = write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr", itertools.count()
    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    bucket.server.hook = lambda method, path: {3: "503 Slow Down", 9: "500 Oops"}.get(next(count) % 20)
    gridtool.convert(source, url)
    stalls = iter([1.5])
    bucket.server.hook = lambda method, path: time.sleep(next(stalls, 0)) if "t2m/c" in path else None
    assert_close(gridtool.open_grid(url)["t2m"][:], physical_by_xarray(source)["t2m"])
    assert len(bucket.requests("HEAD", f"{bucket.name}.*t2m/c")) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn(bucket, tmp_path):
    gridtool.convert(write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr")
    grid = gridtool.open_grid(f"{bucket.url}/a.zarr")

    def read():
        with pytest.raises(GridtoolError, match="spawn"):
            grid["t2m"][0]

    (child := multiprocessing.get_context("fork").Process(target=read)).start()
    child.join(20)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "url", ["s3://id:hunter2@bucket/a.zarr", "az://box/a.zarr?sig=hunter2", "ftp://hunter2/a"]
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(cli, url):
    assert "hunter2" not in cli("info", url, status=2).stderr


def test_a_glob_means_the_same_files_as_on_disk(bucket, tmp_path):
    for name in ("a.nc", "._a.nc", "a[1].nc", "2020/b.nc", "2020/01/c.nc", ".old/d.nc", "2020/e.txt"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text("x")
    url = bucket.upload(tmp_path / "in")
    for pattern in ("**/*.nc", "*.nc", "*", "*/*.nc", "a[1].nc", ".*/*.nc", "2*/**/c.nc"):
        expected = [str(it.relative_to(tmp_path)) for it in locate(tmp_path / "in" / pattern)]
        assert [it.key for it in locate(f"{url}/{pattern}")] == expected, pattern


def test_dest_may_be_an_empty_folder_but_needs_its_bucket(bucket, tmp_path):
    source = write_weather(tmp_path / "in.nc")
    bucket.client.put_object(Bucket=bucket.name, Key="a.zarr/", Body=b"")
    gridtool.convert(source, f"{bucket.url}/a.zarr")
    assert gridtool.verify(f"{bucket.url}/a.zarr", against=source).ok
    with pytest.raises(GridtoolError, match="no such bucket"):
        gridtool.convert(source, f"{bucket.url}-absent/a.zarr")


def test_a_task_that_outlives_its_run_cannot_spoil_the_next(bucket, tmp_path, monkeypatch):
    source, dest, orphans = write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr", []

    def lose_the_client(writer, name, part, chunks):
        orphans.append(writer.output)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PartWriter, "__call__", lose_the_client)
        gridtool.convert(source, dest)
    gridtool.convert(source, dest, scale="t2m=2")
    with pytest.raises(GridtoolError, match="another run"), orphans[0].folder() as folder:
        (folder / "t2m/c/0/0").mkdir(parents=True)
        (folder / "t2m/c/0/0/0").write_bytes(b"late")
    assert gridtool.verify(dest).ok


def test_a_whole_store_whose_marker_stayed_is_never_written_over(bucket, tmp_path):
    dest, source = f"{bucket.url}/a.zarr", write_weather(tmp_path / "0.nc")
    gridtool.convert(source, dest)
    bucket.client.put_object(Bucket=bucket.name, Key="a.zarr/gridtool.partial", Body=b"job")
    with pytest.raises(GridtoolError, match="holds something else"):
        gridtool.convert(write_weather(tmp_path / "1.nc", seed=1), dest)
    assert gridtool.verify(dest, against=source).ok


def test_what_an_abandoned_run_left_goes_first_but_a_store_below_it_stays(bucket, tmp_path):
    source, inner = write_weather(tmp_path / "in.nc"), f"{bucket.url}/a.zarr/inner"
    for key in ("gridtool.partial", "zarr.json", "old/c/0"):
        bucket.client.put_object(Bucket=bucket.name, Key=f"a.zarr/{key}", Body=b"earlier")
    gridtool.convert(source, inner, to="zarr")

    def progress(done, total):
        assert not {"zarr.json", "old/c/0"} & bucket.files_in("a.zarr").keys()

    gridtool.convert(source, f"{bucket.url}/a.zarr", progress=progress)
    assert gridtool.verify(inner).ok


@pytest.mark.parametrize("length", [6, 9000])
def test_strings_that_were_never_written(bucket, tmp_path, length):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as root:
        root.createDimension("s", length)
        root.createVariable("id", str, ("s",), chunksizes=(2,))[3] = "a"
    found = gridtool.open_grid(bucket.upload(tmp_path / "in.nc"))["id"][:]
    assert found.tolist() == ["", "", "", "a"] + [""] * (length - 4)


@pytest.mark.parametrize(
    ("name", "value"),
    [("AWS_SESSION_TOKEN", "dummy-token\r"), ("AWS_TIMEOUT", "30"), ("AWS_ENDPOINT_URL", "127.0.0.1:1")],
)
def test_a_slip_in_the_environment_is_named(bucket, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(GridtoolError, match=name) as caught:
        gridtool.info(f"{bucket.url}/a.nc")
    assert "dummy" not in str(caught.value)


def test_a_url_never_becomes_a_local_folder(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GridtoolError, match="in a bucket"):
        gridtool.sample(f"{bucket.url}/x")
    with pytest.raises(GridtoolError, match="in a bucket"):
        gridtool.open_grid(write_weather("in.nc"), cache_dir=f"{bucket.url}/x")
    assert os.listdir() == ["in.nc"]
