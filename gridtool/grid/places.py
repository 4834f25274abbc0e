"""`Grid.at`: an open grid's values at places on the earth."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.session import Session
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import base_name
from gridtool.model.picked import Picked
from gridtool.recipe.stations.extract import POINT, at_stations
from gridtool.recipe.stations.listed import stations_of
from gridtool.recipe.times.timeline import find_timeline


def read_at(
    session: Session, keys: dict[str, Key], latitude: Any, longitude: Any, skips: bool
) -> dict[str, Values]:
    """With `skips`, a variable that does not lie on the grid is left out."""
    try:
        north, east = np.broadcast_arrays(latitude, longitude)
        places = list(zip(np.atleast_1d(north).astype(float), np.atleast_1d(east).astype(float), strict=True))
    except (TypeError, ValueError):
        places = []
    if not places or north.ndim > 1:
        raise GridtoolError("at takes a latitude and a longitude in degrees, or two lists of one length")
    # Only the grids of the wanted variables need cover the places.
    dataset = session.dataset
    unwanted = {*roles.fields(dataset)} - roles.positions(dataset) - {key.name for key in keys.values()}
    wanted = replace(dataset, variables={k: it for k, it in dataset.variables.items() if k not in unwanted})
    found = at_stations(wanted, stations_of(places)).variables
    picks = {
        name: it.data
        for name, key in keys.items()
        if (it := found.get(key.name)) and isinstance(it.data, Picked)
    }
    if not skips and (others := keys.keys() - picks.keys()):
        raise GridtoolError(f"{dataset.name}: {min(others)} has no latitude and longitude")
    arrays = session.read_views([(keys[name], partial(Picked, cells=it.cells)) for name, it in picks.items()])
    result = {name: (values, it.axis) for (name, it), values in zip(picks.items(), arrays, strict=True)}
    for name, it in found.items():
        if it.dims == (POINT,) and not isinstance(it.data, Picked):
            result[name] = it.data.read(), 0
    spanned = {dim for name in picks for dim in found[keys[name].name].dims}
    dates = {
        base_name(dim): timeline.clock.dates(timeline.instants[0])
        for dim in roles.time_dims(dataset)
        if dim in spanned and (timeline := find_timeline([dataset], dim))
    }
    return dates | {name: it if north.ndim else it.squeeze(axis) for name, (it, axis) in result.items()}
