"""Every command takes compressed text, JSON arrays and Parquet, here or far away."""

import bz2
import gzip
import json
import lzma
import pickle
from contextlib import closing

import polars as pl
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.io.compression import zstd_module
from gridtool.io.scratch import cache_folder
from tests.servers import S3
from tests.web_server import WebServer

RECORDS = [{"id": n, "text": f"wörd {n * n}"} for n in range(300)]
LINES = [json.dumps(it, separators=(",", ":"), ensure_ascii=False) for it in RECORDS]
JSONL = "".join(f"{it}\n" for it in LINES).encode()


def long_zstd(data):
    """As `pzstd` and `zstd --long=31` write it."""
    zstd = zstd_module()
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return b"\x50\x2a\x4d\x18\x02\0\0\0ab" + packer.compress(data) + packer.flush()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda it: lzma.compress(it, preset=0),
    "zst": long_zstd,
}


@pytest.fixture
def web(tmp_path):
    (tmp_path / "site").mkdir()
    with closing(WebServer(tmp_path / "site")) as server:
        yield server


@pytest.mark.parametrize("kind", PACKERS)
def test_all_members_are_read_and_a_cut_is_an_error(tmp_path, kind):
    data = PACKERS[kind](JSONL[:1001]) + PACKERS[kind](JSONL[1001:] + b"\n")
    (path := tmp_path / f"a.json.{kind}").write_bytes(data)
    assert list(gridtool.rows(path)) == LINES
    assert (gridtool.info(path)["format"], gridtool.info(path)["records"]) == ("jsonl", 300)
    assert gridtool.verify(path).ok
    path.write_bytes(data[:-3])
    assert not gridtool.verify(path).ok
    with pytest.raises(GridtoolError, match="truncated"):
        gridtool.open_text(path)


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_its_elements(tmp_path, name, indent):
    data = json.dumps(RECORDS * 10, indent=indent, ensure_ascii=False).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(data, 1) if "gz" in name else data)
    assert gridtool.info(path)["format"] == "jsonl"
    assert list(gridtool.open_text(path)) == LINES * 10
    assert list(gridtool.open_text(path, format="lines")) == data.decode().splitlines()
    with pytest.raises(GridtoolError, match="not CSV"):
        gridtool.open_text(path, format="csv")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_cut_array_does_not_pass_for_lines(tmp_path, indent):
    (path := tmp_path / "a.json").write_text(json.dumps(RECORDS[:3], indent=indent)[:-9])
    with pytest.raises(GridtoolError, match="truncated"):
        gridtool.open_text(path)


def test_a_document_of_many_lines_stays_lines(tmp_path):
    (path := tmp_path / "a.json").write_text('{\n\n"a": 1}\n')
    assert list(gridtool.open_text(path)) == ["{", "", '"a": 1}']


def test_a_compressed_grid_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in/a.txt.gz").write_bytes(gzip.compress(b"CDF\x01" + bytes(28)))
    with pytest.raises(GridtoolError, match="NetCDF"):
        gridtool.open_text(path)
    assert list(path.parent.iterdir()) == [path]


def test_parquet_is_records_and_still_a_table(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(path := tmp_path / "a.parquet", row_group_size=70)
    assert list(gridtool.open_text(path)) == LINES
    assert gridtool.info(path)["dims"]["row"] == 300
    assert gridtool.verify(path).ok
    pl.DataFrame(RECORDS[:0], {"id": pl.Int8}).write_parquet(path)
    assert not gridtool.verify(path).ok
    assert len(gridtool.open_text(path)) == 0


def test_many_parquet_shards_where_polars_is_loaded(tmp_path):
    for number in range(33):
        pl.DataFrame({"n": [number]}).write_parquet(tmp_path / f"{number}.parquet")
    assert len(gridtool.index(tmp_path / "*.parquet", workers=2)["files"]) == 33


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_compressed_table_converts_and_leaves_nothing_beside_it(tmp_path, web, is_remote):
    (path := web.folder / "a.tsv.gz").write_bytes(gzip.compress(b"a\tb\n1\t2.5\n3\t4\n"))
    gridtool.convert(f"{web.url}/a.tsv.gz" if is_remote else path, tmp_path / "a.raw")
    with gridtool.open_grid(tmp_path / "a.raw") as grid:
        assert grid["a"][:].tolist() == [1, 3]
    assert list(web.folder.iterdir()) == [path]


def test_bench_streams_the_leading_records(web):
    (web.folder / "a.jsonl.gz").write_bytes(gzip.compress(JSONL))
    report = gridtool.bench(f"{web.url}/a.jsonl.gz", workload="random", method="mmap", repeat=1)
    assert report.ok and report.source["contents"]["records"] == 300


def test_a_url_is_fetched_once_for_each_version_and_keeps_its_secrets(web):
    (path := web.folder / "a.jsonl").write_bytes(JSONL * 300)
    url = f"{web.url}/a.jsonl?token=hush".replace("://", "://me:hush@")
    built = gridtool.index(url)
    web.sent_bytes = 0
    text = gridtool.open_text(url)
    assert pickle.loads(pickle.dumps(text)).take([301, 0]) == [LINES[1], LINES[0]]
    assert web.sent_bytes < len(JSONL) * 150
    assert gridtool.verify(url).ok
    assert "hush" not in f"{built} {gridtool.info(url)} {text!r} {text.paths} {text.fingerprint()}"
    for file in filter(lambda it: it.is_file(), cache_folder().rglob("*")):
        assert b"hush" not in bytes(file) + file.read_bytes()
    path.write_bytes(JSONL)
    assert gridtool.index(url, check=True)["files"][0]["status"] == "stale"
    assert list(gridtool.rows(url)) == LINES


def test_remote_shards_are_one_corpus_that_reads_without_requests(web):
    for name in "ab":
        (web.folder / f"{name}.json.gz").write_bytes(gzip.compress(JSONL))
    urls = [f"{web.url}/{name}.json.gz" for name in "ab"]
    (text := gridtool.open_text(urls)).close()
    web.requests.clear()
    assert text.take([599, 0]) == [LINES[-1], LINES[0]] and not web.requests
    assert gridtool.info(urls)["records"] == 600 and gridtool.verify(urls).ok


def test_a_glob_in_a_bucket(tmp_path, monkeypatch):
    with closing(S3()) as s3:
        for name, value in s3.environment.items():
            monkeypatch.setenv(name, value)
        (client := s3.client()).create_bucket(Bucket="forms")
        pl.DataFrame(RECORDS).write_parquet(path := tmp_path / "a.parquet")
        for key, data in (("p10.parquet", path.read_bytes()), ("p2.txt", b"a\nb\n")):
            client.put_object(Bucket="forms", Key=key, Body=data)
        assert list(gridtool.rows("s3://forms/p*")) == ["a", "b", *LINES]
        client.put_object(Bucket="forms", Key="p2.txt", Body=b"c\nd\n")
        assert [it["status"] for it in gridtool.index("s3://forms/p*")["files"]] == ["rebuilt", "current"]
        assert gridtool.open_text("s3://forms/p*")[0] == "c"
