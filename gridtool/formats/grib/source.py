"""Make one dataset of the fields of any number of GRIB files."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridtool.formats.grib.absent import absence_notes
from gridtool.formats.grib.array import FieldArray
from gridtool.formats.grib.attributes import TRAITS, global_attrs, variable_attrs
from gridtool.formats.grib.axes import Axis, as_stored, axes_of, by_name
from gridtool.formats.grib.fields import Fields, Part
from gridtool.formats.grib.grids import Grid, distinct_grids
from gridtool.formats.grib.naming import Series, sort_into_series
from gridtool.formats.grib.scan import FIELD
from gridtool.formats.grib.times import index_in, needs_runs, shared_times, without_overlap
from gridtool.formats.together import Request
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, Variable, base_name, group_of, listing, path_in
from gridtool.runtime.memory_cap import make_room

_RESERVED = ("time", "step", "valid_time", "number", "latitude", "longitude", "values", "x", "y")


@dataclass(frozen=True)
class _Group:
    path: str
    grid: Grid
    series: list[Series]
    axes: dict[str, list[Axis]]  # by the series' names


def open_grib(parts: Sequence[Part], request: Request) -> Dataset:
    """Names are decided over all the fields, and times over the chosen ones."""
    fields = Fields(parts)
    groups, spectral = _groups(fields, request.like)
    paths = [path_in(group.path, it.name) for group in groups for it in group.series]
    chosen = set(request.choose([*paths, *spectral]))
    groups = [
        replace(group, series=series)
        for group in groups
        if (series := [it for it in group.series if path_in(group.path, it.name) in chosen])
    ]
    everything = [it for group in groups for it in group.series]
    if request.like and any(base_name(it) == "time" for it in request.like.dims):
        by_run = any(base_name(it) == "step" for it in request.like.dims)
    else:
        by_run = any(needs_runs(fields, it) for it in everything)
    by_run |= "step" in request.dims

    samples = {fields.header[it.rows[0]]: None for it in everything} or {0: None}
    attrs = global_attrs([fields.headers[it] for it in samples])
    name = fields.files[0].name + (f" and {len(parts) - 1:,} more" if len(parts) > 1 else "")
    variables: dict[str, Variable] = {}
    notes: list[str] = []
    for group in groups:
        kept = [without_overlap(fields, it, by_run, request.overlap) for it in group.series]
        own = _variables(fields, replace(group, series=kept), by_run, request)
        variables |= {
            path_in(group.path, key): replace(it, dims=tuple(path_in(group.path, dim) for dim in it.dims))
            for key, it in own.items()
        }
        notes += _notes(group, kept, request.overlap)
    dataset = Dataset(
        name,
        {dim: n for it in variables.values() for dim, n in zip(it.dims, it.shape, strict=True)},
        variables,
        {"": attrs} | {group.path: attrs for group in groups},
        unreadable=dict.fromkeys(chosen.intersection(spectral), "spectral"),
        notes=tuple(notes),
        files=tuple(fields.files),
    )
    return dataset.noting(*absence_notes(dataset, request))


def _groups(fields: Fields, like: Dataset | None) -> tuple[list[_Group], list[str]]:
    """A group for each grid, which is the root if there is just one. And the names of spectral fields."""
    grids, numbers = distinct_grids(fields.headers, [it.grid for it in fields.products])
    has_groups = sum(not it.is_spectral for it in grids) > 1
    groups, spectral, seen = [], [], Counter[str]()
    for number, grid in enumerate(grids):
        series = sort_into_series(fields, np.flatnonzero(numbers[fields.header] == number))
        if grid.is_spectral:
            spectral = [it.name for it in series]
            continue
        seen[grid.name] += 1
        path = grid.name + f"_{seen[grid.name]}" * (seen[grid.name] > 1)
        is_grouped = has_groups or bool(like and path in like.groups)
        groups.append(_group(fields, path * is_grouped, grid, series, like))
    taken = {it.name for group in groups for it in group.series}
    return groups, sorted(f"{name}_spectral" if name in taken else name for name in spectral)


def _group(fields: Fields, path: str, grid: Grid, series: list[Series], like: Dataset | None) -> _Group:
    stored = {
        base_name(name): it.text(TRAITS)
        for name, it in (like.variables.items() if like else ())
        if group_of(name) == path and TRAITS in it.attrs
    }
    known = {traits: name for name, traits in stored.items()}
    taken = {*_RESERVED, *stored, *(it.level_type for it in fields.products)}
    named = []
    for it in series:
        if not (name := known.get(" ".join(it.traits))):
            # Rarely, one parameter's name is another's with a suffix.
            name = "_".join(it.traits) if it.name in taken else it.name
        taken.add(name)
        named.append(replace(it, name=name))
    axes = axes_of(fields, named)
    if like:
        axes |= {
            name: [as_stored(it, like, path_in(path, name)) for it in axes[name]]
            for name in axes.keys() & stored.keys()
        }
    return _Group(path, grid, named, axes)


def _variables(fields: Fields, group: _Group, by_run: bool, request: Request) -> dict[str, Variable]:
    is_single = {it.name: np.ptp(fields.valid[it.rows]) == 0 for it in group.series}
    has_static = request.has_static and not all(is_single.values())
    timed = [it for it in group.series if not (has_static and is_single[it.name])]
    steps = request.like.variables.get(path_in(group.path, "step")) if request.like else None
    times = shared_times(fields, timed, by_run, steps)
    in_time = {it.name: indices for it, indices in zip(timed, times.indices, strict=True)}
    located, grid_attrs = group.grid.coordinates(), group.grid.attrs
    coordinates, data = dict(times.coordinates), {}
    shared = by_name(axis for it in group.series for axis in group.axes[it.name])
    for series in group.series:
        axes = [shared[it.name] for it in group.axes[series.name]]
        coordinates |= {it.name: it.coordinate for it in axes}
        own = {it.name: _index(fields, series, it) for it in axes if it.is_dim}
        members = {it.name: own[it.name] for it in axes if it.is_dim and it.key == "number"}
        indices = members | in_time.get(series.name, {}) | own
        shape = [coordinates[dim].shape[0] for dim in indices]
        make_room(math.prod(shape) * FIELD.itemsize, f"placing the fields of {series.name}")
        table = np.zeros(shape, FIELD)
        table[tuple(indices.values())] = fields.table[series.rows] if shape else fields.table[series.rows[0]]
        headers = {it: fields.headers[it] for it in fields.headers_of(series.rows)}
        header = min(headers.values(), key=lambda it: it.message)
        names = [*(times.coordinates if series.name in in_time else ()), *(it.name for it in axes), *located]
        attrs = grid_attrs | variable_attrs(header, fields.products_of(series.rows))
        attrs |= {TRAITS: " ".join(series.traits), "coordinates": " ".join(names)}
        array = FieldArray(table, fields.files, headers, tuple(group.grid.dims.values()))
        data[series.name] = Variable((*indices, *group.grid.dims), array, attrs)
    return coordinates | located | data


def _index(fields: Fields, series: Series, axis: Axis) -> Values:
    return index_in(
        axis.values, fields.each(series.rows, lambda it: getattr(fields.products[it].position, axis.key))
    )


def _notes(group: _Group, kept: list[Series], overlap: str) -> list[str]:
    def told(counts: dict[str, int]) -> str:
        names = listing((path_in(group.path, name) for name, count in counts.items() if count), 6)
        return f"{sum(counts.values()):,} field(s) of {names}" if any(counts.values()) else ""

    notes = []
    if outdated := told({it.name: it.outdated for it in kept}):
        notes.append(f"took final values (expver 0001) over preliminary ones for {outdated}")
    if dropped := told({a.name: len(a.rows) - len(b.rows) for a, b in zip(group.series, kept, strict=True)}):
        notes.append(f"dropped {dropped} that repeat, and kept the {overlap} of each")
    return notes
