"""The walk-through runs from its download to a model that has learnt something."""

import sys
from types import SimpleNamespace

import numpy as np

from tests.support import write_netcdf
from tests.test_docs import WALKTHROUGH, run_page

# A few days on either side of the end of the training years.
DAYS = {"2016": [], "2017": range(-10, 0), "2018": range(4)}


def retrieve(dataset, request, target):
    """In place of the Climate Data Store: waves that travel east, a daily cycle, and noise."""
    if not (days := DAYS[request["year"][0]]):
        return
    hours = np.arange(24 * days[0], 24 * days[-1] + 24, 6)
    latitudes, longitudes = np.linspace(90, -90, 13), np.arange(32) * 11.25
    at, north, east = np.meshgrid(hours, np.radians(latitudes), np.radians(longitudes), indexing="ij")
    rng = np.random.default_rng(int(request["year"][0]))

    def weather(mean, size, waves):
        pattern = np.cos(north) * np.sin(waves * east - at / 24) + np.sin(east + at * np.pi / 12) / 4
        return (mean + size * (pattern + rng.normal(0, 0.1, at.shape))).astype("f4")

    variables = {
        "valid_time": ("valid_time", hours, {"units": "hours since 2018-01-01"}),
        "latitude": ("latitude", latitudes, {"units": "degrees_north"}),
        "longitude": ("longitude", longitudes, {"units": "degrees_east"}),
    }
    if dataset.endswith("single-levels"):
        variables["t2m"] = ("valid_time latitude longitude", weather(285, 10, 1), {"units": "K"})
    else:
        dims = "valid_time pressure_level latitude longitude"
        variables |= {
            "pressure_level": ("pressure_level", [850.0, 500.0], {"units": "hPa"}),
            "z": (dims, np.stack([weather(it, 900, 2) for it in (14e3, 55e3)], 1), {"units": "m**2 s**-2"}),
            "t": (dims, np.stack([weather(it, 8, 1) for it in (275, 255)], 1), {"units": "K"}),
        }
    write_netcdf(target, variables)


def test_the_model_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = SimpleNamespace(retrieve=retrieve)
    monkeypatch.setitem(sys.modules, "cdsapi", SimpleNamespace(Client=lambda: client))
    names = run_page(WALKTHROUGH)
    assert len(names["loader"].dataset) == 4 * 4 - 5
    assert 0 < names["model_error"] < 0.3 * names["no_change_error"]
