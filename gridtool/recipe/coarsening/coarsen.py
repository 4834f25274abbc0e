"""A dataset of block means, with coordinates that are true of it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import whole
from gridtool.model.dataset import Dataset, Variable, base_name, listing
from gridtool.model.indices import indices
from gridtool.model.packing import EXTENT_ATTRS, packing_of
from gridtool.model.parallel import pieces_of
from gridtool.model.selected import take_along
from gridtool.model.times import clock_of
from gridtool.recipe.coarsening import sphere
from gridtool.recipe.coarsening.blocks import Blocks
from gridtool.recipe.coarsening.bounds import bounds_names, outer_bounds
from gridtool.recipe.coarsening.growing import BlockTimes
from gridtool.recipe.coarsening.means import BlockMeans
from gridtool.recipe.coarsening.weights import Weights, measures_of
from gridtool.recipe.computing.derived import as_floats
from gridtool.recipe.cutting.cut import refuse_ragged
from gridtool.recipe.cutting.geotransform import with_transforms
from gridtool.recipe.times.timeline import find_timeline

_FLOAT64 = np.dtype("f8")
_FLAG_ATTRS = {"flag_values", "flag_masks", "flag_meanings"}


def coarsened(source: Dataset, blocks: Mapping[str, Blocks], summed_dims: Collection[str]) -> Dataset:
    refuse_ragged(source, blocks)
    names = [name for name, it in source.variables.items() if blocks.keys() & it.dims]
    bounds, described = bounds_names(source), roles.coordinates(source)
    described |= {it for it in names if _is_position(it, source.variables[it])}
    sizes = {it for name in source.variables for it in measures_of(source, name)}
    sizes |= {it for it in names if source.variables[it].text("standard_name") == "cell_area"}
    _check_averages(source, [it for it in names if it not in {*bounds, *sizes}], described, blocks)

    weights, variables, notes = Weights(source, blocks), dict(source.variables), []
    for name in names:
        own = variables[name]
        if name in bounds:
            if data := outer_bounds(source, name, blocks):
                variables[name] = replace(own.without_attrs("actual_range"), data=data)
            else:
                del variables[name]
                notes.append(f"left out {name}, which cannot describe the blocks")
        elif own.dtype.kind not in "iuf":
            variables[name] = replace(own, data=_firsts(own, blocks))
            notes.append(f"{name} is text, so each block has that of its first cell")
        elif name in described and name not in sizes:
            variables[name] = _coordinate(source, name, blocks, weights.pairs)
        else:
            variables[name] = _field(source, name, blocks, weights, name in sizes)
    for name, own in variables.items():
        if any(it not in variables for it in roles.bounds_of(source, name)):
            variables[name] = own.without_attrs("bounds", "climatology")
    for dim in blocks.keys() & roles.time_dims(source):
        if timeline := find_timeline([source], dim):
            own = variables[timeline.name]
            obstacle = _obstacle(own, blocks[dim], dim in summed_dims)
            variables[timeline.name] = replace(own, data=BlockTimes(own.data, blocks[dim], obstacle))
        if blocks[dim].shifts is not None:
            notes.append(f"{dim} has gaps, so some of its blocks are the means of fewer steps")
    result = replace(source, variables=variables, dims=source.dims | {k: len(it) for k, it in blocks.items()})
    widths = {dim: it.size for dim, it in blocks.items() if not it.lacking}
    return with_transforms(source, result.noting(*notes), dict.fromkeys(blocks), widths)


def _is_position(name: str, variable: Variable) -> bool:
    return roles.has_dates(variable) or bool(sphere.angle_of(name, variable))


def _obstacle(times: Variable, blocks: Blocks, is_summed: bool) -> str:
    if is_summed:
        return "the first sums of --accumulate would be missing from the new means"
    if times.dtype.kind != "f":
        return "times that are text do not show where a block ends"
    return "" if blocks.step or blocks.edges[-1] == 1 else "the steps are not evenly spaced"


def _check_averages(source: Dataset, names: list[str], described: set[str], dims: Collection[str]) -> None:
    refused = dict.fromkeys((it.name for it in indices(source) if it.dim in dims), "positions")
    for name in names:
        own = source.variables[name]
        is_label = name in source.dims or _is_position(name, own) or roles.is_duration(own)
        if own.enum or own.dtype.kind == "b" or own.attrs.keys() & _FLAG_ATTRS:
            refused[name] = "flags"
        elif " as %" in own.text("units"):
            refused[name] = "dates as digits"
        elif own.dtype.kind in "iu" and not is_label and not packing_of(name, own).is_scaled:
            refused.setdefault(name, "integers")
        elif own.dtype.kind not in "iuf" and name not in described:
            refused[name] = "no numbers"
    if refused:
        whole_numbers = [name for name, kind in refused.items() if kind == "integers"]
        scales = ",".join(f"{it}=1" for it in whole_numbers)
        raise GridtoolError(
            f"--coarsen cannot average {listing(f'{name} ({kind})' for name, kind in refused.items())} in "
            f"{source.name}; pass --drop {','.join(refused)}"
            + (f", or for integers that are amounts, --scale {scales}" if scales else "")
        )


def _edges(variable: Variable, blocks: Mapping[str, Blocks]) -> dict[int, Values]:
    return {axis: blocks[dim].edges for axis, dim in enumerate(variable.dims) if dim in blocks}


def _firsts(variable: Variable, blocks: Mapping[str, Blocks]) -> Array:
    data = variable.data
    for axis, edges in _edges(variable, blocks).items():
        data = take_along(data, axis, edges[:-1])
    return data


def _field(
    source: Dataset, name: str, blocks: Mapping[str, Blocks], weights: Weights, is_size: bool
) -> Variable:
    own = as_floats(source, name)
    # Areas add up in space, but not over time.
    summed = {
        dim: it for dim, it in blocks.items() if is_size and dim in own.dims and dim not in weights.times
    }
    averaged = {dim: it for dim, it in blocks.items() if dim in own.dims and dim not in summed}
    data, edges = own.data, _edges(own, averaged)
    if summed:
        data = BlockMeans(data, _edges(own, summed), is_sum=True)
    if averaged and _is_direction(own):
        data = sphere.mean_angle(data, sphere.radians_per_unit(name, own), 0, edges, weights.of(name))
    elif averaged:
        data = BlockMeans(data, edges, [] if is_size else weights.of(name))
    methods = [own.text("cell_methods")]
    for method, dims in (("sum", summed), ("mean", averaged)):
        methods += [*(f"{base_name(it)}:" for it in own.dims if it in dims), method] if dims else []
    return replace(own, data=data).with_attrs({"cell_methods": " ".join(methods).strip()})


def _is_direction(variable: Variable) -> bool:
    names = f"{variable.text('standard_name')} {variable.text('long_name')}".lower().split()
    is_angle = variable.text("units").lower().startswith(("degree", "radian"))
    return is_angle and any(it.endswith("direction") for it in names)


def _coordinate(
    source: Dataset, name: str, blocks: Mapping[str, Blocks], pairs: list[tuple[str, str]]
) -> Variable:
    """The plain mean of the cells' own, so that an even grid stays even."""
    stored = source.variables[name]
    own = as_floats(source, name, _FLOAT64 if stored.dtype.kind != "f" or roles.has_dates(stored) else None)
    edges, unit = _edges(own, blocks), sphere.radians_per_unit(name, own)
    data: Array = BlockMeans(own.data, edges)
    if pair := next((it for it in pairs if name in it), None):
        latitude, longitude = (as_floats(source, it, own.dtype).data for it in pair)
        data = sphere.mean_position(latitude, longitude, unit, _west(longitude, unit), edges)[
            pair.index(name)
        ]
    elif sphere.angle_of(name, stored) == "longitude" and (
        len(own.dims) > 1 or (abs(np.diff(own.data.read())) * unit > np.pi).any()
    ):
        data = sphere.mean_angle(own.data, unit, _west(own.data, unit), edges, ())
    for axis in edges if (clock := clock_of(stored)) else ():
        if clock and (shifts := blocks[own.dims[axis]].shifts) is not None:
            shifts = shifts.reshape([-1 if it == axis else 1 for it in range(len(own.dims))])
            data = InMemory(data.read() + shifts / float(clock.unit))
    if not stored.attrs.keys() & {"_FillValue", "missing_value"}:
        own = own.without_attrs("_FillValue")
    return replace(own.without_attrs(*EXTENT_ATTRS), data=data.mapped() if len(own.dims) == 1 else data)


def _west(longitudes: Array, unit: float) -> float:
    """Where the turn that they lie in starts, in radians."""
    low, high = np.inf, -np.inf
    for box in pieces_of(longitudes, whole(longitudes.shape)):
        values = longitudes.read(box)
        low, high = np.fmin.reduce(values, None, initial=low), np.fmax.reduce(values, None, initial=high)
    fitting = (it for it in (0, -np.pi) if it - 1e-6 <= low * unit and high * unit <= it + 2 * np.pi + 1e-6)
    return float(next(fitting, low * unit))
