"""A place that is registered from outside the package, and the pool of handles."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool.io.pool import Handles
from gridtool.io.source import PLACES, Address, ByteSource, Place, Tree, register
from gridtool.io.stamp import Stamp

OBJECTS: dict[str, bytes] = {}


@dataclass(frozen=True)
class Key(Address):
    key: str
    scheme: str = "toy"

    def __str__(self):
        return f"toy://{self.key}"

    def __truediv__(self, name):
        return replace(self, key=f"{self.key}/{name}")

    def is_file(self):
        return self.key in OBJECTS

    def is_dir(self):
        return any(key.startswith(f"{self.key}/") for key in OBJECTS)


class Bytes(ByteSource):
    def __init__(self, where):
        self.name, self.data = str(where), OBJECTS[where.key]
        self.size, self.stamp = len(self.data), Stamp(len(self.data), 0, 0, hash(self.data))

    def read(self, offset, length):
        return self.data[offset : offset + length]


class Keys(Tree):
    def __init__(self, where, place):
        self.where, self.name, self.place = where, str(where), place

    def open(self, key):
        return self.place.open(self.where / key)

    def read(self, key):
        return OBJECTS.get((self.where / key).key)

    def close(self):
        pass


class Toy(Place):
    noun = "a toy"

    def parse(self, text):
        return Key(text.removeprefix("toy://"))

    def open(self, location):
        return Bytes(location) if location.is_file() else None

    def tree(self, location):
        return Keys(location, self)

    def stamps(self, location):
        return [(key, Bytes(Key(key)).stamp) for key in sorted(OBJECTS) if key.startswith(location.key)]


@pytest.fixture
def toy():
    register(Toy(), "toy")
    yield OBJECTS
    del PLACES["toy"]
    OBJECTS.clear()


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_registered_place_is_read_like_any_other(tmp_path, toy, name):
    values = np.random.default_rng(0).random((6, 5, 4), "f4")
    xr.Dataset({"t": (("time", "y", "x"), values)}).to_netcdf(tmp_path / "a.nc", engine="netcdf4")
    gridtool.convert(tmp_path / "a.nc", tmp_path / "a.zarr")
    toy |= {str(it.relative_to(tmp_path)): it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()}

    with gridtool.open_grid(f"toy://{name}") as grid:
        np.testing.assert_array_equal(grid["t"][:], values)
    gridtool.convert(f"toy://{name}", tmp_path / "b.nc")
    with xr.open_dataset(tmp_path / "b.nc") as copy:
        np.testing.assert_array_equal(copy["t"], values)


def two():
    return 2


def test_owners_share_an_allowance_and_the_oldest_goes():
    first, second = Handles(two), pickle.loads(pickle.dumps(Handles(two)))
    first.keep("a", 1)
    second.keep("b", 2)
    second.keep("c", 3)
    assert (first, second) == ({}, {"b": 2, "c": 3})
