import threading

import h5py
import numpy as np
import pytest

import gridtool
from gridtool.grid.reading.prefetch import Predictor, Read
from tests.support import HOURS, field, flip_bit, write_netcdf


def read(name, **starts):
    return Read(name, tuple((dim, range(start, start + 2)) for dim, start in starts.items()))


RANDOM = np.random.default_rng(0).integers(0, 100, 300).tolist()


@pytest.mark.parametrize(
    ("reads", "least", "most_wrong"),
    [
        ([read("a", t=t) for t in range(0, 300, 6)], 0.9, 0),
        ([read("a", t=t) for t in range(50, 0, -1)], 0.9, 0),
        ([read("a", t=t + lead) for t in range(50) for lead in (0, 6)], 0.9, 0.02),
        ([read("a", y=y, x=x) for y in range(0, 60, 2) for x in range(0, 12, 2)], 0.9, 0.03),
        ([read(name, t=t) for t in RANDOM for name in "abcd"], 0.74, 0.01),
        ([read("a", t=t) for t in RANDOM], 0, 0.03),
    ],
    ids=["stride", "backward", "pairs", "tiles", "together", "random"],
)
def test_patterns_are_learned_and_noise_is_not(reads, least, most_wrong):
    predictor, right, wrong = Predictor(), 0, 0
    for actual in reads:
        guess = next(predictor.upcoming(streak=2), None)
        right, wrong = right + (guess == actual), wrong + (guess not in (None, actual))
        predictor.observe(actual)
    assert right >= least * len(reads) and wrong <= most_wrong * len(reads)


@pytest.fixture
def path(tmp_path):
    options = {"zlib": True, "chunksizes": (1, 100, 100)}
    variables = {"time": ("time", range(16), HOURS), "v": ("time y x", field(16, 100, 100), {}, options)}
    return write_netcdf(tmp_path / "a.nc", variables)


@pytest.mark.parametrize("layout", [None, "a.raw"])
def test_a_rollout_is_read_ahead(path, layout):
    if layout:
        path = gridtool.convert(path, path.with_name(layout)).dest
    out = {"v": np.empty((2, 100, 100), "f4")}
    with gridtool.open_grid(path) as grid:
        for step in range(15):
            found = grid.read("v", time=slice(step, step + 2), out=out if step % 2 else None)
            np.testing.assert_array_equal(found["v"], field(16, 100, 100)[step : step + 2])
        assert grid.stats.misses <= 3 and grid.stats.prefetched >= 13


def test_reading_ahead_stays_within_the_budget_and_ends_with_the_grid(path):
    before = set(threading.enumerate())
    with gridtool.open_grid(path, cache="400kB", workers=1) as grid:
        for step in range(16):
            grid["v"][step]
            assert grid.session.fetcher.cache.used_bytes <= 400_000
        assert grid.stats.prefetched
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("cache", "is_read_ahead"), [("79kB", False), ("81kB", True)])
def test_reads_ahead_take_at_most_half_of_the_cache(path, cache, is_read_ahead):
    with gridtool.open_grid(path, cache=cache) as grid:
        for step in range(8):
            grid["v"][step]  # 40 kB
        assert bool(grid.stats.prefetched) == is_read_ahead


def test_a_failure_in_the_background_waits_until_its_data_is_asked_for(path):
    with h5py.File(path) as root:
        offset = root["v"].id.get_chunk_info(6).byte_offset
    flip_bit(path, offset + 99)
    grid = gridtool.open_grid(path)
    for step in range(6):
        grid["v"][step]
    (ahead, *_) = grid.session._prefetcher._ahead.values()
    assert isinstance(ahead.future.exception(), gridtool.DamageError)
    np.testing.assert_array_equal(grid["v"][7], field(16, 100, 100)[7])
    with pytest.raises(gridtool.DamageError, match=r"v\[6:7"):
        grid["v"][6]
