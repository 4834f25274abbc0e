"""Times are gone through in blocks, so these records span several."""

import tracemalloc

import numpy as np
import pytest

from gridtool import GridtoolError
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable
from gridtool.recipe.join.join import join
from gridtool.recipe.times.instants import BLOCK_STEPS
from gridtool.recipe.times.timeline import unbroken_starts
from gridtool.runtime.machine import resident_bytes
from gridtool.runtime.memory_cap import capped, forks_that_fit

STEPS = 2 * BLOCK_STEPS + 1000
EVEN = np.arange(STEPS)


def record(seconds, first_value=0, day=1):
    time = Variable(
        ("time",), InMemory(seconds - 86400 * (day - 1)), {"units": f"seconds since 2020-01-{day}"}
    )
    values = Variable(("time",), InMemory(np.arange(len(seconds)) + first_value), {})
    return Dataset(f"{first_value}.nc", {"time": len(seconds)}, {"time": time, "v": values}, {"": {}})


@pytest.mark.parametrize("overlap", ["first", "last"])
@pytest.mark.parametrize(
    "second",
    [
        EVEN + STEPS,
        EVEN + 70_000,
        EVEN * 3 + 1,
        EVEN[::-1] + 5,
        np.random.default_rng(0).integers(1, 3 * STEPS, STEPS),
    ],
    ids=["after", "overlapping", "interleaved", "backwards", "unordered"],
)
def test_steps_are_ordered_as_one_sort_orders_them(second, overlap):
    whole = join([record(second, STEPS, day=2), record(EVEN)], overlap=overlap)
    times, way = np.concatenate([EVEN, second]), 1 if overlap == "first" else -1
    expected, at = np.unique(times[::way], return_index=True)
    np.testing.assert_array_equal(whole.variables["time"].data.read(), expected)
    np.testing.assert_array_equal(whole.variables["v"].data.read(), np.arange(2 * STEPS)[::way][at])


def test_a_gap_between_blocks_breaks_windows():
    dataset = record(EVEN + 100 * (EVEN >= BLOCK_STEPS))
    lost = np.setdiff1d(EVEN[:-3], unbroken_starts(dataset, "time", 3))
    assert lost.tolist() == list(range(BLOCK_STEPS - 3, BLOCK_STEPS))
    assert (
        "gap in time from 2020-01-01 18:12:15 to 2020-01-01 18:13:56"
        in join([dataset], overlap="first").notes[0]
    )


def test_joining_takes_no_memory_by_the_step():
    steps = 1_500_000
    records = [record(np.arange(steps)), record(np.arange(steps) + steps - 10, steps)]
    tracemalloc.start()
    try:
        assert join(records, overlap="last").dims["time"] == 2 * steps - 10
        assert tracemalloc.get_traced_memory()[1] < 4 * 2 * steps
    finally:
        tracemalloc.stop()


def test_what_cannot_fit_is_refused_beforehand():
    records = [record(np.arange(1_000_000) * 2 + n, n) for n in range(2)]
    with capped(resident_bytes() + 20_000_000):
        assert forks_that_fit(8) < 2
        with pytest.raises(GridtoolError, match=r"ordering time needs --max-memory \d+MB"):
            join(records)
