"""Caches and states know their dataset, and notice when its files change."""

import json
import random
import shutil
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import gridtool
from gridtool import GridtoolError, Loader
from tests.support import field, write_netcdf


def values(loader):
    return np.concatenate(list(loader)).tolist()


class Subset:
    def __init__(self, dataset, indices):
        self.dataset, self.indices, self.reads = dataset, indices, 0

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        self.reads += 1
        return self.dataset[self.indices[index]]


def computed(compute):
    """A dataset that has no attributes."""
    return type("Computed", (), {"__len__": lambda _: 200, "__getitem__": lambda _, n: compute(n)})()


def noisy(shift):
    return computed(lambda n: (random.random(), n + shift))


def swapped(length):
    return [0, 2, 1, *range(3, length)]


def state_of(dataset):
    return json.loads(json.dumps(Loader(dataset).state_dict()))


def assert_told_apart(make_each):
    states = [state_of(make()) for make in make_each]
    for make, own in zip(make_each, states, strict=True):
        assert state_of(make()) == own
        loader = Loader(make())
        loader.load_state_dict(own)
        for other in (it for it in states if it is not own):
            with pytest.raises(GridtoolError, match="another dataset"):
                loader.load_state_dict(other)
            loader.load_state_dict({key: it for key, it in other.items() if key != "dataset"})


def test_datasets_with_one_cache_key_share_no_entries(tmp_path):
    rows = np.arange(200)
    for hit_rate in (0, 1):
        for dataset in (
            Subset(rows, list(range(200))),
            Subset(rows, swapped(200)),
            Subset(Subset(rows, np.array(swapped(200))), range(200)),
            Subset(Subset(rows, rows), range(200)),
            swapped(200),
            list(range(200)),
            computed(lambda n: n),
            computed(lambda n: -n),
        ):
            with Loader(dataset, 50, cache_dir=tmp_path, cache_key="v1") as loader:
                found = values(loader)
                assert loader.stats.hit_rate == hit_rate
                assert values(loader) == found == [dataset[n] for n in range(200)]
                assert loader.stats.hits == 200 * (hit_rate + 1)


def test_a_random_dataset_finds_its_own_cache_again(tmp_path):
    for shift, hit_rate in [(0, 0), (1, 0), (0, 1)]:
        with Loader(noisy(shift), 200, cache_dir=tmp_path, cache_key="v1") as loader:
            ((_, labels),) = loader
            assert (labels[0], loader.stats.hit_rate) == (shift, hit_rate)


def test_a_state_knows_arrays_lists_and_other_classes():
    rows, other = np.arange(200), np.array(swapped(200))
    assert_told_apart(
        [
            rows.copy,
            other.copy,
            rows.tolist,
            other.tolist,
            lambda: (rows, other),
            lambda: (other, rows),
            lambda: {"x": rows, "y": rows},
            lambda: {"x": rows, "y": other},
            lambda: Subset(rows, rows),
            lambda: Subset(rows, other),
            lambda: noisy(0),
            lambda: noisy(1),
        ]
    )
    assert state_of([(f"/a/{n}.png", n) for n in range(9)]) == state_of(
        [(f"/b/c/{n}.png", n) for n in range(9)]
    )


def test_saving_a_state_draws_no_random_numbers():
    before = random.getstate()
    state_of(noisy(0))
    assert random.getstate() == before


def test_saving_a_state_draws_none_from_numpy_or_torch():
    torch = pytest.importorskip("torch")
    own = torch.Generator()
    dataset = Holder(
        lambda it, _: (np.random.rand(), torch.rand(1), torch.rand(1, generator=it.own)), own=own
    )

    def first_sample(prepare):
        np.random.seed(0), torch.manual_seed(0), own.manual_seed(0)
        prepare(dataset)
        return list(map(float, dataset[0]))

    assert first_sample(state_of) == first_sample(len)


def write_files(folder, shift=0):
    (folder / "files").mkdir(parents=True, exist_ok=True)
    for name in "ab":
        (folder / f"{name}.txt").write_text("".join(f"{name}{n + shift}\n" for n in range(3)))
    for number in range(6):
        (folder / "files" / str(number)).write_text(str(number + shift))
    gridtool.pack(folder / "files", folder / "a.pack", overwrite=True)
    maps = field(6, 3, 4) + shift
    write_netcdf(folder / "new.nc", {"t": ("time y x", maps), "u": ("time y x", maps)})
    (folder / "new.nc").replace(folder / "a.nc")


OPENERS = [
    lambda it: gridtool.open_text([it / "a.txt", it / "b.txt"]),
    lambda it: gridtool.open_text([it / "b.txt", it / "a.txt"]),
    lambda it: gridtool.open_pack(it / "a.pack"),
    lambda it: gridtool.open_grid(it / "a.nc")["t"],
    lambda it: gridtool.open_grid(it / "a.nc")["u"],
    lambda it: gridtool.open_grid(it / "a.nc").windows("t"),
    lambda it: gridtool.open_grid(it / "a.nc").windows(["t", "u"]),
]


def test_a_state_knows_its_files_wherever_they_lie(tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    for shift, folder in enumerate(folders):
        write_files(folder, shift)
    assert_told_apart([lambda it=it, folder=folder: it(folder) for it in OPENERS for folder in folders])
    copy = shutil.copytree(folders[0], tmp_path / "copy")
    assert [state_of(it(copy)) for it in OPENERS] == [state_of(it(folders[0])) for it in OPENERS]


@pytest.mark.parametrize("opener", [OPENERS[n] for n in (0, 2, 3, 5)])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_files_that_are_replaced_in_a_pass_stop_it(tmp_path, opener, shuffle):
    write_files(tmp_path)
    with Loader(opener(tmp_path), shuffle=shuffle, cache="1MB") as loader:
        list(loader)
        next(batches := iter(loader))
        write_files(tmp_path, 100)
        with pytest.raises(GridtoolError, match="open it again"):
            next(batches)


def chunk_a_row(path, length):
    array = zarr.open_group(path).create_array(
        "t", shape=(length, 1), chunks=(1, 1), dtype="i4", fill_value=-1, dimension_names=["n", "x"]
    )
    array[:] = np.arange(length)[:, None]
    return array


@pytest.mark.parametrize("cache", ["none", "memory", "disk"])
def test_chunks_that_are_rewritten_in_a_pass_give_their_new_values(tmp_path, cache):
    array = chunk_a_row(tmp_path / "a.zarr", 12)
    options = {"none": {}, "memory": {"cache": "1MB"}, "disk": {"cache_dir": tmp_path / "cache"}}[cache]
    with (
        gridtool.open_grid(tmp_path / "a.zarr", decode=False) as grid,
        Loader(grid["t"], 2, **options) as loader,
    ):
        list(loader)
        assert values(islice(batches := iter(loader), 2)) == [[0], [1], [2], [3]]
        array[:] += 100
        assert values(batches) == array[4:].tolist()
        assert values(loader) == array[:].tolist()


def test_samples_of_rewritten_chunks_are_cached_anew(tmp_path):
    array = chunk_a_row(tmp_path / "a.zarr", 12)
    with Loader(
        gridtool.open_grid(tmp_path / "a.zarr", decode=False)["t"], 2, cache="1MB", workers=0
    ) as loader:
        list(loader)
        next(batches := iter(loader))
        array[:] += 100
        assert values(batches) == array[2:].tolist()
        # Only the batch that showed the change is looked up in vain and made a second time.
        assert (loader.stats.hits, loader.stats.misses) == (4, 12 + 8)


def test_a_cached_sample_is_checked_against_few_files(tmp_path, monkeypatch):
    chunk_a_row(tmp_path / "a.zarr", 128)
    variable, counts = gridtool.open_grid(tmp_path / "a.zarr", cache=0)["t"], []
    with Loader(variable, 128, cache="1MB", workers=0) as loader:
        list(loader)
        loader.load_state_dict(loader.state_dict() | {"position": 127})
        monkeypatch.setattr("gridtool.loader.loader.outdated", lambda it: counts.append(len(it)))
        list(loader)
    assert 0 < counts[0] < 20


class Holder:
    def __init__(self, compute=None, **attributes):
        vars(self).update(attributes, compute=compute)

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return self.compute(self, index)


@pytest.mark.parametrize("name", ["epoch", "_epoch", "rank"])
def test_a_state_fits_a_dataset_that_follows_its_epoch_or_rank(name):
    def at(number, indices=range(200)):
        return Subset(Holder(lambda it, n: n + getattr(it, name), **{name: number}), indices)

    Loader(at(0)).load_state_dict(state_of(at(3)))
    assert_told_apart([lambda: at(0), lambda: at(0, swapped(200))])


@pytest.mark.parametrize(
    "make",
    [
        lambda paths: computed(lambda n: (n, paths[n])),
        lambda paths: computed(lambda n: {"about": {"path": paths[n]}}),
        lambda paths: [[it, 0] for it in paths],
        lambda paths: [SimpleNamespace(path=it) for it in paths],
        np.array,
    ],
)
def test_a_state_knows_paths_in_any_folder(make):
    def state(folder, numbers):
        return state_of(make([f"{folder}/{n}.png" for n in numbers]))

    assert state("/a", range(200)) == state("/b/c", range(200)) != state("/a", range(200, 0, -1))


@pytest.mark.parametrize("make", [lambda n: SimpleNamespace(n=n), timedelta, Decimal, lambda n: {n}])
def test_samples_of_any_class_tell_datasets_apart(tmp_path, make):
    make_each = [lambda shift=shift: computed(lambda n: make(n + shift)) for shift in (0, 1)]
    for dataset in (it() for it in make_each):
        assert next(iter(Loader(dataset, cache_dir=tmp_path, cache_key="v1"))) == [dataset[0]]
    assert_told_apart(make_each)


def test_probes_leave_a_datasets_own_generators_alone(tmp_path):
    def make():
        inner = Holder(rngs=[np.random.default_rng(0), np.random.RandomState(0), random.Random(0)])
        return Holder(lambda it, _: [rng.random() for rng in it.inner.rngs], inner=inner)

    Loader(dataset := make(), cache_dir=tmp_path, cache_key="v1").state_dict()
    assert dataset[0] == make()[0]


def test_a_dataset_may_hold_itself():
    dataset = Holder(lambda _, n: n)
    dataset.dataset = dataset
    Loader(dataset).load_state_dict(state_of(dataset))


def test_a_state_fits_objects_that_have_since_loaded_their_data():
    def items(image):
        return [SimpleNamespace(label=n, image=image, _reads=int(image is None)) for n in range(9)]

    assert state_of(items(None)) == state_of(items(np.zeros(3))) != state_of(items(None)[::-1])
