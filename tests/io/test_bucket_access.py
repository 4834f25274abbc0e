"""What AWS does and moto does not: regions, public buckets, missing rights, roles and slow links."""

import gc
import json
import os
import re
import signal
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape
from zlib import crc32

import h5py
import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.io.paths import locate
from gridtool.io.places import location, open_tree
from tests.support import assert_close, files_in, physical_by_xarray, write_netcdf, write_weather

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
_BLOCK = 8192


class Aws(ThreadingHTTPServer):
    """S3, and under /latest the instance metadata service. The bucket `public` lets strangers read."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.log, self.regions, self.denied = {}, [], {}, set()
        self.may_list, self.has_role, self.explains = True, False, False
        self.pause_s, self.stalls, self.ended = 0, lambda method, key: False, threading.Event()

    def handle_error(self, *arguments):
        pass

    def upload(self, path, key):
        for name, data in files_in(path).items():
            self.objects[key if path.is_file() else f"{key}/{name}"] = data
        return f"s3://{key}"

    def asked(self, method):
        return [it[1:] for it in self.log if it[0] == method]


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "x_amz_bucket_region": self.home, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        for start in range(0, len(body) * (self.command != "HEAD"), _BLOCK):
            time.sleep(self.server.pause_s)
            self.wfile.write(body[start : start + _BLOCK])

    def serve(self):
        aws, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path[1:]), dict(parse_qsl(url.query))
        bucket, method = key.partition("/")[0], "LIST" if "list-type" in query else self.command
        found = re.search(r"Credential=([^/]+)/\d+/([^/]+)", self.headers.get("Authorization", ""))
        who, region = found.groups() if found else (None, None)
        self.home = aws.regions.get(bucket, "us-east-1")
        aws.log.append(("ROLE" if bucket == "latest" else method, query.get("prefix", key), who))
        if aws.stalls(method, key):
            return aws.ended.wait()
        body, length = b"", int(self.headers.get("Content-Length", 0))
        while len(body) < length and (block := self.rfile.read(min(_BLOCK, length - len(body)))):
            body += block
            time.sleep(aws.pause_s)
        if bucket == "latest":
            role = {"AccessKeyId": "dummy-role", "SecretAccessKey": "dummy", "Token": "dummy"}
            text = json.dumps(role | {"Expiration": "2999-01-01T00:00:00Z"}) if key.endswith("/r") else "r"
            return self.reply(200 if aws.has_role else 404, text.encode())
        if who and region != self.home:
            return self.reply(301)
        is_let_in = who.startswith("dummy") if who else bucket == "public" and method != "PUT"
        if not is_let_in or key in aws.denied or (method == "LIST" and not aws.may_list):
            return self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        if method == "LIST":
            return self.reply(200, self.listing(bucket, query).encode())
        if method == "PUT":
            aws.objects[key] = body
            return self.reply(200, ETag='"new"')
        if method in ("DELETE", "POST"):
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            for it in [key, *(f"{bucket}/{it}" for it in keys)]:
                aws.objects.pop(it, None)
            deleted = "".join(f"<Deleted><Key>{it}</Key></Deleted>" for it in keys)
            return self.reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
        if (data := aws.objects.get(key)) is None:
            return self.reply(
                404 if aws.may_list else 403, b"not authorized to perform: s3:ListBucket" * aws.explains
            )
        headers = {"ETag": f'"{crc32(data)}"', "Last_Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if span := re.findall(r"\d+", self.headers.get("Range", "")):
            first, last = map(int, span)
            return self.reply(
                206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(data)}", **headers
            )
        return self.reply(200, data, **headers)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def listing(self, bucket, query):
        prefix, start, entries = query.get("prefix", ""), int(query.get("continuation-token", 0)), {}
        for path, data in sorted(self.server.objects.items()):
            if path.startswith(f"{bucket}/{prefix}"):
                key = path.partition("/")[2]
                name, slash, _ = key[len(prefix) :].partition(query.get("delimiter", "\0"))
                entries[prefix + name + slash] = (
                    f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
                    if slash
                    else f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size>"
                    f'<ETag>"{crc32(data)}"</ETag>'
                    "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                )
        more = f"<NextContinuationToken>{start + 1000}</NextContinuationToken>" * (
            start + 1000 < len(entries)
        )
        page = "".join(list(entries.values())[start : start + 1000])
        return f"<ListBucketResult>{page}{more}</ListBucketResult>"


@pytest.fixture
def aws(monkeypatch, tmp_path):
    threading.Thread(target=(server := Aws()).serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("ENDPOINT_URL", "METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(f"AWS_{name}", f"http://127.0.0.1:{server.server_port}")
    settings = {
        "ALLOW_HTTP": "true",
        "EC2_METADATA_DISABLED": "true",
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "CONFIG_FILE": str(tmp_path / "config"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    yield server
    server.ended.set()
    server.shutdown()


@pytest.fixture
def keyless(aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def source(tmp_path):
    return write_weather(tmp_path / "in.nc")


def assert_reads(url, source):
    assert_close(gridtool.open_grid(url)["t2m"][:], physical_by_xarray(source)["t2m"])


def write_foreign(path, values, **options):
    fill = {} if options.get("zarr_format") == 2 else {"fill_value": np.nan}  # older xarray's is 0
    xr.Dataset({"v": ("x", np.array(values, float))}).to_zarr(
        path, mode="w", encoding={"v": {"chunks": 1, **fill}}, **options
    )
    return path


def test_a_public_source_needs_no_setting(aws, keyless, source):
    assert_reads(aws.upload(source, "public/a.nc"), source)
    with pytest.raises(GridtoolError, match="no credentials were found"):
        gridtool.info(aws.upload(source, "mine/a.nc"))
    with pytest.raises(GridtoolError, match="no credentials were found"):
        gridtool.convert(source, "s3://public/a.zarr")
    assert not aws.asked("ROLE")


def test_a_public_source_is_read_though_the_keys_are_refused(aws, source, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "revoked")
    assert_reads(aws.upload(source, "public/a.nc"), source)
    with pytest.raises(GridtoolError, match="access was refused"):
        gridtool.info(aws.upload(source, "mine/a.nc"))


def test_source_and_dest_may_each_be_in_another_region(aws, source):
    aws.regions = {"public": "eu-west-2", "mine": "ap-south-1"}
    gridtool.convert(aws.upload(source, "public/a.nc"), "s3://mine/a.zarr")
    assert_reads("s3://mine/a.zarr", source)


def test_a_machines_role_is_used_where_strangers_are_refused(aws, keyless, source, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")  # the service is this test's server
    url, aws.has_role = aws.upload(source, "public/a.nc"), True
    assert gridtool.info(url) and not aws.asked("ROLE")
    gridtool.convert(url, "s3://mine/a.zarr")
    assert {who for _, who in aws.asked("PUT")} == {"dummy-role"}
    aws.has_role = False
    with pytest.raises(GridtoolError, match="no credentials were found"):
        gridtool.info("s3://other/a.nc")


@pytest.mark.parametrize(
    ("profile", "who"), [(None, "dummy-default"), ("tool", "dummy-tool"), ("broken", None)]
)
def test_profiles(aws, keyless, source, tmp_path, monkeypatch, profile, who):
    (tmp_path / "keys").write_text('{"Version": 1, "AccessKeyId": "dummy-tool", "SecretAccessKey": "dummy"}')
    (tmp_path / "credentials").write_text(
        "[default]\naws_access_key_id=dummy-default\naws_secret_access_key=dummy"
    )
    (tmp_path / "config").write_text(
        f"[profile tool]\nregion=eu-west-1\ncredential_process=cat {tmp_path}/keys\n"
        "[profile broken]\ncredential_process=echo hunter2"
    )
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    assert_reads(url := aws.upload(source, "public/a.nc"), source)
    if who:
        gridtool.convert(url, "s3://mine/a.zarr")
        assert {it for _, it in aws.asked("PUT")} == {who}
    else:
        with pytest.raises(GridtoolError, match="sso login") as caught:
            gridtool.convert(url, "s3://mine/a.zarr")
        assert "hunter2" not in str(caught.value)


def test_a_glob_lists_only_the_levels_that_it_must(aws):
    keys = ("2020/01/a.nc", "2020/02/a.nc", "2021/01/b.nc", "old/01/a.nc", "2020/01/logs/x")
    aws.objects = {f"mine/era5/{key}": b"x" for key in keys}
    assert [it.key for it in locate("s3://mine/era5/20*/01/*.nc")] == [f"era5/{it}" for it in keys[:3:2]]
    assert {it for it, _ in aws.asked("LIST") if "*" not in it} == {"era5/", "era5/2020/01/", "era5/2021/01/"}


@pytest.mark.parametrize("folder", ["run#1", "a%20b", "a b+é[1]~", "a?b=c", "a//b", "a/../b", "a\tb"])
def test_any_legal_key(aws, source, tmp_path, folder):
    aws.objects[f"mine/{folder}/logs//run.txt"] = aws.objects[f"mine/{folder}//run.txt"] = b"x"
    assert_reads(aws.upload(source, f"mine/{folder}/a.nc"), source)
    url = aws.upload(write_foreign(tmp_path / "f.zarr", [1, 2]), f"mine/{folder}/f.zarr")
    assert gridtool.open_grid(url)["v"][:].tolist() == [1, 2]
    pattern = f"{folder}/*.nc" if ".." in folder else "**/*.nc"  # wildcards skip names that begin with a dot
    assert [it.key for it in locate(f"s3://mine/{pattern}")] == [f"{folder}/a.nc"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the whole machine's traffic counts")
def test_a_slow_link_finishes_and_a_stalled_one_ends(aws, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "500ms")
    aws.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _BLOCK)  # or it would take it all at once
    tree, data, aws.pause_s = open_tree(location("s3://mine/a")), bytes(100 * _BLOCK), 0.01
    tree.put("key", data)
    assert tree.read("key") == data
    monkeypatch.setenv("AWS_TIMEOUT", "100ms")
    aws.stalls = lambda method, key: True
    for request in (lambda: tree.put("key", data), lambda: tree.read("key")):
        with pytest.raises(GridtoolError, match="did not answer in time"):
            request()


def test_one_ctrl_c_ends_a_stalled_upload(aws, source, tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    gridtool.open_grid(tmp_path / "a.csv")  # which loads polars, and its handler of Ctrl-C
    first = threading.Lock()

    def stalls(method, key):
        if method == "PUT" and "/c/" in key and first.acquire(blocking=False):
            # Python misses a signal that comes just as a thread begins to wait, so let it settle first.
            time.sleep(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return first.locked()

    aws.stalls = stalls
    with pytest.raises(KeyboardInterrupt):
        gridtool.convert(source, "s3://mine/a.zarr", workers=4)
    assert len(set(aws.asked("PUT"))) == len(aws.asked("PUT"))  # none was waited for and tried again
    aws.stalls = lambda method, key: False
    gridtool.convert(source, "s3://mine/a.zarr")
    assert_reads("s3://mine/a.zarr", source)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_reading_needs_no_right_to_list(aws, source, tmp_path, zarr_format):
    gridtool.convert(source, "s3://mine/a.zarr", zarr_format=zarr_format)
    url = aws.upload(write_foreign(tmp_path / "f.zarr", [1, np.nan], zarr_format=zarr_format), "mine/f.zarr")
    aws.may_list = False
    assert_reads(aws.upload(source, "mine/a.nc"), source)
    assert_reads("s3://mine/a.zarr", source)
    assert gridtool.verify("s3://mine/a.zarr").ok and gridtool.info(url)["dims"] == {"x": 2}
    gridtool.convert(url, tmp_path / "out.zarr", isel="x=0:1")
    with pytest.raises(GridtoolError, match="refused, or there is no such"):
        gridtool.open_grid(url)["v"][:]
    aws.explains = True
    assert_close(gridtool.open_grid(url)["v"][:], np.array([1, np.nan]))
    aws.denied = {"mine/f.zarr/v/0", "mine/f.zarr/v/c/0"}
    with pytest.raises(GridtoolError, match="refused"):
        gridtool.open_grid(url)["v"][:]


def test_a_large_store_is_not_listed_yet_a_new_chunk_is_noticed(aws, tmp_path):
    url = aws.upload(write_foreign(tmp_path / "f.zarr", [1, 2]), "mine/f.zarr")
    aws.objects |= {f"mine/f.zarr/v/c/0{number}": b"" for number in range(5000)}
    for values, fetched in (([1, 2], 2), ([1, 2], 0), ([1, 3], 2)):
        aws.upload(write_foreign(tmp_path / "f.zarr", values), "mine/f.zarr")
        aws.log.clear()
        assert gridtool.open_grid(url, cache_dir=tmp_path / "cache")["v"][:].tolist() == values
        assert sum("/c/" in key for key, _ in aws.asked("GET")) == fetched and len(aws.asked("LIST")) < 5
        done = gridtool.convert(url, tmp_path / "a.zarr", overwrite=bool(fetched))
        assert done.status == ("converted" if fetched else "up to date") and done.source_bytes is None
    aws.upload(write_foreign(tmp_path / "f.zarr", [1, 4]), "mine/f.zarr")
    with pytest.raises(GridtoolError, match="something else"):
        gridtool.convert(url, tmp_path / "a.zarr")


@pytest.mark.parametrize("change", [None, "rewritten", "removed"])
def test_a_run_from_a_large_store_resumes_unless_what_it_read_has_changed(aws, tmp_path, change):
    values, dest = np.arange(1.0, 9), tmp_path / "a.zarr"
    xr.Dataset({"v": ("x", values), "w": ("x", values)}).to_zarr(tmp_path / "f.zarr")
    url = aws.upload(tmp_path / "f.zarr", "mine/f.zarr")
    aws.objects |= {f"mine/f.zarr/a{number}": b"" for number in range(1000)}

    def interrupt(done, total):
        if any(b'\n["v' in it.read_bytes() for it in tmp_path.glob(".*/journal")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gridtool.convert(url, dest, workers=1, progress=interrupt)
    if change == "rewritten":
        xr.Dataset({"v": ("x", values := -values)}).to_zarr(tmp_path / "g.zarr")
        aws.objects["mine/f.zarr/v/c/0"] = (tmp_path / "g.zarr/v/c/0").read_bytes()
    elif change:
        del aws.objects["mine/f.zarr/v/c/0"]
        (tmp_path / "f.zarr/v/c/0").unlink()
        values = xr.open_zarr(tmp_path / "f.zarr")["v"].values
    aws.log.clear()
    assert ("resumed" in str(gridtool.convert(url, dest, workers=1).notes)) == (not change)
    assert_close(xr.open_zarr(dest)["v"].values, values)
    assert len(aws.asked("LIST")) < 10


def test_no_request_waits_for_the_lock_of_the_thread_that_waits_for_it(aws, tmp_path, monkeypatch):
    names = np.char.mod("%.9f", np.arange(20_000.0))
    path = write_netcdf(tmp_path / "in.nc", {"names": ("x", names)})
    grid = gridtool.open_grid(aws.upload(path, "mine/a//b.nc"))  # such a key is fetched by other threads
    # Only now, since making boto3's clients can take seconds on a busy machine.
    monkeypatch.setenv("AWS_TIMEOUT", "4s")
    monkeypatch.setattr("gridtool.io.remote.waiting._ATTEMPTS", 1)  # a second would get through
    spaces = [h5py.h5s.create_simple((1,)) for _ in range(100)]

    def litter(method, key):
        cycle = [spaces.pop()]
        cycle.append(cycle)
        del cycle
        return not [[] for _ in range(5 * gc.get_threshold()[0])]

    aws.stalls = litter
    try:
        assert grid["names"][:].tolist() == names.tolist()
        assert len(spaces) < 100 and gc.isenabled()
    finally:
        # Or the server's daemon threads free them at exit, and one may die holding h5py's lock.
        spaces.clear()
        gc.collect()
