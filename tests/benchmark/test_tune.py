import json
import math
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import zarr

import gridtool
from gridtool.benchmark.tuning.excerpt import take_excerpt
from gridtool.benchmark.tuning.run import _choose
from gridtool.benchmark.tuning.search import Measured, Setting
from gridtool.benchmark.tuning.standin import StandIn
from gridtool.benchmark.workloads import Reads, Request
from gridtool.model.arrays import Array, InMemory
from gridtool.model.boxes import Tiling, shape_of, whole
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.layout import Compression
from gridtool.printing import quoted
from tests.support import field, write_netcdf, write_weather

ZSTD = Compression.parse("zstd")


class Noise(Array):
    """Values of any size that take no room, with a count of those that were decoded."""

    is_chunked = True

    def __init__(self, shape, tile):
        self.shape, self.dtype, self.decoded = shape, np.dtype("u1"), []
        self.tiling = Tiling.regular(whole(shape), tile)

    def read_into(self, box, out):
        self.decoded.append(self.touched_bytes(box))
        bits = np.random.default_rng([span.start for span in box]).bytes(out.size)
        out[...] = np.frombuffer(bits, "u1").reshape(shape_of(box))


def excerpt_of(array):
    dims = ("time", "lat", "lon")
    variables = {"v": Variable(dims, array, {})}
    return take_excerpt(Dataset("noise", dict(zip(dims, array.shape, strict=True)), variables, {"": {}}), 2)


def test_the_printed_command_makes_the_chosen_layout_whatever_the_names(cli, tmp_path):
    source, name = "-it's $(touch x)\n.nc", "a;`touch y`"
    values = field(40, 30, 50)
    write_netcdf(tmp_path / source, {name: ("time l$t lon", values), "other": ("time l$t lon", values)})
    (scratch := tmp_path / "scratch").mkdir()
    env = {**os.environ, "TMPDIR": str(scratch)}
    options = ["--workload", "series", "--vars", name, "--isel", "time=0:20"]
    text = cli("tune", *options, "--", source, env=env).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert {it.name for it in tmp_path.rglob("*")} == {source, "scratch"}

    function = f'gridtool() {{ {quoted(sys.executable)} -m gridtool "$@"; }}\n'
    subprocess.run(
        ["bash", "-c", function + text[text.index("  gridtool convert") :]], cwd=tmp_path, check=True
    )
    (store,) = (it for it in tmp_path.iterdir() if it.name not in (source, "scratch"))
    group = zarr.open_group(store, mode="r")
    chosen = next(line for line in text.splitlines() if line.startswith(">"))[2:].split()[0]
    assert "x".join(map(str, group[name].chunks)) == chosen
    assert (group[name][...] == values[:20]).all() and "other" not in group


def test_json_marks_just_the_candidates_that_none_beats_on_both(quick_cli, tmp_path):
    write_weather(tmp_path / "in.nc")
    found = json.loads(quick_cli("tune", "in.nc", "--workload", "window=3,series", "--json").stdout)
    candidates = found["candidates"]
    assert found["mix"] == {"window": 3, "series": 1}
    assert {it["codec"].partition(":")[0] for it in candidates} == {"lz4", "zstd", "zlib", "small", "none"}
    scores = [it["seconds"]["window"] ** 0.75 * it["seconds"]["series"] ** 0.25 for it in candidates]
    for it, score in zip(candidates, scores, strict=True):
        assert it["relative_time"] == pytest.approx(score / min(scores))
        sizes = [other["stored_bytes"] for other, own in zip(candidates, scores, strict=True) if own < score]
        assert it["best_trade_off"] == (it["stored_bytes"] < min(sizes, default=math.inf))


def test_a_tie_goes_to_the_default_and_then_to_the_smallest():
    fast, small, slow = (Setting((n,), ZSTD) for n in (1, 2, 3))
    measured = {fast: Measured(9, {}, 1.0), small: Measured(5, {}, 1.05), slow: Measured(1, {}, 2.0)}
    assert (_choose(measured, default=fast), _choose(measured, default=slow)) == (fast, small)


@pytest.mark.parametrize("tile", [(1, 721, 1440), (500_000, 2, 2)])
def test_a_huge_source_is_barely_read_and_its_noise_does_not_seem_to_compress(tile, tmp_path):
    array = Noise((500_000, 721, 1440), tile)
    excerpt = excerpt_of(array)
    assert sum(array.decoded) <= 2**29 and excerpt.blocks["v"].nbytes <= 2**25
    for chunks in ((1, 721, 1440), (500_000, 1, 1)):
        store = StandIn(excerpt, chunks, ZSTD, tmp_path / str(chunks[0]), 2)
        assert store.stored_bytes == pytest.approx(math.prod(array.shape), rel=0.02)
        store.close()


def test_sizes_and_chunk_counts_are_those_of_the_real_store(tmp_path):
    values = field(30, 90, 120)
    values[:, :60] = np.nan
    write_netcdf(tmp_path / "in.nc", {"v": ("time lat lon", values)})
    done = gridtool.convert(
        tmp_path / "in.nc", tmp_path / "out.zarr", chunks="time=30,lat=3,lon=4", codec="zstd"
    )
    excerpt = excerpt_of(InMemory(values))
    store = StandIn(excerpt, (30, 3, 4), ZSTD, tmp_path / "sample", 2)
    assert store.stored_bytes == pytest.approx(done.stored_bytes, rel=0.1)
    request = Request(excerpt.subject.fields, {"lat": slice(2, 4), "lon": slice(0, 9)})
    assert store.chunks_touched([Reads("", "time", (request,))]) == 2 * 3
    store.close()


def test_variables_that_compress_differently_all_count(tmp_path, monkeypatch):
    for limit in ("_WALK_UNTIL", "_CODECS_UNTIL"):  # the default is measured without a search
        monkeypatch.setattr(f"gridtool.benchmark.tuning.search.{limit}", 0)
    noise = np.random.default_rng(0).random((40, 60, 80), "f4")
    write_netcdf(tmp_path / "in.nc", {"calm": ("time y x", 0 * noise), "wild": ("time y x", noise)})
    done = gridtool.convert(tmp_path / "in.nc", tmp_path / "out.zarr")
    assert gridtool.tune(tmp_path / "in.nc").default.stored_bytes == pytest.approx(done.stored_bytes, rel=0.1)


@pytest.mark.parametrize("dims", ["x", "time", "y x"])
def test_data_with_no_time_or_nothing_else(dims, tmp_path):
    write_netcdf(tmp_path / "in.nc", {"v": (dims, field(*[5] * len(dims.split())))})
    assert gridtool.tune(tmp_path / "in.nc", access="balanced").default.chunks == (5,) * len(dims.split())


def test_an_interruption_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(done, total):
        assert any(scratch.iterdir())
        raise KeyboardInterrupt

    write_weather(tmp_path / "in.nc")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(KeyboardInterrupt):
        gridtool.tune(tmp_path / "in.nc", progress=interrupt)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("in.nc", {"workload": "windows"}, "choose from window"),
        ("in.nc", {"workload": "window=0"}, "write it like"),
        ("in.nc", {"workload": "window=nan"}, "write it like"),
        ("in.nc", {"workload": "window", "access": "maps"}, "not both"),
        ("in.nc", {"steps": 0}, "at least 1"),
        ("in.nc", {"vars": "lat"}, "no numeric data variable"),
        ("in.csv", {}, "a table"),
    ],
)
def test_bad_input_is_refused(source, options, message, tmp_path):
    write_weather(tmp_path / "in.nc")
    (tmp_path / "in.csv").write_text("a,b\n1,2\n")
    with pytest.raises(gridtool.GridtoolError, match=message):
        gridtool.tune(tmp_path / source, **options)
