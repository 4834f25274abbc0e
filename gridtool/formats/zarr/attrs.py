"""Which attributes other readers see in a Zarr store. The manifest keeps them all, exactly."""

import itertools
import math
import re
import warnings
from typing import Any

import numpy as np

from gridtool.formats.schema import plain_json
from gridtool.model.arrays import Values
from gridtool.model.dataset import Attrs, Dataset, Variable, base_name
from gridtool.model.packing import fill_value, missing_values, numeric_attrs
from gridtool.model.roles import referenced_by
from gridtool.store.typed import Json

_TEXT_ATTRS = ("units", "calendar", "coordinates", "bounds", "_Unsigned")
_NUMBER_ATTRS = ("scale_factor", "add_offset", "missing_value")
_PLAIN_TIME_UNITS = re.compile(
    r"(days|hours|minutes|seconds) since \d{4}-\d\d?-\d\d?([ T]\d\d?:\d\d(:\d\d(\.0*)?)?)?( ?Z| UTC)?"
)


def portable_attrs(attrs: Attrs) -> Json:
    """As JSON, without those that hold NaN or infinity: tensorstore refuses an array that has them."""
    return {name: plain_json(value) for name, value in attrs.items() if _is_finite(value)}


def _is_finite(value: Any) -> bool:
    is_float = isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f"
    return not is_float or bool(np.isfinite(value).all())


def _visible_attrs(variable: Variable) -> Json:
    attrs = {key: value for key, value in numeric_attrs(variable).items() if key != "_FillValue"}
    missing = attrs.get("missing_value")
    if variable.dtype.kind == "f" and isinstance(missing, np.ndarray | np.floating):
        # From JSON, a number masks only if it is exactly the stored one.
        with np.errstate(over="ignore"):
            attrs["missing_value"] = missing.astype(variable.dtype)
    return portable_attrs(attrs)


def array_attrs(dataset: Dataset, name: str) -> Json:
    """A variable's attributes but `_FillValue`. One that would stop xarray is renamed `original_...`."""
    attrs, blocking = _visible_attrs(dataset.variables[name]), blocking_attrs(dataset, name)
    return {f"original_{key}" if key in blocking else key: value for key, value in attrs.items()}


def blocking_attrs(dataset: Dataset, name: str) -> set[str]:
    """The fewest attributes without which xarray can decode a variable."""
    attrs = _visible_attrs(dataset.variables[name])
    suspects = _suspects(dataset, name, attrs)
    choices = (some for size in range(len(suspects)) for some in itertools.combinations(suspects, size))
    return set(next((some for some in choices if _xarray_opens(dataset, name, attrs, some)), suspects))


def _suspects(dataset: Dataset, name: str, attrs: Json) -> list[str]:
    """The attributes that are unusual enough to ask xarray about, which takes half a second to import."""
    suspects = [key for key in _TEXT_ATTRS if not isinstance(attrs.get(key, ""), str)]
    suspects += [key for key in _NUMBER_ATTRS if not isinstance(attrs.get(key, 0), int | float)]
    variable = dataset.variables[name]
    suspects += ["dtype"] if "dtype" in attrs and not _are_plain_durations(variable, attrs) else []
    suspects += ["_Encoding"] if "_Encoding" in attrs else []
    if "since" in variable.text("units"):
        bounds = [dataset.variables[path] for path in referenced_by(dataset, name, ("bounds",))]
        if not all(_are_plain_times(it, attrs) for it in (variable, *bounds)):
            suspects += [key for key in ("bounds", "units") if key in attrs]
    return suspects


def _are_plain_durations(variable: Variable, attrs: Json) -> bool:
    """As a forecast's `step` is: hours, and far fewer of them than nanoseconds can count."""
    if (attrs["dtype"], attrs.get("units")) != (
        "timedelta64[ns]",
        "hours",
    ) or variable.dtype.kind not in "if":
        return False
    is_packed = not attrs.keys().isdisjoint(_NUMBER_ATTRS) or fill_value(variable) is not None
    return not is_packed and bool((abs(_telling_values(variable)) < 1e6).all())


def _are_plain_times(variable: Variable, attrs: Json) -> bool:
    import cftime

    if variable.dtype.kind not in "iuf" or not _PLAIN_TIME_UNITS.fullmatch(attrs["units"]):
        return False
    numbers = _telling_values(variable).ravel()
    numbers = numbers[~np.isnan(numbers) & ~np.isin(numbers, list(missing_values(variable, variable.dtype)))]
    try:
        with warnings.catch_warnings(action="ignore"):
            cftime.num2date([numbers.min(), numbers.max()], attrs["units"], attrs.get("calendar", "standard"))
    except (ValueError, OverflowError, AttributeError):
        return False
    return True


def _telling_values(variable: Variable) -> Values:
    """The values that xarray decodes as it opens a store: all of a coordinate, else the first and last."""
    if math.prod(variable.shape) <= 1 << 20:
        return variable.data.read()
    corners = (tuple(slice(0, 1) for _ in variable.shape), tuple(slice(n - 1, n) for n in variable.shape))
    return np.concatenate([variable.data.read(corner) for corner in corners])


def _xarray_opens(dataset: Dataset, name: str, attrs: Json, without: tuple[str, ...]) -> bool:
    import xarray

    members = {name: {key: value for key, value in attrs.items() if key not in without}}
    members |= {path: {} for path in referenced_by(dataset, name, ("bounds",)) if path != name}
    variables = {}
    for path, visible in members.items():
        variable = dataset.variables[path]
        fill = {} if (value := fill_value(variable)) is None else {"_FillValue": value}
        dims = [f"{path} {axis}" for axis in range(len(variable.dims))]
        variables[base_name(path)] = (dims, _telling_values(variable), visible | fill)
    try:
        with warnings.catch_warnings(action="ignore"):
            xarray.decode_cf(xarray.Dataset(variables)).load()
    except Exception:  # whatever stops it
        return False
    return True
