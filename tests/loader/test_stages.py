"""Transform, cache, augment and batch; errors, threads and statistics."""

import threading
import time
from collections import namedtuple

import numpy as np
import pytest

from gridtool import GridtoolError, Loader


def values(loader):
    return np.concatenate(list(loader)).tolist()


class Computed:
    def __init__(self, length, compute):
        self.length, self.compute = length, compute

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.compute(index)


def test_augment_draws_by_seed_epoch_and_sample():
    def draws(**options):
        loader = Loader(range(50), 7, augment=lambda it, rng: np.array([it, rng.random()]), **options)
        return dict(values(loader)), dict(values(loader))

    first, second = draws()
    assert len({*first.values(), *second.values(), *draws(seed=1)[0].values()}) == 150
    assert draws(shuffle=True, workers=4, cache="1MB") == (first, second)


@pytest.mark.parametrize("cache", [None, "1MB"])
def test_changes_in_place_harm_neither_cache_nor_dataset(cache):
    def bump(sample, rng=None):
        sample["x"] += 1
        return sample

    dataset = [{"x": np.zeros(2)} for _ in range(6)]
    loader = Loader(dataset, 6, transform=bump, cache=cache, augment=bump)
    for _ in range(3):
        (batch,) = loader
        assert (batch["x"] == 2).all()
        batch["x"] += 5
    assert not any(it["x"].any() for it in dataset)


def hit_rate_of_a_pass(loader):
    before = loader.stats.hits
    count = sum(map(len, loader))
    return (loader.stats.hits - before) / count


def test_a_cache_of_half_the_data_hits_nearly_half_the_reads():
    loader = Loader(np.zeros((1000, 1000), np.uint8), 50, shuffle=True, cache=500_000)
    first, *later = (hit_rate_of_a_pass(loader) for _ in range(6))
    assert first == 0 and min(later) >= 0.45 and max(later) <= 0.5


def test_the_cache_follows_a_hot_set_that_moves():
    loader = Loader(np.zeros((1000, 1000), np.uint8), 50, cache=250_000, workers=0)

    def hit_rate_from(position):
        loader.load_state_dict(loader.state_dict() | {"position": position})
        before = loader.stats.hits
        for _ in zip(range(4), loader, strict=False):
            pass
        return (loader.stats.hits - before) / 200

    for position in (0, 400, 800):
        rates = [hit_rate_from(position) for _ in range(6)]
        assert rates[0] == 0 and rates[-1] == 1


def test_a_disk_cache_serves_only_the_same_source_and_transform(tmp_path):
    def run(array, transform):
        with Loader(array, 4, transform=transform, cache_dir=tmp_path) as loader:
            assert values(loader) == list(map(transform, array))
            return loader.stats.hit_rate

    def times(factor):
        return lambda it: it * factor

    assert [run(np.arange(9), times(2)) for _ in range(2)] == [0, 1]
    assert run(np.arange(9), times(3)) == run(np.arange(9), lambda it: it + 2) == 0
    assert run(np.arange(9)[::-1], times(2)) == 0


def test_a_disk_cache_needs_a_key_for_what_it_cannot_see(tmp_path):
    with pytest.raises(GridtoolError, match="cache_key"):
        Loader(Computed(3, int), cache_dir=tmp_path)
    with pytest.raises(GridtoolError, match="cache_key"):
        Loader(np.arange(3), transform=lambda it: np.load(f"{it}.npy"), cache_dir=tmp_path)
    for key, length, hit_rate in [("a", 3, 0), ("a", 3, 1), ("b", 3, 0), ("a", 4, 0)]:
        with Loader(Computed(length, int), cache_dir=tmp_path, cache_key=key) as loader:
            assert values(loader) == list(range(length)) and loader.stats.hit_rate == hit_rate


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("stage", ["read", "transform", "augment"])
@pytest.mark.parametrize(("raised", "caught"), [(ValueError, ValueError), (StopIteration, RuntimeError)])
def test_an_error_names_its_sample_and_follows_the_batches_before_it(workers, stage, raised, caught):
    def fail(sample, rng=None):
        if sample == 42:
            raise raised("bad")
        return sample

    threads, found = set(threading.enumerate()), []
    options = {"dataset": Computed(99, fail)} if stage == "read" else {"dataset": range(99), stage: fail}
    with pytest.raises(caught, match=f"{stage} of sample 42") as error:
        for batch in Loader(batch_size=4, workers=workers, **options):
            found += batch.tolist()
    assert error.value.sample_index == 42 and found == list(range(40))
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("ending", ["exhaust", "close", "drop"])
def test_no_thread_outlives_a_pass(ending):
    threads, loader = set(threading.enumerate()), Loader(range(1000), 4, workers=3)
    next(batches := iter(loader))
    assert set(threading.enumerate()) - threads
    if ending == "exhaust":
        list(batches)
    elif ending == "close":
        loader.close()
    else:
        del batches
    assert set(threading.enumerate()) <= threads


def test_prefetch_runs_ahead_within_its_budget():
    def depth(prefetch):
        loader = Loader(np.zeros((400, 1000), np.uint8), workers=2, prefetch=prefetch)
        list(loader)
        return loader.stats.prefetch_depth

    assert 2 <= depth(10_000) <= 10 < depth("1MB")


def test_batches_collate_arrays_tuples_and_dicts():
    Pair = namedtuple("Pair", "x y")
    samples = [
        {"pair": Pair(np.full(2, n, "f4"), n), "both": (n / 2, f"s{n}"), "ragged": np.ones(n)}
        for n in range(3)
    ]
    (batch,) = Loader(samples, 3)
    assert batch["pair"].x.dtype == "f4" and batch["pair"].x.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert batch["pair"].y.tolist() == [0, 1, 2]
    assert batch["both"][0].tolist() == [0, 0.5, 1] and batch["both"][1] == ["s0", "s1", "s2"]
    assert list(map(len, batch["ragged"])) == [0, 1, 2]
    assert list(Loader(range(5), 2, collate=sum)) == [1, 5, 4]


@pytest.mark.parametrize("slow", ["storage", "decoding", "consumer"])
def test_stats_name_the_bottleneck(slow):
    def part(name):
        return lambda it: (name == slow and time.sleep(0.1)) or it

    loader = Loader(Computed(4, part("storage")), transform=part("decoding"))
    for batch in loader:
        part("consumer")(batch)
    stats = loader.stats
    assert str(stats).startswith(f"bottleneck: {slow};") and stats.batches == 4
    seconds = {"storage": stats.stage_s["read"], "decoding": stats.stage_s["transform"]}
    assert seconds.get(slow, stats.consumer_s) >= 0.4
    assert (stats.wait_share > 0.5) == (slow != "consumer")
