import json
import multiprocessing
import os
import shutil
import struct

import numpy as np
import pytest
import xxhash

import gridtool
from gridtool import GridtoolError
from gridtool.formats.builtin import TEXT
from gridtool.formats.probe import Probe
from gridtool.text.dialect import Dialect
from gridtool.text.file import StoredStamp
from gridtool.text.gidx import Header, IndexWriter, TextIndex
from gridtool.text.indexing import describe_text

RECORDS = [f"record {number:020}" for number in range(20_000)]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("\n".join(RECORDS) + "\n\n")
    gridtool.index(path, format="jsonl")
    return path


def is_text(path):
    return TEXT.sniff(Probe(path))


def gidx(path):
    return path.with_name(path.name + ".gidx")


def status(path, **options):
    return gridtool.index(path, **options)["files"][0]["status"]


def test_the_file_follows_its_specification(path):
    data, text = gidx(path).read_bytes(), path.read_bytes()
    magic, version, length, checksum = struct.unpack_from("<8sIIQ", data)
    assert (magic, version, length % 8) == (b"\x89GIDX\r\n\x1a", 2, 0)
    assert checksum == xxhash.xxh3_64_intdigest(data[24 : 24 + length])
    stat, samples = path.stat(), [(len(text) - 4096) * k // 15 for k in range(16)]
    assert json.loads(data[24 : 24 + length]) == {
        "options": {"format": "jsonl"},
        "remembered": {"format": "jsonl"},
        "dialect": {
            "format": "jsonl",
            "encoding": "utf-8",
            "newline": "\n",
            "start": 0,
            "table": None,
            "stop": len(text),
        },
        "stamp": {"size": len(text), "modified_ns": stat.st_mtime_ns, "changed_ns": stat.st_ctime_ns},
        "sample_hash": xxhash.xxh3_128_hexdigest(b"".join(text[at : at + 4096] for at in samples)),
        "block_bytes": 4 << 20,
        "full_hash": xxhash.xxh3_128_hexdigest(xxhash.xxh3_64_digest(text)),
        "records": 20_000,
        "skipped": 1,
        "wraps": [],
    }
    offsets = np.array([*range(0, 28 * 20_000, 28), len(text)], "<u4")
    sums = [xxhash.xxh3_64_intdigest(offsets[4096 * page :][:4097].tobytes(), page) for page in range(5)]
    assert data[24 + length :] == offsets.tobytes() + struct.pack("<5Q", *sums)
    assert len(data) < 4.05 * len(RECORDS)


@pytest.mark.parametrize("batch", [1, 2, 100])
def test_offsets_past_4_gib(tmp_path, batch):
    starts = np.array([0, 2**32 - 1, 2**32, 2**32 + 9, 5 * 2**32 + 3, 5 * 2**32 + 4])
    size = 7 * 2**32
    with (tmp_path / "a.gidx").open("wb") as file:
        writer = IndexWriter(
            file, Header({}, Dialect("lines", "utf-8", "\n", 0, size), StoredStamp(size, 0, 0), "", 4)
        )
        for first in range(0, len(starts), batch):
            writer.add(starts[first : first + batch])
        writer.finish("", 0)
    index = TextIndex(tmp_path / "a.gidx")
    expected = list(zip(starts, [*starts[1:], size], strict=True))
    assert [index.span(number) for number in range(6)] == expected
    assert list(zip(*index.spans(np.arange(6)), strict=True)) == expected


@pytest.mark.parametrize("count", [4095, 4096, 4097, 8192])
def test_record_counts_at_page_edges(tmp_path, count):
    (tmp_path / "a.txt").write_text("\n".join(RECORDS[:count]))
    assert list(gridtool.open_text(tmp_path / "a.txt")) == RECORDS[:count]
    os.utime(tmp_path / "a.txt", (0, 0))
    assert status(tmp_path / "a.txt") == "current"
    assert list(gridtool.open_text(tmp_path / "a.txt")) == RECORDS[:count]


def test_a_current_index_is_left_alone(path):
    before = gidx(path).stat().st_ino
    assert status(path) == status(path, check=True) == "current"
    assert gidx(path).stat().st_ino == before
    assert sorted(os.listdir(path.parent)) == ["a.txt", "a.txt.gidx"]


def test_a_copy_is_hashed_once_and_not_rebuilt(path, tmp_path_factory):
    copy = shutil.copytree(path.parent, tmp_path_factory.mktemp("to") / "copy", copy_function=shutil.copy)
    assert status(copy / "a.txt", check=True) == status(copy / "a.txt") == "current"
    passes = []
    assert list(gridtool.open_text(copy / "a.txt", progress=lambda *done: passes.append(done))) == RECORDS
    assert not passes


@pytest.mark.parametrize("sets_time_back", [False, True])
def test_an_edit_between_the_sampled_blocks_is_found(path, sets_time_back):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(28 * 500 + 6)
        file.write(b"\n")
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock may be coarse
        path.touch()
    if sets_time_back:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert status(path, check=True) == "stale"
    text = gridtool.open_text(path)
    assert (len(text), text[500]) == (20_001, "record")  # still jsonl, as the user set


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    "harm",
    [lambda data: data[:-1], lambda data: data[:999], lambda data: data + b"x", lambda d: flip(d, 40_000)],
)
@pytest.mark.parametrize("read", [list, lambda text: [text[number] for number in range(len(text))]])
def test_a_damaged_index_is_rebuilt_with_its_options(path, harm, read):
    sound = gidx(path).read_bytes()
    gidx(path).write_bytes(harm(sound))
    assert status(path, check=True) == "damaged"
    assert read(gridtool.open_text(path)) == RECORDS
    assert gidx(path).read_bytes() == sound


@pytest.mark.parametrize("harm", [lambda data: b"", lambda data: flip(data, 0), lambda data: flip(data, 50)])
def test_a_damaged_header_is_rebuilt(path, harm):
    gidx(path).write_bytes(harm(gidx(path).read_bytes()))
    assert (status(path, check=True), status(path)) == ("damaged", "rebuilt")


def test_another_dialect_needs_another_index(path):
    assert status(path, format="lines", check=True) == "stale"
    assert len(gridtool.open_text(path, format="lines")) == 20_001


def test_a_newer_index_is_refused_and_kept(path):
    newer = bytearray(gidx(path).read_bytes())
    newer[8] = 3
    gidx(path).write_bytes(newer)
    with pytest.raises(GridtoolError, match="upgrade gridtool"):
        gridtool.open_text(path)
    assert gidx(path).read_bytes() == newer


def test_a_file_that_is_cut_during_the_scan_gets_no_index(path):
    gidx(path).unlink()
    with pytest.raises(GridtoolError, match="changed while"):
        gridtool.index(path, progress=lambda *_: os.truncate(path, 10**3))
    assert os.listdir(path.parent) == ["a.txt"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_eight_processes_make_one_build(path):
    gidx(path).unlink()
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(8), context.Queue()

    def work():
        barrier.wait()
        results.put(status(path))

    processes = [context.Process(target=work) for _ in range(8)]
    for process in processes:
        process.start()
    assert sorted(results.get(timeout=60) for _ in processes) == ["built"] + ["current"] * 7
    for process in processes:
        process.join()
    assert sorted(os.listdir(path.parent)) == ["a.txt", "a.txt.gidx"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_folder_uses_the_cache(path):
    path.parent.chmod(0o555)
    try:
        assert describe_text(path)["index"] == str(gidx(path))
        path.write_text("a\n\nb\n")
        assert list(gridtool.open_text(path)) == ["a", "b"]
        assert not describe_text(path)["index"].startswith(str(path.parent))
    finally:
        path.parent.chmod(0o755)


def test_a_name_with_no_room_for_the_suffix_uses_the_cache(tmp_path):
    path = tmp_path / ("n" * 255)
    path.write_text("a\n")
    assert (status(path), status(path)) == ("built", "current")
    assert os.listdir(tmp_path) == [path.name]


def test_describing_writes_nothing(path):
    path = path.rename(path.with_suffix(".log"))  # a name that does not say it is text
    gridtool.index(path, format="jsonl")
    assert is_text(path)
    assert json.loads(json.dumps(describe_text(path)))["records"] == 20_000
    gidx(path).unlink()
    assert (describe_text(path)["status"], describe_text(path)["records"]) == ("missing", None)
    assert not is_text(path)


def test_progress_spans_all_files(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("1234\n")
    calls = []
    gridtool.index(tmp_path / "*", progress=lambda *call: calls.append(call))
    assert calls == [(5, 10), (10, 10)]


def test_a_header_that_still_parses_must_pass_its_checksum(path):
    gidx(path).write_bytes(gidx(path).read_bytes().replace(b"utf-8", b"ascii"))
    assert describe_text(path)["status"] == "damaged"
