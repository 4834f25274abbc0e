"""Coordinates as axes and as words."""

from collections.abc import Mapping

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, Dataset, Variable, base_name
from gridtool.model.physical import physical
from gridtool.model.times import DAY, Clock, clock_of
from gridtool.plotting.pictures import Axis
from gridtool.printing import printable


def part_of(variable: Variable, spans: Mapping[str, slice]) -> Values:
    """Whole along the dimensions that `spans` does not name."""
    lengths = zip(variable.dims, variable.shape, strict=True)
    return variable.data.read(tuple(spans.get(dim, slice(0, length)) for dim, length in lengths))


def texts(dataset: Dataset, name: str, spans: Mapping[str, slice]) -> list[str]:
    """Dates, names, or numbers with their units."""
    variable, values = dataset.variables[name], part_of(physical(name, dataset.variables[name]), spans)
    if values.dtype == "S1":
        values = np.array([b"".join(row) for row in values.reshape(-1, values.shape[-1])])
    if values.dtype.kind not in "iuf":
        words = (it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in values.flat)
        return [printable(it.strip()) for it in words]
    if clock := _clock(variable, values):
        return [clock.text(int(it)) for it in clock.instants(values.ravel())]
    units = "" if variable.text("units") == "1" else variable.text("units")
    spec = ".7g" if values.dtype.kind == "f" else "d"
    return [printable(f"{it:{spec}} {units}".strip()) for it in values.flat]


def _clock(variable: Variable, values: Values) -> Clock | None:
    """None too if a step is missing, or was never written and so lies ages away."""
    clock = clock_of(variable)
    return clock if clock and (abs(values.astype(float)) * float(clock.unit) < 4e6 * DAY).all() else None


def label_of(dataset: Dataset, dim: str) -> str | None:
    """The variable that names each position along `dim`."""
    if dataset.coordinate(dim):
        return dim
    dated = [name for name, it in dataset.variables.items() if it.dims == (dim,) and roles.has_dates(it)]
    written = [name for name in roles.text_times(dataset) if dataset.variables[name].dims[0] == dim]
    return next(iter(written + dated), None) if dim in roles.time_dims(dataset) else None


def slice_text(dataset: Dataset, name: str, fixed: Mapping[str, slice]) -> str:
    """Such as `time 2020-01-01 00:00, level 500 hPa`."""
    parts = {}
    for dim, span in fixed.items():
        if dim != CHANNEL or not dataset.coordinate(dim):
            label = label_of(dataset, dim)
            parts[dim] = texts(dataset, label, {dim: span})[0] if label else f"#{span.start}"
    for other in roles.referenced_by(dataset, name, ("coordinates",)):
        variable = dataset.variables[other]
        # What lies along the channels is their statistics, which may take reading everything.
        if other not in parts and variable.dtype != "S1" and {*variable.dims} <= {*fixed} - {CHANNEL}:
            text = texts(dataset, other, fixed)[0]
            if not (roles.has_dates(variable) and text in parts.values()):
                parts[other] = text
    return ", ".join(f"{printable(base_name(key))} {text}" for key, text in parts.items())


def axis_along(dataset: Dataset, dim: str) -> Axis:
    name, label = printable(base_name(dim)), label_of(dataset, dim)
    positions = np.arange(dataset.dims[dim], dtype=float)
    if label is None:
        return Axis(name, positions)
    variable = dataset.variables[label]
    if variable.dtype.kind not in "iuf":
        words = texts(dataset, label, {})
        return Axis(name, positions, lambda at: words[round(at)], is_time=True)
    values = physical(label, variable).data.read()
    if not np.isfinite(values).all():
        return Axis(name, positions)
    if clock := _clock(variable, values):
        instants = clock.instants(values)
        start = int(instants[0])
        return Axis(
            name, (instants - start).astype(float), lambda at: clock.text(start + int(at)), is_time=True
        )
    units = printable(variable.text("units"))
    return Axis(f"{name} ({units})" if units else name, values.astype(float), is_reversed=_is_down(variable))


def _is_down(variable: Variable) -> bool:
    is_pressure = roles.canonical(variable.text("units")) in map(roles.canonical, ("hPa", "Pa"))
    return is_pressure or variable.text("positive").lower() == "down"


def latitude_text(degrees: float) -> str:
    return f"{abs(degrees):.6g}{'N' if degrees > 0 else 'S' if degrees < 0 else ''}"


def longitude_text(degrees: float) -> str:
    degrees = round((degrees + 180) % 360 - 180, 6)
    return f"{abs(degrees):.6g}{'' if degrees in (0, -180) else 'E' if degrees > 0 else 'W'}"
