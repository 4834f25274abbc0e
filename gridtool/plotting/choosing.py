"""Choose the slice to draw, and read it and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable, base_name, listing, matching
from gridtool.model.indices import indices
from gridtool.model.physical import physical
from gridtool.plotting.labels import axis_along, latitude_text, longitude_text, part_of, slice_text, texts
from gridtool.plotting.pictures import Axis, Lines, Map
from gridtool.printing import printable
from gridtool.recipe.stations.extract import POINT
from gridtool.recipe.stations.surfaces import in_degrees

# More cannot be told apart.
MOST_LINES = 8
_FIRST = slice(0, 1)


@dataclass(frozen=True)
class _Field:
    """A variable, or one channel of a stack."""

    dataset: Dataset
    name: str
    channel: int = 0

    @property
    def variable(self) -> Variable:
        return self.dataset.variables[self.name]

    def fixed(self, drawn: list[str]) -> dict[str, slice]:
        own = {CHANNEL: slice(self.channel, self.channel + 1)}
        return {dim: own.get(dim, _FIRST) for dim in self.variable.dims if dim not in drawn}

    def values(self, drawn: list[str], spans: Mapping[str, slice] = {}, of: Variable | None = None) -> Values:
        """Its own in the slice or those `of` another variable, as floats, with the axes `drawn`."""
        variable = of or physical(self.name, self.variable)
        own, values = variable.dims, part_of(variable, self.fixed(drawn) | dict(spans)).astype(float)
        values[np.isinf(values)] = np.nan
        order = [own.index(dim) for dim in drawn if dim in own]
        shape = [values.shape[own.index(dim)] if dim in own else 1 for dim in drawn]
        return np.moveaxis(values, order, range(len(order))).reshape(shape)

    def heading(self, drawn: list[str]) -> tuple[str, str, str]:
        """The title, the slice and the units."""
        dataset, fixed = self.dataset, self.fixed(drawn)
        title, meaning, units = self.name, self.variable.text("long_name"), self.variable.text("units")
        if CHANNEL in fixed and dataset.coordinate(CHANNEL):
            title, meaning = texts(dataset, CHANNEL, fixed)[0], ""
            if self.name != STACK:
                title = f"{self.name} of {title}"
            if "channel_units" in dataset.variables:
                units = texts(dataset, "channel_units", fixed)[0]
        title += f": {meaning}" if meaning and meaning != title else ""
        title += f" ({units})" if units else ""
        return printable(title), slice_text(dataset, self.name, fixed), printable(units)


def picture_of(dataset: Dataset, wanted: str | None) -> tuple[Map | Lines, list[str]]:
    """What to draw, and notes on what is left out."""
    field = _field(dataset, wanted)
    if not all(field.variable.shape):
        raise GridtoolError(f"{dataset.name}: {field.name} has no values to draw")
    dims = [dim for dim in field.variable.dims if dim != CHANNEL]
    long = [dim for dim in dims if dataset.dims[dim] > 1]
    steps = [dim for dim in roles.step_dims(dataset) if dim in long]
    if stations := [dim for dim in dims if dim == POINT and _has_names(dataset, dim)]:
        others = steps + [dim for dim in long if dim != stations[0]]
        if others or dataset.dims[stations[0]] == 1:
            return _lines(field, others[0] if others else dims[0], stations[0])
    position = _position(dataset, field.name)
    level = [dim for dim in long if position and any(dim in dataset.variables[it].dims for it in position)]
    if position and (found := _geographic(field, level, *position)):
        return found, []
    free = [dim for dim in long if dim not in steps]
    if len(free) > 1 and (level or not position):
        return _plain(field, free), []
    along = level or (steps + free if position else free + steps) or dims
    if not along:
        raise GridtoolError(f"{dataset.name}: {field.name} has no dimension to draw along")
    return (
        _lines(field, steps[0], along[0])
        if steps and _has_names(dataset, along[0])
        else _lines(field, along[0])
    )


def _has_names(dataset: Dataset, dim: str) -> bool:
    own = dataset.coordinate(dim)
    return own is not None and own.dtype.kind == "O" and dim not in roles.time_dims(dataset)


def _field(dataset: Dataset, wanted: str | None) -> _Field:
    fields, labels = roles.fields(dataset), roles.positions(dataset) | {it.name for it in indices(dataset)}
    is_stack = STACK in fields and dataset.coordinate(CHANNEL)
    channels = [str(it) for it in dataset.variables[CHANNEL].data.read()] if is_stack else []
    if wanted is None:
        if not fields:
            raise GridtoolError(f"{dataset.name} has no numeric variable to draw")

        def merit(name: str) -> tuple[bool, bool, int]:
            shape = dataset.variables[name].shape
            return name not in labels, all(shape), min(3, len(shape))

        return _Field(dataset, STACK if channels else max(fields, key=merit))
    if wanted in channels:
        return _Field(dataset, STACK, channels.index(wanted))
    found = [wanted] if wanted in dataset.variables else matching(wanted, dataset.variables)
    if len(found) > 1:
        raise GridtoolError(f"{dataset.name}: {wanted} may be {listing(found)}; name one of them")
    if not found:
        raise GridtoolError(
            f"{dataset.name} has no variable {wanted!r}; it has {listing(channels or fields)}"
        )
    if dataset.variables[found[0]].dtype.kind not in "iuf":
        raise GridtoolError(f"{dataset.name}: {wanted} holds no numbers; draw one of {listing(fields)}")
    return _Field(dataset, found[0])


def _position(dataset: Dataset, name: str) -> tuple[str, str] | None:
    """The variables that hold the latitudes and the longitudes of `name`'s cells."""
    dims = dataset.variables[name].dims
    nearest_first = [*roles.referenced_by(dataset, name, ("coordinates",)), *dims, *dataset.variables]

    fitting = [
        (other, it)
        for other in nearest_first
        if (it := dataset.variables.get(other))
        and it.dims
        and it.dtype.kind in "iuf"
        and {*it.dims} <= {*dims}
    ]
    latitude, longitude = (
        next((other for other, it in fitting if roles.angle(other, it) == word), None)
        for word in ("latitude", "longitude")
    )
    return (latitude, longitude) if latitude and longitude else None


def _geographic(field: _Field, drawn: list[str], *position: str) -> Map | None:
    variables = [field.dataset.variables[it] for it in position]
    # WRF repeats its positions for each step, but a satellite's steps are the rows of its swath.
    if any(len(it.dims) != 2 for it in variables):
        drawn = [dim for dim in drawn if dim not in roles.step_dims(field.dataset)]
    rows, columns = ([dim for dim in drawn if dim in it.dims] for it in variables)
    if not (rows and columns):
        return None
    is_regular = len(rows) == len(columns) == 1 and rows != columns
    drawn = rows + columns if is_regular else drawn
    y, x = (
        field.values(drawn, of=replace(it, data=in_degrees(name, it)))
        for name, it in zip(position, variables, strict=True)
    )
    y, x = (y.ravel(), x.ravel()) if is_regular else np.broadcast_arrays(y, x)
    y, x = np.where(abs(y) <= 90.001, y, np.nan), np.where(abs(x) <= 720, x, np.nan)
    is_placed = np.isfinite(x).all() and np.isfinite(y).all() if is_regular else np.isfinite(x + y).any()
    if not is_placed or (np.nanmin(x) == np.nanmax(x) and np.nanmin(y) == np.nanmax(y)):
        return None
    return Map(
        *field.heading(drawn),
        field.values(drawn),
        Axis("longitude", _in_one_piece(x), longitude_text),
        Axis("latitude", y, latitude_text),
        is_geographic=True,
        is_scattered=not is_regular,
    )


def _in_one_piece(longitudes: Values) -> Values:
    """Turned so that the widest stretch with no cells is outside the map. A globe stays as it is."""
    if np.nanmax(longitudes) - np.nanmin(longitudes) > 360:
        longitudes = (longitudes + 180) % 360 - 180
    known = np.unique(longitudes[np.isfinite(longitudes)])
    gaps = np.diff(known)
    if not gaps.size or gaps.max() <= 1.5 * max(360 - np.ptp(known), np.median(gaps) * (gaps.size > 2), 1):
        return longitudes
    return np.where(longitudes <= known[gaps.argmax()], longitudes + 360, longitudes)


def _plain(field: _Field, free: list[str]) -> Map:
    """A projection with no latitudes, or a section."""
    dataset, drawn = field.dataset, free[-2:]
    if roles.is_vertical(dataset, drawn[1]) or base_name(drawn[0]).lower() in ("x", "rlon"):
        drawn.reverse()
    y, x = (axis_along(dataset, dim) for dim in drawn)
    return Map(*field.heading(drawn), field.values(drawn), x, y, is_geographic=False)


def _lines(field: _Field, along: str, across: str | None = None) -> tuple[Lines, list[str]]:
    dataset, x = field.dataset, axis_along(field.dataset, along)
    if across in (None, along):
        return Lines(*field.heading([along]), field.values([along])[None], x, [""]), []
    assert across
    drawn, count = [across, along], dataset.dims[across]
    first = {across: slice(0, min(count, MOST_LINES))}
    note = f"drew the first {MOST_LINES} of {count:,} lines; for others, list fewer in --points or use --sel"
    values, names = field.values(drawn, first), texts(dataset, across, first)
    return Lines(*field.heading(drawn), values, x, names), [note] * (count > MOST_LINES)
