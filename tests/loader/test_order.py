"""The order of samples: shuffles, ranks and resuming."""

import json
import tracemalloc
from itertools import chain, islice

import numpy as np
import pytest

from gridtool import GridtoolError, Loader


def values(batches):
    return [value for batch in batches for value in batch.tolist()]


def epoch(length, **options):
    return np.concatenate(list(Loader(np.arange(length), 4096, shuffle=True, **options)))


def assert_uniform(counts, freedom):
    """Chi-squared within five deviations of its mean. Too even a spread is not random either."""
    chi_squared = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi_squared - freedom) < 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("length", [0, 1, 7, 1000, 16385, 70001])
def test_every_sample_comes_once(length, shuffle):
    loader = Loader(np.arange(length), 300, shuffle=shuffle)
    batches = list(loader)
    assert sorted(values(batches)) == list(range(length))
    assert len(batches) == len(loader) == -(-length // 300)


@pytest.mark.parametrize("length", [12_000, 65_536, 100_003])
@pytest.mark.parametrize("seed", range(3))
def test_an_order_looks_random(length, seed):
    order, places = epoch(length, seed=seed), np.arange(length)
    pairs = [(places, order), (order, epoch(length, seed=seed + 1))]
    pairs += [(order, np.roll(order, lag)) for lag in (1, 2, 256, 512)]
    for left, right in pairs:
        assert_uniform(np.bincount(left * 16 // length * 16 + right * 16 // length), 15**2)
        assert_uniform(np.bincount(left % 16 * 16 + right % 16), 15**2)
    assert abs((np.diff(order) > 0).sum() - length / 2) < 5 * (length / 12) ** 0.5


@pytest.mark.parametrize("length", [10, 20_000])
def test_any_sample_may_come_first(length):
    loader = Loader(np.arange(length), shuffle=True, workers=0)
    firsts = np.array([next(iter(loader))[0] for _ in range(600)])
    assert_uniform(np.bincount(firsts * 10 // length, minlength=10), 9)


def test_a_billion_records_are_shuffled_in_little_memory():
    tracemalloc.start()
    try:
        first = np.array(values(islice(Loader(range(10**9), 256, shuffle=True), 4)))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert len(set(first)) == 1024
    assert_uniform(np.bincount(first // 10**8, minlength=10), 9)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_the_order_depends_on_seed_and_epoch_alone(shuffle):
    def two_epochs(**options):
        loader = Loader(range(500), shuffle=shuffle, **{"batch_size": 8} | options)
        return values(loader), values(loader)

    first, second = two_epochs()
    assert first != second and two_epochs(seed=1)[0] not in (first, second)
    for options in ({"workers": 0}, {"workers": 5}, {"cache": "20KB"}, {"prefetch": 1}, {"batch_size": 33}):
        assert two_epochs(**options) == (first, second)
    loader = Loader(range(500), 8, shuffle=shuffle)
    loader.set_epoch(1)
    assert values(loader) == second


def test_blocks_read_each_chunk_once():
    reads = []

    class Chunked(list):
        chunks = (10,)

        def take(self, indices):
            reads.extend({index // 10 for index in indices.tolist()})
            return indices

    found = values(Loader(Chunked(range(2005)), 16, shuffle="blocks", workers=3))
    assert sorted(found) == list(range(2005)) and sorted(reads) == list(range(201))
    assert len({value // 10 for value in found[:16]}) > 8


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("length", [1, 11, 12, 13, 14, 100])
def test_ranks_have_disjoint_shares_and_as_many_batches(length, drop_last):
    ranks = [
        Loader(range(length), 4, shuffle=True, rank=rank, world_size=3, drop_last=drop_last)
        for rank in range(3)
    ]
    shares = list(map(list, ranks))
    assert len({*map(len, shares), *map(len, ranks)}) == 1
    found = [values(share)[: -rank.padding or None] for rank, share in zip(ranks, shares, strict=True)]
    assert len({*chain(*found)}) == sum(map(len, found)) == (length // 12 * 12 if drop_last else length)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("stop", [1, 5, 13])
def test_a_state_resumes_after_a_break(shuffle, stop):
    whole, loader, resumed = (Loader(range(100), 8, shuffle=shuffle, workers=n) for n in (0, 3, 1))
    expected = values(whole) + values(whole) + values(whole)
    found = values(loader) + values(islice(loader, stop))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    for number in range(resumed.epoch, 3):
        resumed.set_epoch(number)
        found += values(resumed)
    assert found == expected


def test_a_state_resumes_with_another_world_size():
    before = [Loader(range(101), 4, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    found = [value for loader in before for value in values(islice(loader, 3))]
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(3):
        after = Loader(range(101), 5, shuffle=True, rank=rank, world_size=3)
        after.load_state_dict(before[0].state_dict())
        found += values(after)[: -after.padding or None]
    assert sorted(found) == list(range(101))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed"),
        ({"length": 9}, "length"),
        ({"version": 3}, "upgrade"),
        ({"position": 11}, "past"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, words):
    loader = Loader(range(10))
    with pytest.raises(GridtoolError, match=words):
        loader.load_state_dict(loader.state_dict() | change)
