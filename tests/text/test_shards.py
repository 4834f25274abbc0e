"""Folders and sets of many shards."""

import gzip
import json
import os
import pickle

import numpy as np
import pytest

import gridtool
from gridtool.cache.folder import CATALOGUES
from gridtool.errors import GridtoolError
from gridtool.text.shuffle import Shuffled, decoded
from tests.support import write_weather

SHARDS = 12
ORDER = np.random.default_rng(0).permutation(SHARDS * 5)


@pytest.fixture
def corpus(tmp_path):
    """A folder whose shards differ in line endings, blank lines and encoding, and its records."""
    folder, records = tmp_path / "corpus", []
    (folder / "data").mkdir(parents=True)
    for shard in range(SHARDS):
        lines = [f'{{"é": {5 * shard + n}}}' for n in range(5)]
        ending = {3: "\r\n", 4: "\n\n"}.get(shard, "\n")
        text = ending.join(lines) + ending * (shard != 5)
        (folder / "data" / f"{shard}.jsonl").write_bytes(text.encode("utf-16" if shard == 6 else "utf-8"))
        records += lines
    for name in ("README.md", "LICENSE.txt", ".hidden.jsonl", "dataset_info.json", "load.py"):
        (folder / name).write_text("no record\n")
    return folder, records


def test_a_folder_stands_for_its_text_files(corpus):
    folder, records = corpus
    report = gridtool.index(folder)
    assert [it["status"] for it in report["files"]] == ["built"] * SHARDS
    assert "LICENSE.txt, README.md, dataset_info.json, load.py" in report["notes"][0]
    assert list(gridtool.rows(folder)) == records
    assert gridtool.open_text(folder).notes == report["notes"]
    facts = gridtool.info(folder)
    assert (facts["kind"], facts["files"], facts["records"]) == ("text", SHARDS, len(records))
    assert gridtool.verify(folder).ok
    (folder / "data" / "2.jsonl").write_text("{}\n")
    assert ["2.jsonl" in it.message for it in gridtool.verify(folder).problems] == [True]


def test_batches_span_files(corpus):
    folder, records = corpus
    for text in (gridtool.open_text(folder), pickle.loads(pickle.dumps(gridtool.open_text(folder)))):
        assert text.take(ORDER) == [records[n] for n in ORDER]
    assert gridtool.open_text(folder, parse="json").take(ORDER) == [json.loads(records[n]) for n in ORDER]


def test_reopening_opens_no_shard(corpus):
    gridtool.open_text(corpus[0]).close()
    text = gridtool.open_text(corpus[0])
    assert len(text) == len(corpus[1])
    assert not text._open


@pytest.mark.parametrize("new", [b"", b'{"x": 100}\n' * 5])
def test_a_changed_shard_is_caught(corpus, new):
    folder, records = corpus
    text = gridtool.open_text(folder)
    text.take(ORDER)
    os.utime(folder / "data" / "1.jsonl")
    assert text.take(ORDER) == [records[n] for n in ORDER]
    (folder / "data" / "2.jsonl").write_bytes(new)
    with pytest.raises(GridtoolError, match=r"/2\.jsonl: changed"):
        text.take(ORDER)
    records[10:15] = new.decode().splitlines()
    assert gridtool.open_text(folder).take(range(len(records))) == records


def test_a_bad_record_is_named_by_its_own_file(corpus):
    (corpus[0] / "data" / "9.jsonl").write_text("{}\n{}\n{\n{}\n{}\n")
    with pytest.raises(GridtoolError, match=r"/9\.jsonl: record 2 is not JSON"):
        gridtool.open_text(corpus[0], parse="json").take(range(60))


@pytest.mark.parametrize("place", [4, -30])
def test_a_damaged_catalogue_does_no_harm(corpus, place):
    folder, records = corpus
    gridtool.open_text(folder)
    for path in CATALOGUES.folder.iterdir():
        data = bytearray(path.read_bytes())
        data[place] ^= 1
        path.write_bytes(data)
    assert gridtool.open_text(folder).take(ORDER) == [records[n] for n in ORDER]


def test_options_that_an_index_learns_later_count(tmp_path):
    for shard in range(SHARDS):
        (tmp_path / f"{shard}.csv").write_text(f"a,b\n{shard},1.5\n")
    files = tmp_path / "*.csv"
    assert gridtool.open_text(files, parse="numbers").take([11, 2]).tolist() == [[11, 1.5], [2, 1.5]]
    gridtool.index(tmp_path / "0.csv", header=False)
    assert gridtool.open_text(files).take([0, 1, 2]) == ["a,b", "0,1.5", "1,1.5"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_catches_a_change_between_batches(corpus, workers):
    folder, records = corpus
    loader = gridtool.Loader(gridtool.open_text(folder), 30, shuffle=True, workers=workers)
    assert sorted(record for batch in loader for record in batch) == sorted(records)
    batches = iter(loader)
    next(batches)
    for path in (folder / "data").glob("*.jsonl"):
        if path.stem not in ("0", "3", "4", "6"):  # whose reads are checked in other ways too
            path.write_bytes(path.read_bytes().replace(b": ", b":-"))
    with pytest.raises(GridtoolError, match="changed"):
        next(batches)


def test_compressed_shards_are_read_without_opening_each(tmp_path):
    records = [f'{{"n": {n}, "text": "{"x" * 5000}"}}' for n in range(SHARDS * 5)]
    for shard in range(SHARDS):
        text = "\n".join(records[5 * shard : 5 * shard + 5])
        (tmp_path / f"{shard}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    text = gridtool.open_text(tmp_path)
    assert text.take(ORDER) == [records[n] for n in ORDER]
    assert len(text._open) == 1
    (tmp_path / "3.jsonl.gz.frames.gidx").write_bytes(b"")
    assert text.take(ORDER) == [records[n] for n in ORDER]
    (tmp_path / "5.jsonl.gz").write_bytes(gzip.compress(b"{}"))
    with pytest.raises(GridtoolError, match="changed"):
        text.take(ORDER)


def test_a_folder_of_grids_is_still_grids(tmp_path):
    write_weather(tmp_path / "a.nc")
    (tmp_path / "stations.csv").write_text("a,b\n1,2\n")
    assert "variables" in gridtool.info(tmp_path)
    with pytest.raises(GridtoolError, match="grid"):
        gridtool.open_text(tmp_path)
    gridtool.index(tmp_path, out=tmp_path / "all.gidx")


def write_tables(folder, suffix=".csv"):
    for shard in range(SHARDS):
        text = f"a,b\n{shard},1.5\n".encode()
        (folder / f"{shard}{suffix}").write_bytes(text if suffix == ".csv" else gzip.compress(text))
    return folder / f"*{suffix}"


def test_options_learnt_later_count_for_a_read_with_its_own(tmp_path):
    files, elsewhere = write_tables(tmp_path), tmp_path / "indexes"
    gridtool.index(files, index_dir=elsewhere)
    assert len(gridtool.open_text(files, quotes=False, index_dir=elsewhere)) == SHARDS
    gridtool.index(tmp_path / "0.csv", header=False, index_dir=elsewhere)
    assert len(gridtool.open_text(files, quotes=False, index_dir=elsewhere)) == SHARDS + 1


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_an_open_set_outlasts_indexing_with_other_options(tmp_path, suffix):
    text = gridtool.open_text(files := write_tables(tmp_path, suffix))
    gridtool.index(files, header=False)
    assert list(text) == [f"{shard},1.5" for shard in range(SHARDS)]


def test_a_removed_shard_is_a_change(corpus):
    text = gridtool.open_text(corpus[0])
    (corpus[0] / "data" / "2.jsonl").unlink()
    with pytest.raises(GridtoolError, match=r"/2\.jsonl.* changed"):
        text.take(ORDER)


def test_a_shuffle_opens_no_index_and_still_catches_a_change(corpus):
    folder, records = corpus
    text = gridtool.open_text(folder)
    assert sorted(r for it in Shuffled(text, [range(len(text))], 1).blocks() for r in decoded(it)) == sorted(
        records
    )
    assert not text._open
    (folder / "data" / "2.jsonl").write_text('{"x": 100}\n' * 5)
    with pytest.raises(GridtoolError, match=r"/2\.jsonl: changed"):
        list(Shuffled(text, [range(len(text))], 1).blocks())
