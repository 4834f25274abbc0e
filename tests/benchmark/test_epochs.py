"""`bench --workload epoch`."""

import gzip

import numpy as np
import pytest
from PIL import Image

import gridtool
from gridtool import GridtoolError
from gridtool.benchmark.epochs import EpochKind
from gridtool.benchmark.kind import Skip
from tests.benchmark.test_kinds import SOURCES, VALUES, deliveries, prepare


@pytest.mark.parametrize("is_pack", [False, True])
def test_an_epoch_shows_the_wait_of_a_plain_loop_prefetch_and_cache(tmp_path, is_pack):
    if is_pack:
        (tmp_path / "files").mkdir()
        for number in range(1, 10):
            (tmp_path / "files" / str(number)).write_bytes(bytes([number]) * number)
        gridtool.pack(tmp_path / "files", tmp_path / "a.pack")
    source = tmp_path / "a.pack" if is_pack else None
    report = gridtool.bench(source, workload="epoch", steps=4, compute_ms=2, repeat=1, limit="1MB")
    assert report.ok and all(0 < row.wait_share < 1 for row in report.results)
    assert [row.method for row in report.results] == ["traditional", "threads", "prefetch", "cached"] * 2
    assert [row.hit_rate for row in report.results] == [None, None, None, 0, None, None, None, 1]
    assert not is_pack or report.results[0].bytes == 45


def delivered(path, folder):
    """By each method, in the order of the samples."""
    found = {}
    for name, epoch, values in deliveries(prepare(EpochKind, path, folder)):
        order = [number for batch in epoch.batches for number in batch]
        assert order != sorted(order)
        found[name] = [values[place] for place in np.argsort(order)]
    return found


def test_an_epoch_of_text_shards_delivers_every_record(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    lines = [f'{{"n": "é{n}"}}' for n in range(90)]
    (corpus / "a.jsonl").write_text("\n".join(lines[:40]))
    (corpus / "b.jsonl.gz").write_bytes(gzip.compress("\n".join(lines[40:]).encode()))
    assert delivered([corpus], tmp_path) == dict.fromkeys(EpochKind.methods, lines)


@pytest.mark.parametrize("is_pack", [False, True])
def test_an_epoch_decodes_images_and_leaves_other_files_out(is_pack, tmp_path):
    (source := tmp_path / "photos").mkdir()
    pictures = [np.random.default_rng(n).integers(256, size=(4 + n, 7, 3), dtype=np.uint8) for n in range(8)]
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels[::-1, ::-1]).save(source / f"{number}.png", exif=upside_down)
    (source / "3-labels.csv").write_text("a,b\n" * 9000)
    if is_pack:
        gridtool.pack(source, source := tmp_path / "a.pack")
    found = delivered([source], tmp_path)
    np.testing.assert_equal(found, dict.fromkeys(EpochKind.methods, pictures))


@pytest.mark.parametrize("source", ["by variable", "zarr", "out of order", "raw"])
def test_xarray_takes_part_where_it_reads_the_same_steps(source, tmp_path):
    found = delivered(SOURCES[source](tmp_path), tmp_path)
    assert ("threads" in found) == (source in ("by variable", "zarr"))
    np.testing.assert_equal(found, {name: list(VALUES["a"]) for name in found})


def test_a_wrong_step_is_noticed(tmp_path):
    kind = prepare(EpochKind, SOURCES["zarr"](tmp_path), tmp_path)
    assert not isinstance(kind.enter("threads", "epoch"), Skip)
    steps = list(VALUES["a"])
    assert kind.compare(None, [steps[0] + 1, *steps[1:]], steps) == "1 of 6 samples differ"


def test_an_epoch_runs_by_itself():
    with pytest.raises(GridtoolError, match="by itself"):
        gridtool.bench(workload="epoch,window")
