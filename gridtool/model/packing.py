"""From stored numbers to physical values: CF masking and scaling, as xarray applies them."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import DType, Scalar, Values
from gridtool.model.boxes import blocks_of
from gridtool.model.dataset import Attrs, Variable

_FACTORS, _MARKERS = ("scale_factor", "add_offset"), ("_FillValue", "missing_value")
PACKING_ATTRS = (*_FACTORS, "_Unsigned", *_MARKERS)
RANGE_ATTRS = ("valid_range", "valid_min", "valid_max")
# These stop being true once values are changed, or joined with others.
EXTENT_ATTRS = (*RANGE_ATTRS, "actual_range")

# What netCDF puts in cells that were never written. Bytes have none that readers may assume.
DEFAULT_FILLS: dict[str, float] = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
DEFAULT_FILLS |= dict.fromkeys(("f4", "f8"), 9.969209968386869e36)

# As C, CDL or Fortran writes one: -999, 1.e20f, -32767s, 1.0D-2.
_NUMBER = re.compile(r"([+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][+-]?\d+)?|nan|inf(?:inity)?))[fdlsbu]{0,3}")

_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")
# Each step of the arithmetic finds its input still in the processor's cache.
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True)
class Packing:
    """How one variable's stored numbers become physical values."""

    stored: DType  # after `_Unsigned`
    physical: DType
    missing: tuple[Scalar, ...] = ()  # stored numbers that become NaN
    scale: float | None = None
    offset: float | None = None
    arithmetic: DType = _FLOAT64

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    def unpack(self, stored: Values, out: Values) -> None:
        """Write the physical values of `stored` to `out`, which may be the same array."""
        if stored.size <= _BLOCK_CELLS:
            self._unpack(stored, out, in_place=stored is out)
            return
        for box in blocks_of(stored.shape, _BLOCK_CELLS):
            self._unpack(stored[box], out[box], in_place=stored is out)

    def _unpack(self, stored: Values, out: Values, in_place: bool) -> None:
        if stored.dtype != self.stored:
            stored = stored.view(self.stored)
        masks = [stored == value for value in self.missing]
        if self.is_scaled:
            with np.errstate(over="ignore", invalid="ignore"):  # fill values may overflow; they are masked
                out[...] = self.scaled(stored)
        elif not in_place:
            out[...] = stored
        for mask in masks:
            if np.count_nonzero(mask):
                np.copyto(out, np.nan, where=mask)

    def scaled(self, stored: Values) -> Values:
        values = stored.astype(self.arithmetic)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def as_numbers(value: object) -> Any:
    """An attribute with text such as "-999" or "1e20, -1" as the numbers it spells. Any other, as it is."""
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    texts = [text] if isinstance(text, str) else text
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return value
    matches = [_NUMBER.fullmatch(word) for word in re.findall(r"[^\s,\x00]+", " ".join(texts).lower())]
    words = [match[1].replace("d", "e") for match in matches if match]
    if not words or len(words) < len(matches):
        return value
    numbers = np.array([int(it) if re.fullmatch(r"[+-]?\d{1,20}", it) else float(it) for it in words])
    return np.squeeze(numbers.astype(float) if numbers.dtype == object else numbers)[()]


def numeric_attrs(variable: Variable) -> Attrs:
    """The attributes, with packing and missing values that were written as text as their numbers."""
    attrs = dict(variable.attrs)
    for attr in attrs.keys() & {*_FACTORS, *_MARKERS} if variable.dtype.kind in "iuf" else ():
        if (numbers := as_numbers(attrs[attr])) is attrs[attr]:
            continue
        cast, fits = _cast(numbers, variable.dtype)
        if attr in _FACTORS:
            attrs[attr] = numbers.astype(float)
        elif fits.any() or "_Unsigned" in attrs:  # else it marks no cell, and may as well stay text
            attrs[attr] = cast if fits.all() else numbers
    return attrs


def _cast(values: Values, dtype: DType) -> tuple[Values, Values]:
    """The values in another type, and which of them it can hold."""
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(dtype)
    # A float32 variable's 1e20 is often declared as a double.
    return cast, (cast == values) | (np.isfinite(cast) & (dtype.kind == "f"))


def packing_of(name: str, variable: Variable) -> Packing:
    dtype, attrs = variable.dtype, variable.attrs
    if variable.physical or variable.enum or dtype.kind not in "iuf":
        return Packing(dtype, dtype)
    sign = {"true": "u", "false": "i"}.get(variable.text("_Unsigned").lower(), dtype.kind)
    stored = dtype if dtype.kind == "f" else np.dtype(f"{sign}{dtype.itemsize}")
    scale, offset = (_factor(name, attrs, attr) for attr in _FACTORS)
    scaled = scale is not None or offset is not None

    missing = missing_values(variable, stored)
    default = DEFAULT_FILLS.get(dtype.str[1:])
    # An integer default is a valid number wherever the file names another fill or changes the sign.
    if default and (dtype.kind == "f" or (scaled and "_FillValue" not in attrs and stored == dtype)):
        missing.add(dtype.type(default))
    masked = tuple(sorted(missing))

    if scaled:
        return _scaled_packing(stored, masked, scale, offset)
    if dtype.kind == "f":
        return Packing(stored, dtype, masked)
    if not masked or dtype.itemsize == 8:
        return Packing(stored, stored)
    return Packing(stored, _FLOAT32 if dtype.itemsize <= 2 else _FLOAT64, masked)


def stored_form(name: str, variable: Variable) -> Hashable:
    """Equal for variables in which the same stored numbers mean the same values."""
    packing = packing_of(name, replace(variable, physical=False))
    return variable.dtype, packing, frozenset(missing_values(variable, packing.stored))


def missing_values(variable: Variable, stored: DType) -> set[Scalar]:
    """The numbers of type `stored` that `_FillValue` and `missing_value` name."""
    found: set[Scalar] = set()
    for attr in variable.attrs.keys() & _MARKERS:
        values = np.ravel(as_numbers(variable.attrs[attr]))
        if values.dtype.kind in "iuf" and stored.kind in "iuf":
            # Under `_Unsigned`, a fill may be written with either sign.
            for dtype in {variable.dtype, stored}:
                cast, fits = _cast(values, dtype)
                found.update(cast[fits].view(stored))
    return found


def fill_value(variable: Variable) -> Scalar | None:
    """`_FillValue`, where it is a number that the variable can hold."""
    values = np.ravel(as_numbers(variable.attrs.get("_FillValue", ())))
    if variable.dtype.kind not in "iuf" or values.dtype.kind not in "iuf" or values.size != 1:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        fill = values.astype(variable.dtype)[0]
    return fill if fill == values[0] or (variable.dtype.kind == "f" and not np.isinf(fill)) else None


def _factor(name: str, attrs: Attrs, attr: str) -> Scalar | None:
    if attr not in attrs:
        return None
    try:
        (value,) = np.ravel(as_numbers(attrs[attr]))
        return value if value.dtype.kind == "f" else np.float64(value)
    except ValueError:
        raise GridtoolError(
            f"{name} cannot be unpacked: its {attr} is {attrs[attr]!r}, not a number"
        ) from None


def _scaled_packing(stored: DType, missing: tuple[Scalar, ...], scale: Scalar, offset: Scalar) -> Packing:
    factor, shift = (None if it is None else float(it) for it in (scale, offset))
    wide = Packing(stored, _FLOAT64, missing, factor, shift)
    # xarray computes in the precision of the factors.
    single = scale is not None and all(f.dtype == _FLOAT32 for f in (scale, offset) if f is not None)
    narrow = replace(wide, physical=_FLOAT32, arithmetic=_FLOAT32 if single else _FLOAT64)
    if stored.kind == "f" or stored.itemsize > 2:
        return narrow if single and stored == _FLOAT32 else wide
    return narrow if _keeps_steps(narrow) else wide


def _keeps_steps(packing: Packing) -> bool:
    limits = np.iinfo(packing.stored)
    step = 1.0 if packing.scale is None else abs(packing.scale)
    largest = step * 2**limits.bits + abs(packing.offset or 0)
    if step == 0 or (step > largest / 2**20 and step > 1e-30 and largest < 1e30):
        return True  # far from float32's limits, so there is no need to try every code
    with np.errstate(all="ignore"):
        values = packing.scaled(np.arange(limits.min, limits.max + 1)).astype(packing.physical)
        return bool(np.isfinite(values).all() and np.diff(values).all())


def physical_attrs(variable: Variable, packing: Packing) -> Attrs:
    """The attributes that are true of the physical values."""
    if packing.physical.kind != "f":
        attrs = {key: value for key, value in numeric_attrs(variable).items() if key != "_Unsigned"}
        if packing.stored != variable.dtype:
            for attr in {*_MARKERS, *RANGE_ATTRS} & attrs.keys():
                attrs[attr] = _as_stored(attrs[attr], variable, packing)[()]
        return attrs
    attrs = variable.without_attrs(*PACKING_ATTRS).attrs
    if variable.dtype.kind != "f" or variable.attrs.keys() & _MARKERS:
        attrs["_FillValue"] = packing.physical.type("nan")
    ranges = {attr: attrs.pop(attr) for attr in RANGE_ATTRS if _is_in_stored_units(attrs.get(attr), variable)}
    for attr, value in ranges.items():
        limits = packing.scaled(_as_stored(value, variable, packing)).astype(packing.physical)
        if (packing.scale or 1) < 0:
            attr = {"valid_min": "valid_max", "valid_max": "valid_min"}.get(attr, attr)
            limits = np.flip(limits)
        attrs[attr] = limits[()]
    return attrs


def _is_in_stored_units(limits: object, variable: Variable) -> bool:
    """By CF, a range of the stored type is. Writers often use a wider integer, which netCDF4 takes alike."""
    are_integers = {np.asarray(limits).dtype.kind, variable.dtype.kind} <= set("iu")
    return are_integers or (isinstance(limits, np.ndarray | np.generic) and limits.dtype == variable.dtype)


def _as_stored(value: object, variable: Variable, packing: Packing) -> Values:
    """Under `_Unsigned`, a limit has the stored bits, even where JSON has made it a wider integer."""
    values = np.asarray(value)
    is_resigned = packing.stored != variable.dtype and values.dtype.kind in "iu"
    if is_resigned and (values.astype(variable.dtype) == values).all():
        return values.astype(variable.dtype).view(packing.stored)
    return values
