"""`--accumulate` and `--scale`: variables computed from their own physical values."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.choose import check_known, names_matching
from gridtool.grid.physical import physical
from gridtool.grid.timeline import unbroken_starts
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import Array, DType, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, with_span
from gridtool.model.dataset import STACK, Attrs, Dataset, Variable, base_name
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, missing_values


class AsFloat(View):
    """Physical values times a factor. The fills that 64-bit integers keep become NaN."""

    def __init__(self, variable: Variable, dtype: DType, factor: float = 1.0) -> None:
        super().__init__(variable.data, dtype)
        self.factor, self.missing = factor, missing_values(variable, variable.dtype)

    def read_into(self, box: Box, out: Values) -> None:
        values = self.base.read(box)
        np.multiply(values, self.factor, out=out, dtype=np.float64, casting="same_kind")
        for fill in self.missing:
            out[values == fill] = np.nan


class Accumulated(View):
    """The sum of each step and the `steps - 1` before it, or NaN where `is_whole` says some are lacking."""

    def __init__(self, base: Array, axis: int, steps: int, is_whole: Values) -> None:
        super().__init__(base)
        self.axis, self.steps, self.is_whole = axis, steps, is_whole

    @cached_property
    def tiling(self) -> Tiling:
        # Neighbouring sums share their terms. Reading this many together decodes each term at most twice.
        together = math.ceil(self.steps / self.base.tiling.largest[self.axis])
        return self.base.tiling.merged(
            tuple(together if n == self.axis else 1 for n in range(len(self.shape)))
        )

    def working_bytes(self, cells: int) -> int:
        terms = cells + math.prod(self.tiling.largest)
        return self.base.working_bytes(terms) + terms * self.dtype.itemsize + 8 * cells

    def read_into(self, box: Box, out: Values) -> None:
        span, sums = box[self.axis], np.moveaxis(out, self.axis, 0)
        first = max(span.start, self.steps - 1)
        if first < span.stop:
            terms = self.base.read(with_span(box, self.axis, first - self.steps + 1, span.stop))
            windows = np.lib.stride_tricks.sliding_window_view(
                np.moveaxis(terms, self.axis, 0), span.stop - first, 0
            )
            total = windows[0].astype(np.float64)
            for term in windows[1:]:
                total += term
            sums[first - span.start :] = np.moveaxis(total, -1, 0)
        sums[~self.is_whole[span]] = np.nan


def derive(dataset: Dataset, accumulate: Mapping[str, int], scale: Mapping[str, float]) -> Dataset:
    variables, notes = dict(dataset.variables), list(dataset.notes)
    for pattern, steps in accumulate.items():
        for name in numeric_names("--accumulate", pattern, dataset):
            variables[name] = _accumulated(dataset, name, as_float(name, variables[name]), steps, notes)
    for pattern, factor in scale.items():
        for name in numeric_names("--scale", pattern, dataset):
            variable = as_float(name, variables[name], factor=factor)
            # Other tools' copies of the units, such as GRIB_units, would be wrong too.
            attrs = {key: value for key, value in variable.attrs.items() if not key.lower().endswith("units")}
            if units := variable.text("units"):
                attrs["units"] = f"{1 / factor:.12g} {units}"
            variables[name] = replace(variable, attrs=attrs)
            if name == STACK and (own := variables.get("channel_units")):
                texts = [units and f"{1 / factor:.12g} {units}" for units in own.data.read()]
                variables["channel_units"] = replace(own, data=InMemory(np.array(texts, own.dtype)))
    return replace(dataset, variables=variables, notes=tuple(notes))


def numeric_names(option: str, pattern: str, dataset: Dataset) -> list[str]:
    """The variables that a name means. A glob means only numeric data, not coordinates or text."""
    check_known(option, [pattern], dataset.variables, dataset.name)
    names, fields = names_matching(pattern, dataset.variables), set(roles.fields(dataset))
    if pattern.lstrip("/") not in {*names, *map(base_name, names)}:
        names = [name for name in names if name in fields]
    if not names or any(dataset.variables[name].dtype.kind not in "iufb" for name in names):
        raise GridtoolError(f"{option}: {pattern} in {dataset.name} does not hold numbers")
    return names


def as_float(name: str, variable: Variable, dtype: DType | None = None, factor: float = 1.0) -> Variable:
    variable = physical(name, variable)
    dtype = np.result_type(variable.dtype, np.float32) if dtype is None else dtype
    data = variable.data if (dtype, factor) == (variable.dtype, 1) else AsFloat(variable, dtype, factor)
    outdated = (*PACKING_ATTRS, *EXTENT_ATTRS)
    attrs: Attrs = {key: value for key, value in variable.attrs.items() if key not in outdated}
    return Variable(variable.dims, data, attrs | {"_FillValue": dtype.type("nan")}, physical=True)


def _accumulated(dataset: Dataset, name: str, variable: Variable, steps: int, notes: list[str]) -> Variable:
    # A forecast is summed over its own steps, not over one run and the next.
    axis = roles.time_axis(variable, [*roles.lead_dims(dataset), *roles.time_dims(dataset)])
    if axis is None:
        raise GridtoolError(f"--accumulate: {name} in {dataset.name} has no time dimension")
    dim, is_whole = variable.dims[axis], np.zeros(variable.shape[axis], bool)
    is_whole[unbroken_starts(dataset, dim, steps - 1) + steps - 1] = True
    if (lacking := np.count_nonzero(~is_whole)) >= min(steps, len(is_whole)):
        notes.append(
            f"{lacking:,} of the {len(is_whole):,} sums of {name} are missing: they lack evenly spaced steps"
        )
    methods = f"{variable.text('cell_methods')} {base_name(dim)}: sum (over the last {steps} steps)".strip()
    data = Accumulated(variable.data, axis, steps, is_whole)
    return replace(variable, data=data, attrs=variable.attrs | {"cell_methods": methods})
