"""A dataset at stations: the dimension `point` takes the place of those along the earth's surface."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import TEXT, InMemory, Values
from gridtool.model.dataset import Dataset, Variable, base_name, listing
from gridtool.model.indices import indices
from gridtool.model.packing import EXTENT_ATTRS
from gridtool.model.picked import Picked
from gridtool.recipe.cutting.cut import refuse_ragged
from gridtool.recipe.stations.listed import Station, place_text
from gridtool.recipe.stations.search import Found, find
from gridtool.recipe.stations.sphere import kilometres, vectors
from gridtool.recipe.stations.surfaces import Surface, surfaces

POINT = "point"
LABELS = ("latitude", "longitude", "distance_km")


def at_stations(dataset: Dataset, stations: Sequence[Station]) -> Dataset:
    every = surfaces(dataset)
    labels = roles.coordinates(dataset) | {name for it in every for name in it.names}
    labels |= {it.name for it in indices(dataset)} | {POINT, *LABELS[2:]} & {*dataset.variables}
    homes = {
        name: home
        for name in dataset.variables
        if name not in labels and (home := _home(dataset, name, every))
    }
    if not homes:
        raise GridtoolError(
            f"--points: no variable of {dataset.name} lies on a grid with latitudes and longitudes; "
            "choose cells with --sel or --isel"
        )
    used = [it for it in every if it in homes.values()]
    gone = {dim for it in used for dim in it.dims}
    refuse_ragged(dataset, gone)
    names, (north, east) = np.array([it[0] for it in stations], TEXT), np.array([it[1:] for it in stations]).T
    found = {it: find(it, north, east) for it in used}

    own = {POINT: _along(names, long_name="station", cf_role="timeseries_id")}
    described = {}
    for number, (surface, cells) in enumerate(found.items()):
        distance = kilometres(vectors(north, east), vectors(cells.latitude, cells.longitude))
        _refuse_outside(dataset, surface, stations, cells, distance)
        described[surface] = [f"{it}_{number + 1}" if number else it for it in LABELS]
        columns = (
            _along(cells.latitude, standard_name="latitude", units="degrees_north"),
            _along(cells.longitude, standard_name="longitude", units="degrees_east"),
            _along(distance, long_name="distance from the station to its cell's centre", units="km"),
        )
        own |= zip(described[surface], columns, strict=True)

    # What describes the grid alone, such as its axes, corners and projection, goes with it.
    kept = {
        name: it
        for name, it in dataset.variables.items()
        if name in homes or not (gone & {*it.dims} or _is_geometry(it))
    }
    if taken := [it for it in own if it in kept or (it in dataset.dims and it not in gone)]:
        raise GridtoolError(f"--points: {dataset.name} has its own {taken[0]}; pass --rename {taken[0]}=NAME")
    left = {base_name(it) for it in kept}
    for name, surface in homes.items():
        cells_along = dict(zip(surface.dims, found[surface].cells, strict=True))
        words = [it for it in kept[name].text("coordinates").split() if base_name(it) in left]
        kept[name] = _picked(kept[name], cells_along).with_attrs(
            {"coordinates": " ".join([*words, *described[surface]])}
        )
    spanned = {dim for it in kept.values() for dim in it.dims}
    emptied = gone | {dim for it in dataset.variables.values() for dim in it.dims} - spanned
    dims = {dim: n for dim, n in dataset.dims.items() if dim not in emptied} | {POINT: len(names)}
    groups = {group: _without_gone(attrs, left) for group, attrs in dataset.groups.items()}
    lost = [it for it in roles.fields(dataset) if it not in kept and it not in labels]
    return replace(
        dataset, dims=dims, variables=own | kept, groups=groups, unlimited=dataset.unlimited - emptied
    ).noting(*[f"--points leaves out what has no latitude and longitude: {listing(lost)}"] * bool(lost))


def are_its_stations(dataset: Dataset, stations: Sequence[Station]) -> bool:
    """Whether the dataset was taken at these already."""
    if not all((it := dataset.variables.get(name)) and it.dims == (POINT,) for name in (POINT, *LABELS)):
        return False
    names, north, east, distance = (dataset.variables[it].data.read() for it in (POINT, *LABELS))
    if names.tolist() != [it[0] for it in stations]:
        return False
    places = vectors(*np.array([it[1:] for it in stations]).T)
    return np.allclose(kilometres(places, vectors(north, east)), distance, rtol=0, atol=1e-6)


def _home(dataset: Dataset, name: str, every: list[Surface]) -> Surface | None:
    """The surface that a variable lies on: the one that it names, or else the likeliest that fits."""
    dims, named = dataset.variables[name].dims, roles.auxiliaries(dataset, [name])
    fitting = [it for it in every if all(dims.count(dim) == 1 for dim in it.dims)]
    return max(fitting, key=lambda it: named.issuperset(it.names), default=None)


def _is_geometry(variable: Variable) -> bool:
    return "grid_mapping_name" in variable.attrs or variable.text("cf_role") == "mesh_topology"


def _without_gone(attrs: dict[str, object], left: set[str]) -> dict[str, object]:
    words = " ".join(it for it in str(attrs.get("coordinates", "")).split() if it in left)
    rest = {key: it for key, it in attrs.items() if key != "coordinates"}
    return rest | {"coordinates": words} if words else rest


def _along(values: Values, **attrs: str) -> Variable:
    return Variable((POINT,), InMemory(values), dict(attrs))


def _picked(variable: Variable, cells: dict[str, Values]) -> Variable:
    data = Picked(variable.data, {variable.dims.index(dim): it for dim, it in cells.items()})
    dims = tuple(dict.fromkeys(POINT if dim in cells else dim for dim in variable.dims))
    plain = variable.without_attrs("grid_mapping", "mesh", "location", *EXTENT_ATTRS)
    return replace(plain, dims=dims, data=data)


def _refuse_outside(
    dataset: Dataset, surface: Surface, stations: Sequence[Station], found: Found, distance: Values
) -> None:
    if not (outside := np.flatnonzero(found.is_outside).tolist()):
        return
    swapped = np.array([stations[at][:0:-1] for at in outside]).T
    is_swapped = (abs(swapped[0]) <= 90).all() and not find(surface, *swapped).is_outside.any()
    told = [
        f"{name} ({'' if name == (place := place_text(north, east)) else f'{place}, '}"
        f"{distance[at]:,.0f} km from the nearest cell)"
        for at in outside
        for name, north, east in [stations[at]]
    ]
    raise GridtoolError(
        f"--points: outside the grid of {dataset.name}: {listing(told, 5)}; "
        + ("are latitude and longitude swapped?" if is_swapped else "correct the list, or leave that out")
    )
