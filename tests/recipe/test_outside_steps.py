"""A step from another package works everywhere with no change to gridtool."""

import inspect
import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.cli import cache, convert, tune, verify
from gridtool.recipe import option, step

TOY = """
from dataclasses import replace

import gridtool


def apply(source, recipe):
    from gridtool.model.arrays import InMemory

    t = source.dataset.variables["t"]
    clipped = replace(t, data=InMemory(t.data.read().clip(max=recipe.clip_at)))
    variables = source.dataset.variables | {"t": clipped}
    return replace(source, dataset=replace(source.dataset, variables=variables))


option = gridtool.Option("clip_at", "Lower what is above this.", float, metavar="X")
gridtool.register_step(gridtool.Step(350, [option], apply))
"""
VALUES = np.arange(12.0).reshape(4, 3)


@pytest.fixture
def days(tmp_path):
    whole = xr.Dataset({"t": (("time", "x"), VALUES)}, {"time": xr.date_range("2020", periods=4)})
    whole.isel(time=slice(2)).to_netcdf(tmp_path / "a.nc")
    whole.isel(time=slice(2, 4)).to_netcdf(tmp_path / "b.nc")
    (tmp_path / "toy_step.py").write_text(TOY)
    return [tmp_path / "a.nc", tmp_path / "b.nc"]


@pytest.fixture
def registered(days, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "_steps", step.steps())
    monkeypatch.setattr(option, "_declared", list(option._declared))
    runpy.run_path(tmp_path / "toy_step.py")


def test_a_registered_step_is_taken_by_every_function(days, registered, tmp_path):
    store = tmp_path / "a.zarr"
    gridtool.convert(days, store, keepbits=20, clip_at="7", scale="t=2")
    expected = (2 * VALUES).clip(max=7)
    np.testing.assert_array_equal(xr.open_zarr(store).t, expected)
    recipe = json.loads((store / "gridtool.json").read_text())["content"]["recipe"]
    assert list(recipe.items()) == [("scale", {"t": 2.0}), ("clip_at", 7.0), ("keepbits", 20)]
    assert gridtool.info(store)["fields"] == ["t"]
    assert gridtool.verify(store, against=days).ok
    assert not gridtool.verify(store, against=days, clip_at=8).ok
    with gridtool.open_grid(days, scale="t=2", clip_at=7) as grid:
        np.testing.assert_array_equal(grid["t"][:], expected)
    with xr.open_dataset(days[0], engine="gridtool", grid_options={"clip_at": 1}) as opened:
        assert opened.t.max() == 1
    with pytest.raises(TypeError, match=r"'clip' is not an option.*clip_at"):
        gridtool.convert(days, store, clip=7)
    with pytest.raises(ValueError, match="clip_at"):
        runpy.run_path(tmp_path / "toy_step.py")


@pytest.mark.parametrize("via", [None, "copy.zarr", "copy.nc"])
def test_an_append_must_match_it_even_after_a_copy(days, registered, tmp_path, via):
    store = tmp_path / "a.zarr"
    gridtool.convert(days[0], tmp_path / (via or store), clip_at=7)
    if via:
        gridtool.convert(tmp_path / via, store)
    for given, said in ((None, "no --clip-at"), (8, "--clip-at 8.0")):
        with pytest.raises(GridtoolError, match=f"with --clip-at 7.0, .* have {said}"):
            gridtool.convert(days[1], store, append=True, clip_at=given)
    gridtool.convert(days[1], store, append=True, clip_at=7)
    np.testing.assert_array_equal(xr.open_zarr(store).t, VALUES.clip(max=7))


def test_the_command_line_finds_an_installed_step_and_its_stores_outlive_it(days, tmp_path):
    (metadata := tmp_path / "toy_step-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: toy-step\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gridtool.plugins]\ntoy = toy_step\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run(*args):
        command = [sys.executable, "-X", "importtime", "-m", "gridtool", *map(str, args)]
        env = os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    shown, store = run("convert", "--help"), tmp_path / "a.zarr"
    assert "--clip-at X" in shown.stdout
    assert "numpy" not in shown.stderr
    run("convert", days[0], store, "--clip-at", 4)
    assert "equal their sources" in run("verify", store, "--against", days[0]).stdout

    # This process does not have the step.
    with gridtool.open_grid(store) as grid:
        np.testing.assert_array_equal(grid["t"][:], VALUES[:2].clip(max=4))
    assert gridtool.verify(store).ok
    with pytest.raises(GridtoolError, match="--clip-at, a recipe step that is not installed"):
        gridtool.verify(store, against=days[0])
    with pytest.raises(GridtoolError, match="--clip-at, a recipe step that is not installed"):
        gridtool.convert(days[1], store, append=True)


def test_a_step_cannot_take_a_name_that_a_command_has(registered):
    functions = (gridtool.convert, gridtool.open_grid, gridtool.verify, gridtool.tune, gridtool.cache_warm)
    commands = (convert.command, verify.command, tune.command, cache.warm)
    names = {name for it in functions for name in inspect.signature(it).parameters}
    flags = {flag for it in commands for own in it.params for flag in (own.name, *own.opts)}
    for name in names | {flag.lstrip("-").replace("-", "_") for flag in flags}:
        with pytest.raises(ValueError, match=name):
            gridtool.register_step(gridtool.Step(350, [gridtool.Option(name, "")]))
