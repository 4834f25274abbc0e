"""What `info` says of where a dataset's cells lie, and how far apart."""

import math
from collections.abc import Collection
from itertools import product

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import InMemory, Values, same_values
from gridtool.model.dataset import Dataset, base_name, group_of
from gridtool.model.physical import physical
from gridtool.recipe.stations.sphere import kilometres, vectors
from gridtool.sizes import MiB
from gridtool.store.typed import Json
from gridtool.upkeep.axes import number

_MOST_BYTES = 16 * MiB  # that are read of one coordinate
_MOST_SORTED = 100_000


def grids(dataset: Dataset, readable: Collection[str]) -> list[Json]:
    """The grid of each group's largest field that has one. Only the `readable` variables are read."""
    numeric = {name: it for name, it in dataset.variables.items() if it.dtype.kind in "iuf" and it.nbytes}
    lats, lons = ([it for it in names if it in numeric] for names in roles.angles(dataset))
    fields = [it for it in roles.fields(dataset) if it in numeric and it not in (*lats, *lons)]
    steps, found = roles.step_dims(dataset), dict[str, tuple[str, ...]]()
    facts: dict[tuple[str, ...], Json] = {}
    for field in sorted(fields, key=lambda it: -numeric[it].nbytes):
        if group_of(field) in found:
            continue
        pair, plane = _pair(dataset, field, lats, lons), _plane(dataset, field, (*lats, *lons))
        if plane and pair and not numeric[pair[0]].dims:  # where a satellite is, and not what it sees
            pair = ()
        if pair or plane:
            found[group_of(field)] = key = (*pair, *plane)
            if key not in facts:
                facts[key] = _on_sphere(dataset, pair, steps, readable) if pair else {}
                facts[key] |= _on_plane(dataset, field, plane, readable) if plane else {}
                facts[key]["group"] = group_of(field)
    return [it for it in facts.values() if "kind" in it]


def _pair(dataset: Dataset, field: str, lats: list[str], lons: list[str]) -> tuple[str, ...]:
    """The field's latitude and longitude: best those that it names, then those of most dimensions."""
    variables, named = dataset.variables, roles.auxiliaries(dataset, [field])
    dims = set(variables[field].dims)
    fitting = ([it for it in names if dims >= set(variables[it].dims)] for names in (lats, lons))
    ranks = {
        (lat, lon): (len({*a, *b}), len({lat, lon} & (named | dims)), group_of(lat) == group_of(field))
        for lat, lon in product(*fitting)
        if lat != lon
        and ((a := variables[lat].dims) == (b := variables[lon].dims) or max(len(a), len(b)) < 2)
    }
    return max(ranks, key=ranks.__getitem__, default=())


def _plane(dataset: Dataset, field: str, angles: Collection[str]) -> tuple[str, ...]:
    """The field's y and x in a projection."""

    def is_along(dim: str, axis: str, angle: str) -> bool:
        if not (own := dataset.coordinate(dim)) or dim in angles or own.dtype.kind not in "iuf":
            return False
        is_length = own.text("units") == "km" or roles.canonical(own.text("units")) == roles.canonical("m")
        is_named = axis in (base_name(dim).lower(), own.text("axis").lower())
        return own.text("standard_name").startswith((f"projection_{axis}", f"grid_{angle}")) or (
            is_named and (is_length or "grid_mapping" in dataset.variables[field].attrs)
        )

    dims = dataset.variables[field].dims
    ys, xs = ([it for it in dims if is_along(it, *signs)] for signs in (("y", "lat"), ("x", "lon")))
    return (ys[0], xs[0]) if ys and xs else ()


def _values(dataset: Dataset, name: str, readable: Collection[str], skipped: Collection[str] = ()) -> Values:
    """At the first step of the `skipped` dimensions. Empty if that is much to read."""
    it = dataset.variables[name]
    box = tuple(slice(0, 1 if dim in skipped else n) for dim, n in zip(it.dims, it.shape, strict=True))
    if name not in readable or (
        not isinstance(it.data, InMemory) and it.data.touched_bytes(box) > _MOST_BYTES
    ):
        return np.empty(0)
    values = physical(name, it).data.read(box)
    values = values.reshape([n for dim, n in zip(it.dims, it.shape, strict=True) if dim not in skipped] or 1)
    return values if values.dtype.kind == "f" else values.astype(float)


def _on_plane(dataset: Dataset, field: str, plane: tuple[str, ...], readable: Collection[str]) -> Json:
    mappings = (dataset.variables[it] for it in roles.referenced_by(dataset, field, ("grid_mapping",)))
    facts: Json = {"kind": "projected", "shape": [dataset.dims[it] for it in plane]}
    facts["projection"] = next(filter(None, (it.text("grid_mapping_name") for it in mappings)), None)
    for key, name in zip("yx", plane, strict=True):
        values = _values(dataset, name, readable)
        if len(values := values[np.isfinite(values)]):
            ends = {"min": number(values.min()), "max": number(values.max())}
            facts[key] = {
                "name": name,
                **ends,
                **_step(values),
                "units": dataset.variables[name].text("units"),
            }
    return facts


def _on_sphere(dataset: Dataset, pair: tuple[str, ...], steps: list[str], readable: Collection[str]) -> Json:
    a, b = (dataset.variables[it].dims for it in pair)
    skipped = steps if len(a) > 1 and set(a) - set(steps) else []
    if len(a) == 2 and set(a) & set(skipped) and not _repeats(dataset, pair, skipped, readable):
        skipped = []  # the steps are the rows of a swath, or the course of each drifter
    dims = [it for it in dict.fromkeys([*a, *b]) if it not in skipped]
    shape = [dataset.dims[it] for it in dims]
    if math.prod(shape) == 1:
        kind = "point"
    elif a != b:
        kind = "regular"
    else:
        kind = "track" if dims[-1] in steps else "curvilinear" if len(dims) > 1 else "unstructured"
    facts: Json = {"kind": kind, "shape": shape}
    lat, lon = (_values(dataset, it, readable, skipped) for it in pair)
    if roles.is_radians(pair[0], dataset.variables[pair[0]]):
        lat, lon = np.degrees(lat), np.degrees(lon)
    # What lies outside is a fill value that was not declared.
    lat, lon = np.where(abs(lat) <= 90.001, lat, np.nan), np.where(abs(lon) <= 720, lon, np.nan)
    lats, lons = lat[~np.isnan(lat)], lon[~np.isnan(lon)]
    if not (lats.size and lons.size):
        return {} if lat.size and lon.size else facts  # no cell has a place, or they were not read
    if kind in ("track", "unstructured") and not (np.ptp(lats) or np.ptp(lons)):
        kind = facts["kind"] = "point"
    facts["latitude"] = {"name": pair[0], "south": number(lats.min()), "north": number(lats.max())}
    facts["longitude"] = {"name": pair[1], **_arc(lons, kind == "regular")}
    if kind == "regular":
        facts["latitude"] |= _step(lats)
        facts["longitude"] |= _step(np.unwrap(lons, period=360))
    elif kind in ("curvilinear", "unstructured"):
        facts["spacing_km"] = _spacing_km(lat, lon)
    return facts


def _repeats(dataset: Dataset, pair: tuple[str, ...], steps: list[str], readable: Collection[str]) -> bool:
    """Whether positions of two dimensions are known to be the same at each step."""
    is_first = dataset.variables[pair[0]].dims[0] in steps
    rows = (it if is_first else it.T for it in (_values(dataset, name, readable) for name in pair))
    return all(it.size and same_values(it[1:], it[:-1]).all() for it in rows)


def _step(values: Values) -> Json:
    """The mean step if they are even, and else the median."""
    if not (steps := abs(np.diff(values.astype(float)))).size:
        return {"step": None, "even": True}
    is_even = bool(np.ptp(steps) <= max(1e-3 * steps.mean(), 4 * np.spacing(abs(values).max())))
    return {"step": float(f"{steps.mean() if is_even else np.median(steps):.6g}"), "even": is_even}


def _arc(lons: Values, is_regular: bool) -> Json:
    """The shortest arc that holds them, eastwards. Its ends keep the file's convention."""
    own = np.unique(_thinned(lons))
    turned = own.astype(float) % 360
    order = np.argsort(turned, kind="stable")
    gaps = np.diff(turned[order], append=turned[order[0]] + 360)
    widest = int(gaps.argmax())
    # Scattered cells leave gaps of many widths, so none of a few degrees is an edge.
    others = np.delete(gaps, widest).max(initial=0)
    is_global = bool(len(own) > 2 and gaps[widest] <= max(1.5 * others, 0 if is_regular else 3))
    is_global &= bool(gaps[widest] <= (90 if is_regular else 30))
    is_plain = is_global or 360 - (float(own[-1]) - float(own[0])) >= gaps[widest] - 1e-4
    west, east = (own[0], own[-1]) if is_plain else (own[order[(widest + 1) % len(own)]], own[order[widest]])
    return {"west": number(west), "east": number(east), "global": is_global}


def _thinned(lons: Values) -> Values:
    """A sample that is quick to sort, with the outermost on each side of both seams."""
    if len(lons) <= _MOST_SORTED:
        return lons
    ends = [lons.min(), lons.max()]
    for seam in (0, 180):
        is_west = lons < seam
        ends += [lons.max(where=is_west, initial=ends[0]), lons.min(where=~is_west, initial=ends[1])]
    return np.append(lons[np.random.default_rng(0).integers(0, len(lons), _MOST_SORTED)], ends)


def _spacing_km(lat: Values, lon: Values) -> float | None:
    """The median distance to a neighbour, for a sample of the cells."""
    if lat.ndim > 1:
        lat, lon = (it.reshape(-1, it.shape[-1]) for it in (lat, lon))
        rows, columns = (slice(None, None, 1 + n // 64) for n in lat.shape)
        lines = [(lat[rows], lon[rows]), (lat.T[columns], lon.T[columns])]
        apart = []
        for line in (vectors(*it) for it in lines):
            every = 1 + line.shape[1] // 64
            apart += kilometres(line[:, :-1:every], line[:, 1::every]).ravel().tolist()
    else:
        is_known = ~np.isnan(lat + lon)
        lat, lon, apart = lat[is_known], lon[is_known], []
        # A cell's neighbours are among the few rows' worth of cells of about its latitude.
        reach = 8 * float(np.ptp(lat)) / math.sqrt(len(lat)) if len(lat) else 0
        for at in range(0, len(lat), 1 + len(lat) // (15 if len(lat) < _MOST_SORTED else 5)):
            is_near = (lat >= lat[at] - reach) & (lat <= lat[at] + reach)
            others = kilometres(vectors(lat[is_near], lon[is_near]), vectors(lat[at], lon[at]))
            apart.append(others[others > 1e-6].min(initial=np.inf))
    apart = [it for it in apart if 0 < it < np.inf]
    return float(f"{np.median(apart):.3g}") if apart else None
