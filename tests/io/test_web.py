"""Grids behind http:// and https://, held to what xarray reads from the same files on disk."""

import datetime
import ipaddress
import multiprocessing
import os
import pickle
import shutil
import threading
import traceback
from contextlib import closing

import h5py
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.io.web import client
from tests.servers import S3
from tests.web_server import WebServer

pytestmark = pytest.mark.filterwarnings("ignore:.*(onsolidated|multi-threaded)")
LOGIN_PAGE = 200, {"Content-Type": "text/html"}, b"\n<!DOCTYPE html><form>Sign in</form>"
same = np.testing.assert_array_equal


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(client, "PAUSES_S", (0, 0, 0))
    (tmp_path / "www").mkdir()
    with closing(WebServer(tmp_path / "www")) as server:
        yield server


def weather(seed=0, steps=12):
    values = np.random.default_rng(seed).random((2, steps, 90, 120), np.float32)
    times = ("time", np.arange(steps) + seed * steps, {"units": "hours since 2020-01-01"})
    fields = {name: (("time", "y", "x"), it, {"units": "K"}) for name, it in zip("tu", values, strict=True)}
    return xr.Dataset(fields, {"time": times, "y": np.arange(90.0)}, {"title": "weather"})


def publish(web, kind="NETCDF4", name=None, seed=0, steps=12):
    """The URL of a new dataset, and its `t`."""
    data = weather(seed, steps)
    path = web.folder / (name or ("a.nc" if kind.startswith("NETCDF") else "a.zarr"))
    data.to_netcdf(source := web.folder.parent / "source.nc")
    if kind.startswith("NETCDF"):
        data.to_netcdf(path, format=kind, engine="netcdf4", unlimited_dims=["time"])
    elif kind == "zip":
        path = web.folder / shutil.make_archive(web.folder / "a", "zip", source.parent, source.name)
    elif kind.startswith("ours"):
        gridtool.convert(source, path, zarr_format=int(kind[-1]), chunks={"time": 1}, overwrite=True)
    else:
        fill = {"fill_value": np.nan} if kind.endswith("3") else {}  # older xarray's is 0
        data.to_zarr(
            path, mode="w", zarr_format=int(kind[-1]), encoding={"t": {"chunks": (1, 90, 120), **fill}}
        )
    return f"{web.url}/{path.name}", data.t.values


def read(url, index=..., cache="64MB"):
    with gridtool.open_grid(url, cache=cache) as grid:
        return grid["t"][index]


HABITS = [{"validators": ()}, {"has_ranges": False}, {"compresses": True}, {"longest_range": 50_000}]


@pytest.mark.parametrize("habit", HABITS, ids=str)
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT", "zip", "ours 3", "theirs 2"])
def test_a_url_converts_like_the_file(web, tmp_path, kind, habit):
    url, expected = publish(web, kind, steps=3)
    vars(web).update(habit)
    gridtool.convert(url, out := tmp_path / "out.zarr")
    same(xr.open_zarr(out).t, expected)
    assert gridtool.convert(url, out).status == "up to date"
    assert {method for method, _, _ in web.requests} == {"GET"}


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "ours 2", "theirs 3"])
def test_every_reader_takes_a_url_and_fetches_only_what_it_needs(web, kind):
    url, expected = publish(web, kind, steps=24)
    with gridtool.open_grid(url, cache=0) as grid:
        same(grid["t"][5], expected[5])
        assert web.sent_bytes < expected.nbytes
        child = multiprocessing.get_context("fork").Process(target=lambda: same(grid["t"][20], expected[20]))
        child.start()
        child.join(20)
        assert child.exitcode == 0
        same(pickle.loads(pickle.dumps(grid))["t"][:, 3, 4], expected[:, 3, 4])
    local = web.folder / url.rpartition("/")[2]
    xr.testing.assert_equal(xr.open_dataset(url, engine="gridtool"), xr.open_dataset(local))
    assert gridtool.info(url)["variables"] == gridtool.info(local)["variables"]
    assert gridtool.verify(url).ok


def test_netcdf_3_is_read_in_a_bucket_too(web, monkeypatch):
    _, expected = publish(web, "NETCDF3_CLASSIC")
    with closing(S3()) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        (s3 := server.client()).create_bucket(Bucket="classic")
        s3.upload_file(str(web.folder / "a.nc"), "classic", "a.nc")
        same(read("s3://classic/a.nc"), expected)


def test_a_server_without_ranges_sends_each_file_once(web, tmp_path):
    urls = [publish(web, name=f"{n}.nc", seed=n, steps=1)[0] for n in range(3)]
    web.has_ranges = False
    gridtool.convert(urls, tmp_path / "out.zarr")
    assert len(web.requests) == 3


def test_a_download_can_wait_in_a_cache_folder_that_a_team_shares(web, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "gridtool").mkdir()
    (tmp_path / "gridtool").chmod(0o777)
    (url, expected), web.has_ranges = publish(web, steps=1), False
    with gridtool.open_grid(url) as grid:
        same(grid["t"][:], expected)


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified"])
@pytest.mark.parametrize("kind", ["NETCDF4", "ours 3", "theirs 2"])
def test_a_change_under_a_reader_is_noticed(web, kind, validator):
    (url, _), web.validators = publish(web, kind), [validator]
    with gridtool.open_grid(url, cache=0) as grid:
        grid["t"][0]
        publish(web, kind, seed=1)
        for file in web.folder.rglob("*"):
            os.utime(file, (1e9, 1e9))
        with pytest.raises(GridtoolError, match="changed while it was being read"):
            grid["t"][9]


def test_without_validators_nothing_is_taken_for_unchanged(web, tmp_path):
    (url, _), web.validators = publish(web, "NETCDF3_CLASSIC"), ()
    gridtool.convert(url, out := tmp_path / "out.zarr")
    with (web.folder / "a.nc").open("r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(bytes(500))
    assert gridtool.convert(url, out, overwrite=True).status != "up to date"


def test_odd_names_and_redirects(web):
    _, expected = publish(web, name="a b%é+.nc")
    moved = {"/old": "/older/", "/older/": "../a%20b%25%C3%A9+.nc?v=1"}
    web.hook = lambda it: (302, {"Location": moved[it.path]}, b"") if it.path in moved else None
    for name in ("a b%é+.nc", "a%20b%25%C3%A9%2B.nc", "old"):
        same(read(f"{web.url}/{name}"), expected)


def test_urls_that_differ_only_in_their_queries_are_different_files(web):
    expected = [publish(web, name=f"{n}.nc", seed=n, steps=1)[1] for n in range(2)]
    web.hook = lambda it: (302, {"Location": f"/{it.path[-1]}.nc"}, b"") if "/get?" in it.path else None
    same(read([f"{web.url}/get?n={n}" for n in range(2)]), np.concatenate(expected))


@pytest.mark.parametrize("kind", ["NETCDF4", "theirs 3"])
def test_secrets_are_sent_and_never_shown(web, tmp_path, cli, kind):
    url = publish(web, kind)[0].replace("://", "://me:hunter2@") + "?sig=hunter2%2F"

    def guard(request):
        is_known = request.headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
        return None if is_known and request.path.endswith("?sig=hunter2%2F") else (403, {}, b"")

    web.hook, out = guard, tmp_path / "out" / "a.zarr"
    out.parent.mkdir()
    runs = [cli("convert", url, out), cli("info", url, "--json"), cli("verify", out, "--against", url)]
    with gridtool.open_grid(url, cache_dir=out.parent / "cache") as grid:
        shown = [repr(grid), repr(grid["t"]), str(grid["t"][0].shape)]
    web.hook = lambda request: (200, {"Content-Length": 9}, b"")
    for command in (gridtool.info, gridtool.open_text, gridtool.protect):
        with pytest.raises(GridtoolError) as caught:
            command(url)
        shown += traceback.format_exception(caught.value)
    shown += [it.stdout + it.stderr for it in runs]
    shown += [str(it.read_bytes()) for it in out.parent.rglob("*") if it.is_file()]
    assert not [it for it in shown if "hunter2" in it]


@pytest.mark.parametrize("kind", ["NETCDF4", "theirs 3"])
@pytest.mark.parametrize("trouble", [429, "cut"])
def test_passing_trouble_is_tried_again(web, kind, trouble):
    (url, expected), seen = publish(web, kind), set()

    def fail_once(request):
        if (asked := (request.path, request.headers["Range"])) in seen:
            return None
        seen.add(asked)
        status, headers, body = web.answer(request)
        cut = status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]
        return cut if trouble == "cut" else (trouble, {"Retry-After": 0}, b"")

    web.hook = fail_once
    same(read(url), expected)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, b""), r"needs a login \(HTTP 401"),
        ((403, {}, b""), r"refused \(HTTP 403"),
        ((404, {}, b""), r"no such file \(HTTP 404"),
        ((500, {}, b""), "kept answering HTTP 500"),
        (LOGIN_PAGE, "login page"),
        ((302, {"Location": "/a.nc"}, b""), "in a circle"),
        ((200, {"Content-Encoding": "odd"}, b"x"), "encoding odd"),
    ],
)
def test_a_failure_is_named(web, reply, cause):
    web.hook = lambda request: reply
    with pytest.raises(GridtoolError, match=f"/a.nc.*{cause}"):
        read(f"{web.url}/a.nc")


@pytest.mark.parametrize("reply", [(403, {}, b""), LOGIN_PAGE])
def test_a_chunk_that_is_withheld_is_not_taken_for_an_absent_one(web, reply):
    url, _ = publish(web, "theirs 3")
    (web.folder / "a.zarr/t/c/1/0/0").unlink()
    web.hook = lambda it: reply if "/t/c/9/" in it.path else None
    assert np.isnan(read(url, 1, cache=0)).all()
    with pytest.raises(GridtoolError, match=r"403|login page"):
        read(url, 9)


def test_what_needs_a_listing_or_writing_is_refused(web):
    with pytest.raises(GridtoolError, match="a glob cannot be used"):
        read(f"{web.url}/*.nc")
    with pytest.raises(GridtoolError, match="nothing can be written to a web server"):
        gridtool.convert(publish(web)[0], f"{web.url}/out.zarr")
    weather().to_zarr(web.folder / "bare.zarr", consolidated=False)
    with pytest.raises(GridtoolError, match="no consolidated metadata"):
        read(f"{web.url}/bare.zarr")


@pytest.mark.skipif(h5py.version.hdf5_version_tuple < (2,), reason="an older HDF5 waits inside its lock")
def test_headers_are_fetched_at_the_same_time(web):
    """Each file's second request is made for HDF5, and is answered only once three others are waiting."""
    for n in range(5):
        weather(n, 2).to_netcdf(web.folder / f"{n}.nc")
    together, waited = threading.Barrier(4, timeout=10), {"/0.nc"}

    def hold(request):
        if not request.headers["Range"].startswith("bytes=0-") and request.path not in waited:
            waited.add(request.path)
            together.wait()

    web.hook = hold
    assert gridtool.info([f"{web.url}/{n}.nc" for n in range(5)])["dims"]["time"] == 10
    assert len(waited) == 5 and not together.broken


def certificate(path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    path.write_bytes(private + signed.public_bytes(s.Encoding.PEM))
    return path


def test_https_needs_a_trusted_certificate(web, tmp_path, monkeypatch):
    plain, expected = publish(web)
    with closing(WebServer(web.folder, certificate(tmp_path / "own.pem"))) as secure:
        with pytest.raises(GridtoolError, match="certificate is not trusted"):
            read(f"{secure.url}/a.nc")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        same(read(f"{secure.url}/a.nc"), expected)
        secure.hook = lambda request: (302, {"Location": plain}, b"")
        with pytest.raises(GridtoolError, match="not encrypted"):
            read(f"{secure.url}/a.nc")
