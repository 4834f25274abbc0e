"""A reader's options speak of the names that the index shows."""

import numpy as np
import pytest

import gridtool
from tests.support import write_netcdf

SWAP, SHIFT = {"a": "b", "b": "a"}, {"a": "c", "b": "a"}


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        ({"rename": SWAP}, {"rename": {"a": "z"}}, {"z": 2, "b": 1}),
        ({"rename": SWAP}, {"rename": SWAP, "overlap": "last"}, {"a": 2, "b": 1}),
        ({"rename": SHIFT}, {"rename": {"a": "z"}}, {"z": 2, "c": 1}),
        ({"rename": SHIFT}, {"rename": {"a": "z"}, "vars": "a"}, {"z": 2}),
        ({"rename": SHIFT, "vars": "a"}, {"rename": {"a": "z"}}, {"z": 2}),
        ({"rename": SHIFT, "drop": "c"}, {"rename": {"a": "z"}}, {"z": 2}),
        ({"rename": {"a": "c"}}, {"rename": {"c": "z", "b": "c"}, "vars": "c"}, {"c": 2}),
    ],
)
def test_a_name_that_the_index_gave_to_another_variable_means_that_one(tmp_path, stored, given, expected):
    path = write_netcdf(tmp_path / "f.nc", {"a": ("x", np.full(2, 1.0)), "b": ("x", np.full(2, 2.0))})
    gridtool.index(path, out=tmp_path / "all.gidx", **stored)
    with gridtool.open_grid(tmp_path / "all.gidx", **given) as grid:
        assert {name: grid[name][0] for name in grid} == expected


def test_joining_again_opens_no_file_for_its_text(tmp_path):
    paths = [
        write_netcdf(
            tmp_path / f"{n}.nc",
            {
                "time": ("time", np.array([n]), {"units": "days since 2000-01-01"}),
                "words": ("time x", np.full((1, 2), "é")),
            },
        )
        for n in range(3)
    ]
    gridtool.index(paths, out=tmp_path / "all.gidx")
    for path in paths:
        path.unlink()
    with gridtool.open_grid(tmp_path / "all.gidx", overlap="last") as grid:
        assert grid["words"].shape == (3, 2)
    assert gridtool.info(tmp_path / "all.gidx")["variables"]["words"]["shape"] == [3, 2]
