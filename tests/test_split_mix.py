"""`split` and `mix`, alone and under a Loader."""

import pickle
import threading
from collections import Counter
from fractions import Fraction

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError, Loader, mix, open_grid, open_pack, open_text, pack, split
from gridtool.loader.samples import as_samples


def text_of(path, lines):
    path.write_text("".join(f"{it}\n" for it in lines))
    return open_text(path)


def flat(loader):
    return [it for batch in loader for it in as_samples(batch)]


def apart(*lengths):
    return [np.arange(length) + part * 10**6 for part, length in enumerate(lengths)]


@pytest.mark.parametrize(
    ("length", "sizes", "counts"),
    [
        (100, [0.29, 0.71], [29, 71]),
        (10, [1 / 3] * 3, [4, 3, 3]),
        (10, np.array([7, 0, 3]), [7, 0, 3]),
        (20_000, np.float32([0.9, 0.1]), [18_000, 2000]),
        (0, [0.5, 0.5], [0, 0]),
    ],
)
def test_splits_are_disjoint_and_complete(length, sizes, counts):
    for shuffle in (True, False):
        parts = split(np.arange(length), sizes, shuffle=shuffle)
        assert list(map(len, parts)) == counts
        values = np.concatenate([it[:] for it in parts]).tolist()
        assert sorted(values) == list(range(length))
        assert (values == sorted(values)) == (not shuffle or not length)


def test_saved_positions_keep_their_samples():
    assert list(split(range(20), [15, 5])[1]) == [11, 12, 8, 4, 16]
    assert list(mix([range(5), range(10, 14)], [3, 1], 8)) == [0, 1, 12, 2, 3, 4, 11, 0]


@pytest.mark.parametrize(
    "weights", [[3, 1], [0.7, 0.2, 0.1], [1, 0, 2], [2**0.5, np.pi, 1], [1] * 7, [50, 1, 2, 9, 23, 5]]
)
def test_every_prefix_is_in_proportion(weights):
    parts = mix(apart(*[50] * len(weights)), weights, 630)[:] // 10**6
    counts = (parts[:, None] == np.arange(len(weights))).cumsum(axis=0)
    errors = np.abs(counts - np.outer(np.arange(1, 631), weights) / sum(weights))
    assert errors.max() < (1 if len(weights) <= 3 else 2)
    whole = np.outer(np.arange(1, 631), weights) / sum(weights)
    assert errors[np.abs(whole - whole.round()).max(axis=1) < 1e-9].max(initial=0) < 1e-6


def test_small_is_repeated_evenly_and_large_is_sampled_throughout():
    values = mix(apart(100_000, 7), [3, 1], 4000)[:]
    large, small = values[values < 10**6], Counter(values[values >= 10**6].tolist())
    assert len(set(large)) == 3000
    assert np.bincount(large // 10_000, minlength=10).min() > 230
    assert sorted(small.values()) == [142] + [143] * 6


def test_default_length_holds_every_sample():
    datasets = apart(100, 10, 33)
    assert len(mix(datasets[:2], [3, 1])) == 136
    assert list(mix(datasets)) == np.concatenate(datasets).tolist()
    for weights in ([1, 5, 2], [2**0.5, np.pi, 1]):
        assert set(mix(datasets, weights)) == set(np.concatenate(datasets))


def test_a_trillion_samples_need_no_table():
    big, weights = 10**12, [10**12 + 1, 10**12 - 7]
    mixed = mix([split(range(big), [1.0], shuffle=False)[0], range(-big, 0)], weights)
    assert len(pickle.dumps(split(range(big), [0.9, 0.1]))) + len(pickle.dumps(mixed)) < 1000
    for position in range(big, big + 4):
        before, after = (round(Fraction(n * weights[0], sum(weights))) for n in (position, position + 1))
        assert mixed[position] == (before if after > before else position - before - big)


@pytest.mark.parametrize("kind", ["array", "masked", "tuple", "dict", "list", "text", "pack", "unlike"])
def test_every_way_to_read_agrees(kind, tmp_path):
    def make(first):
        numbers = np.arange(first, first + 12)
        if kind == "pack":
            (folder := tmp_path / str(first)).mkdir()
            for it in numbers:
                (folder / f"{it}.bin").write_bytes(b"%d" % it)
            pack(folder, tmp_path / f"{first}.pack")
            return open_pack(tmp_path / f"{first}.pack")
        return {
            "array": lambda: np.outer(numbers, [1, 2]),
            "masked": lambda: np.ma.masked_equal(np.outer(numbers, [1, 2]), 4),
            "tuple": lambda: (np.outer(numbers, [1, 2]), numbers),
            "dict": lambda: {"x": numbers, "y": list(map(str, numbers))},
            "list": numbers.tolist,
            "text": lambda: text_of(tmp_path / f"{first}.txt", numbers),
            "unlike": lambda: np.outer(numbers, [1] * (1 + bool(first))),
        }[kind]()

    def shown(samples):
        return [str(np.ma.filled(it, -1) if kind == "masked" else it) for it in samples]

    view = mix([split(make(0), [0.75, 0.25])[0], mix([make(100), make(200)])], [2, 1])
    expected = shown(view[n] for n in range(len(view)))
    assert len(set(expected)) == 9 + 24
    assert shown(view) == shown(pickle.loads(pickle.dumps(view))) == expected
    assert shown(view.__getitems__([-1, 3, 3, 1])) == [expected[n] for n in (-1, 3, 3, 1)]
    loaded = flat(Loader(view, 5))
    if kind == "pack":
        assert [it["data"] for it in loaded] == [it["data"] for it in view]
    else:
        assert shown(loaded) == expected
    assert len(flat(Loader(view, 5, shuffle="blocks"))) == len(view)


def test_windows_of_a_grid(tmp_path):
    values = np.arange(60, dtype="f4").reshape(20, 3)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 20)
        file.createDimension("x", 3)
        file.createVariable("v", "f4", ("time", "x"))[:] = values
    early, late = split(open_grid(tmp_path / "a.nc").windows("v", 3), [12, 6], shuffle=False)
    loader = Loader(mix([early, late], [2, 1]), 18)
    starts = [n for turn in range(6) for n in (2 * turn, 12 + turn, 2 * turn + 1)]
    assert loader.state_dict()["dataset"]
    np.testing.assert_array_equal(next(iter(loader)), [values[n : n + 3] for n in starts])


def test_resume_knows_the_view_and_its_datasets():
    def loader(seed=0, weights=(3, 1), first=0):
        train, _ = split(np.arange(first, first + 50), [40, 10], seed=seed)
        return Loader(mix([train, [-1, -2]], weights, 60), 4, shuffle=True)

    first, second = loader(), loader()
    head = next(iter(first)).tolist()
    second.load_state_dict(state := first.state_dict())
    assert head + flat(second) == flat(loader())
    for other in (loader(seed=1), loader(weights=(2, 1)), loader(first=1)):
        with pytest.raises(GridtoolError, match="another dataset"):
            other.load_state_dict(state)


def test_splits_do_not_share_a_disk_cache(tmp_path):
    for data in (np.arange(20), np.arange(20) * 2):
        for part in split(data, [0.5, 0.5]):
            for hits in (0, 10):
                with Loader(part, 4, cache_dir=tmp_path / "cache") as loader:
                    assert flat(loader) == list(part)
                    assert loader.stats.hits == hits


@pytest.mark.parametrize("other", [[], [["x"]]])
def test_a_changed_file_is_noticed_through_the_cache(other, tmp_path):
    text = text_of(tmp_path / "a.txt", range(20))
    loader = Loader(mix([*split(text, [0.5, 0.5]), *other]), 4, cache="1MB")
    flat(loader)
    (tmp_path / "a.txt").write_text("changed\n" * 30)
    with pytest.raises(GridtoolError, match="changed"):
        flat(loader)


def test_a_dataset_of_the_users_is_read_by_one_thread_at_a_time():
    class Own:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            assert (
                loader._stages.source.turn.locked() or threading.current_thread() is threading.main_thread()
            )
            return 1 // (index - 5)

    loader = Loader(mix([np.arange(10), Own()]), 4)
    with pytest.raises(ZeroDivisionError, match="sample 15"):
        flat(loader)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: split(range(9), [0.8, 0.1]), "add up to 0.9"),
        (lambda: split(range(9), [80, 20]), "dataset's 9 samples"),
        (lambda: split(range(9), 0.9), "list of numbers"),
        (lambda: split("a.txt", [1]), "open_text"),
        (lambda: split(iter([]), [1]), "__len__"),
        (lambda: split(mix([[1], [2, 3]], [1, 1]), [0.5, 0.5]), "repeats samples"),
        (lambda: mix([]), "one or more"),
        (lambda: mix([[1], [2]], [1]), "2 datasets, but 1 weights"),
        (lambda: mix([[1], [2]], [1, -1]), "negative"),
        (lambda: mix([[1], [2]], [1, np.nan]), "list of numbers"),
        (lambda: mix([[1], []], [1, 1]), r"datasets\[1\] is empty"),
        (lambda: mix([[1]], [1], 2.5), "whole number"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(GridtoolError, match=words):
        call()


def test_packs_that_number_a_class_differently_are_not_mixed(tmp_path):
    for name in ("one/cat", "one/dog", "two/dog"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "x.txt").write_text(name)

    def packed(source, name, **options):
        gridtool.pack(tmp_path / source, tmp_path / name, **options)
        return gridtool.open_pack(tmp_path / name, decode=None)

    one, two = packed("one", "one.pack"), packed("two", "two.pack")
    for other in (two, gridtool.split(two, [1])[0]):
        with pytest.raises(gridtool.GridtoolError, match=r"'dog'.*--classes-from"):
            gridtool.mix([one, other])
    same = packed("two", "same.pack", classes_from=tmp_path / "one.pack")
    assert [it["label"] for it in gridtool.mix([one, same])] == [0, 1, 1]


def test_samples_read_singly_are_those_read_together():
    """Far enough for a view to start keeping a table."""
    parts = apart(70_000, 3, 500)
    for view in (mix(parts), mix(parts, [5, 1, 2]), split(parts[0], [0.1, 0.9])[1]):
        numbers = np.random.default_rng(0).integers(-len(view), len(view), 400)
        assert [view[it] for it in numbers] == view.take(numbers).tolist()
        with pytest.raises(IndexError):
            view[len(view)]
