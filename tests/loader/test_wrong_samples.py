"""Ordinary ways of using a loader that must not give other samples than the dataset's, or hang."""

import os
import signal
import threading
import tracemalloc
from functools import cache

import numpy as np
import pytest

from gridtool import GridtoolError, Loader


def values(loader):
    return np.concatenate(list(loader)).tolist()


class Tens:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * 10


def test_a_forwarded_or_inherited_take_does_not_skip_getitem():
    class Wrapper(Tens):
        def __getattr__(self, name):
            return getattr(np.arange(4), name)

    class Base:
        def take(self, indices):
            return indices

    class Child(Tens, Base):
        pass

    assert values(Loader(Wrapper(), 2)) == values(Loader(Child(), 2)) == [0, 10, 20, 30]


def test_a_take_that_means_something_else_is_an_error():
    class Head(Tens):
        def take(self, _):
            return [0, 10, 20]

    with pytest.raises(GridtoolError, match="3 samples for 2 indices"):
        values(Loader(Head(), 2))


def test_a_data_frame_is_not_read_by_column():
    pandas = pytest.importorskip("pandas")
    with pytest.raises(GridtoolError, match="to_numpy"):
        Loader(pandas.DataFrame(np.eye(3)))


def test_changes_after_the_loader_was_made_do_not_poison_the_disk_cache(tmp_path):
    settings, array = {"scale": 1}, np.arange(3)

    def make(dataset):
        return Loader(dataset, 3, transform=lambda it: it * settings["scale"], cache_dir=tmp_path)

    with make(array) as loader:
        settings["scale"] = 5
        assert values(loader) == [0, 5, 10]
        settings["scale"] = 1
        array += 1
        assert values(loader) == [1, 2, 3]
    assert values(make(np.arange(3))) == [0, 1, 2]


def test_a_mapping_of_a_replaced_file_does_not_poison_the_disk_cache(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(3))
    old = np.load(path, mmap_mode="r")
    path.unlink()
    np.save(path, np.arange(3) + 9)
    for array in (old, np.load(path, mmap_mode="r")):
        with Loader(array, 3, cache_dir=tmp_path / "cache") as loader:
            assert values(loader) == array.tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_read_does_not_hang():
    parent, is_reading, may_go_on = os.getpid(), threading.Event(), threading.Event()

    class Slow(Tens):
        def __getitem__(self, index):
            if index and os.getpid() == parent:
                is_reading.set()
                may_go_on.wait(10)
            return index * 10

    with Loader(Slow()) as loader:
        next(batches := iter(loader))
        is_reading.wait(10)
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(5)
                with pytest.raises(GridtoolError, match="fork"):
                    next(batches)
                status = int(values(loader) != [0, 10, 20, 30])
            finally:
                os._exit(status)
        may_go_on.set()
        assert os.waitpid(child, 0)[1] == 0


def test_a_second_pass_does_not_silently_cut_the_first_short():
    loader = Loader(np.arange(8), 2)
    with pytest.raises(GridtoolError, match="another loop"):
        for _ in loader:
            next(iter(loader))
    with pytest.raises(GridtoolError, match="another loop"):
        list(zip(loader, loader, strict=True))
    assert values(loader) == list(range(8))


def test_a_path_is_not_a_dataset_of_letters():
    with pytest.raises(GridtoolError, match="open_text"):
        Loader("table.csv")


def test_one_cache_key_does_not_mix_up_methods_wrappers_or_named_splits(tmp_path):
    class Split(Tens):
        def __init__(self, name):
            self.name = name

        def __getitem__(self, index):
            return len(self.name)

        def plus(self, x):
            return x + 1

        def minus(self, x):
            return x - 1

    def first(dataset, transform):
        return values(Loader(dataset, 4, transform=transform, cache_dir=tmp_path, cache_key="v1"))[0]

    train = Split("train")
    assert (first(train, None), first(Split("val"), None)) == (5, 3)
    assert (first(train, train.plus), first(train, train.minus)) == (6, 4)
    assert (first(train, cache(lambda x: x + 2)), first(train, cache(lambda x: x + 3))) == (7, 8)


def test_a_cache_of_token_lists_keeps_to_its_size():
    tracemalloc.start()
    try:
        loader = Loader(
            np.arange(200), 10, transform=lambda n: list(range(999, 1999)), cache="2MB", workers=0
        )
        assert sum(map(len, loader)) == 200
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 3e6


def test_a_pass_that_gave_every_batch_just_ends():
    batches = iter(loader := Loader(np.arange(4), 2))
    assert [next(batches).tolist() for _ in loader.dataset[:2]] == [[0, 1], [2, 3]]
    loader.set_epoch(1)
    assert next(batches, None) is None
