"""Which rows and columns a dataset has as a table."""

import math
from collections import Counter

from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.formats.table.options import ROW
from gridtool.model import roles
from gridtool.model.dataset import CHANNEL, STACK, Dataset, listing

# A whole archive, given by mistake, would fill the disk. Stations were chosen, so they may be more.
MOST_ROWS, MOST_ROWS_OF_POINTS = 10_000_000, 100_000_000


class Column(Struct, frozen=True):
    title: str
    name: str  # of its variable, or of a dimension that has none and is counted from 0
    channel: int | None = None


class Table(Struct, frozen=True):
    dims: dict[str, int]  # the rows run through these, the last one fastest
    columns: list[Column]
    left_out: list[str]


def cell_dims(dataset: Dataset, name: str) -> tuple[str, ...]:
    """A variable's dimensions, without the one along which characters spell a text."""
    variable = dataset.variables[name]
    return variable.dims[:-1] if spells_text(dataset, name) else variable.dims


def spells_text(dataset: Dataset, name: str) -> bool:
    variable = dataset.variables[name]
    if variable.dtype != "S1" or not variable.dims:
        return False
    return all(it.dtype == "S1" for it in dataset.variables.values() if variable.dims[-1] in it.dims)


def table_of(dataset: Dataset) -> Table:
    variables, described = dataset.variables, roles.coordinates(dataset)
    is_stack = STACK in variables and CHANNEL in variables[STACK].dims and CHANNEL in variables
    # What a column's own cells say already, or what has no place in a row.
    used = {it for name in variables for it in roles.referenced_by(dataset, name, ("labels",))}
    used |= {name for name, it in variables.items() if is_stack and CHANNEL in it.dims and name != STACK}
    if is_stack:  # the levels that it took are in its channels' names
        spanned = {dim for name, it in variables.items() for dim in it.dims if dim != name}
        used |= {name for name, it in variables.items() if it.dims == (name,) and name not in spanned}
    aside = {it for name in variables for it in roles.bounds_of(dataset, name)}
    aside |= {name for name, it in variables.items() if "grid_mapping_name" in it.attrs}
    own = {
        name: [dim for dim in cell_dims(dataset, name) if not (is_stack and dim == CHANNEL)]
        for name in variables
        if name not in used | aside
    }
    if not own:
        raise GridtoolError(f"{dataset.name} has no variable to make a column of")
    data = [name for name in own if name not in described] or list(own)
    widest = max(data, key=lambda name: len(own[name]))
    if odd := [it for it in data if not Counter(own[it]) <= Counter(set(own[widest]))]:
        raise GridtoolError(
            f"{dataset.name}: {odd[0]} ({listing(own[odd[0]])}) cannot share rows with "
            f"{widest} ({listing(own[widest])}); choose with --vars or --drop"
        )
    times = roles.time_dims(dataset)
    dims = {dim: dataset.dims[dim] for dim in sorted(own[widest], key=lambda dim: dim not in times)}
    _check_size(dataset.name, dims)

    fitting = [name for name in own if Counter(own[name]) <= Counter(list(dims))]
    keys = [dim for dim in dims if dim in fitting or (dim != ROW and dim not in variables)]
    # A table's columns keep their order.
    rest = fitting if ROW in dims else sorted(fitting, key=lambda name: name not in described)
    columns = []
    for name in dict.fromkeys([*keys, *rest]):
        if is_stack and name == STACK:
            columns += [Column(str(it), name, at) for at, it in enumerate(variables[CHANNEL].data.read())]
        else:
            columns.append(Column(name, name))
    if twice := [title for title, count in Counter(it.title for it in columns).items() if count > 1]:
        raise GridtoolError(f"{dataset.name}: two columns would be {listing(twice)}; pass --rename")
    return Table(dims, columns, [name for name in variables if name not in {*fitting, *used}])


def _check_size(name: str, dims: dict[str, int]) -> None:
    rows, most = math.prod(dims.values()), MOST_ROWS_OF_POINTS if "point" in dims else MOST_ROWS
    if rows > most and list(dims) != [ROW]:
        lengths = " x ".join(f"{length:,} {dim}" for dim, length in dims.items())
        raise GridtoolError(
            f"{name} would be a table of {rows:,} rows ({lengths}), past the limit of {most:,}; "
            "choose fewer with --points or --sel, or write Zarr or NetCDF"
        )
