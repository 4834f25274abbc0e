import json

import pytest

import gridtool
from gridtool import DamageError, GridtoolError
from gridtool.store.manifest import write_document
from tests.support import flip_bit, write_weather


@pytest.fixture(params=["out.zarr", "out.raw"])
def store(tmp_path, request):
    gridtool.convert(write_weather(tmp_path / "in.nc"), tmp_path / request.param)
    return tmp_path / request.param


def test_a_newer_format_is_refused(store):
    write_document(store, {**json.loads((store / "gridtool.json").read_text()), "version": 3})
    with pytest.raises(GridtoolError, match=r"version 3.*upgrade gridtool"):
        gridtool.open_grid(store)


def test_a_changed_digit_is_noticed(store):
    flip_bit(store / "gridtool.json", (store / "gridtool.json").read_text().index('"time": 12') + 8)
    with pytest.raises(DamageError, match=r"gridtool\.json is damaged"):
        gridtool.open_grid(store)


def test_a_manifest_cannot_point_outside_its_store(store):
    write_document(store, json.loads((store / "gridtool.json").read_text().replace('"t2m"', '"../t2m"')))
    with pytest.raises(DamageError, match="outside the store"):
        gridtool.open_grid(store)
