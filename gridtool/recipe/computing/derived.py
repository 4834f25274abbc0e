"""Variables computed from their own physical values: as floats, which never overflow, summed, or scaled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

import numpy as np
from msgspec import Struct

from gridtool.errors import GridtoolError
from gridtool.lazy import cached_property
from gridtool.model import roles
from gridtool.model.arrays import Array, DType, InMemory, Values, View
from gridtool.model.boxes import Box, Tiling, cells_in, whole, with_span
from gridtool.model.dataset import STACK, Dataset, Variable, base_name
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, missing_values
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.recipe.choose import check_known, names_matching
from gridtool.recipe.join.axis import joining_dim
from gridtool.recipe.join.followers import find_followers
from gridtool.recipe.lineage import is_same_step
from gridtool.recipe.times.instants import blocks, extent, in_blocks, positions_where, usual_step
from gridtool.recipe.times.timeline import Timeline, broken_ends, find_timeline
from gridtool.sizes import MiB

# A cache loads a whole tile for one cell, and the sums take twice as much again while they are added up.
_MOST_CACHED_BYTES = 32 * MiB
_TERMS_BYTES = 8 * MiB
# Past this every float64 is whole, so being whole says nothing.
_WHOLE_IN_FLOAT64 = 2.0**53


class Accumulated(View):
    """The sum of each step and the `steps - 1` before it, or NaN where `is_broken` says some are lacking."""

    def __init__(self, base: Array, axis: int, steps: int, is_broken: Values, in_full: bool) -> None:
        super().__init__(base)
        self.axis, self.steps, self.is_broken, self.in_full = axis, steps, is_broken, in_full

    @cached_property
    def tiling(self) -> Tiling:
        # Neighbouring sums share their terms. Reading this many together decodes each term at most twice.
        together = math.ceil(self.steps / self.base.tiling.largest[self.axis])
        if not self.in_full:
            together = min(together, max(1, _MOST_CACHED_BYTES // max(1, self.base.tile_bytes)))
        return self.base.tiling.merged_along(self.axis, together)

    def working_bytes(self, cells: int) -> int:
        terms = cells + math.prod(self.tiling.largest)
        return self.base.working_bytes(terms) + terms * self.dtype.itemsize + 8 * cells

    def read_into(self, box: Box, out: Values) -> None:
        span, sums = box[self.axis], np.moveaxis(out, self.axis, 0)
        first = max(span.start, self.steps - 1)
        if first < span.stop:
            # Adding to a negative zero changes nothing, not even the sign of a zero.
            total = np.full_like(sums[first - span.start :], -0.0, np.float64)
            for start, terms in self._terms(with_span(box, self.axis, first - self.steps + 1, span.stop)):
                for place in range(max(0, start - len(total) + 1), min(self.steps, start + len(terms))):
                    low, high = max(0, start - place), min(len(total), start + len(terms) - place)
                    total[low:high] += terms[low + place - start : high + place - start]
            sums[first - span.start :] = total
        sums[self.is_broken[span]] = np.nan

    def _terms(self, box: Box) -> Iterator[tuple[int, Values]]:
        """The steps of `box` a few tiles at a time, each lot with its place in the box."""
        span, tiling = box[self.axis], self.base.tiling
        step_bytes = cells_in(with_span(box, self.axis, 0, 1)) * self.dtype.itemsize
        together = max(1, _TERMS_BYTES // max(1, step_bytes * tiling.largest[self.axis]))
        for start, stop in pairwise([*tiling.cropped(box).starts[self.axis][::together], span.stop]):
            terms = self.base.read(with_span(box, self.axis, start, stop))
            yield start - span.start, np.moveaxis(terms, self.axis, 0)


class Cadence(Struct, frozen=True):
    """What a store knows of the time between the terms of its sums, which a few new files may not show."""

    step: int = 0  # as it was recorded
    instants: Array | None = None  # of the store, which may hold only some of its sources' steps

    def step_for(self, timeline: Timeline, own: int) -> int:
        """For new files with these times, whose usual step is `own`."""
        if self.instants is None:
            return self.step or own
        # Only the end of a long store can mingle with the new times.
        earliest, _ = extent(timeline.parts[0])
        near = take_along(self.instants, 0, positions_where(self.instants, lambda times: times >= earliest))
        before = (times[times < earliest] for _, times in blocks(self.instants))
        together = usual_step(chain(before, [np.sort(np.append(near.read(), timeline.instants[0]))]))
        # Where finer steps prevail, it is the store's that were gaps.
        is_outvoted = 0 < together < self.step and not is_same_step(together, self.step)
        return min(own, together) if is_outvoted or not self.step else self.step


@dataclass(frozen=True)
class Sums:
    """For each step of a variable that was accumulated, whether its sum is missing, and why."""

    dim: str
    is_broken: Values
    is_early: Values  # its terms would begin before the sources do
    step: int  # between the terms, or 0 where that is unknown
    dataset: Dataset  # in which the variable still has its terms
    own_dim: str  # the variable's, which runs in step with `dim`
    taken: Mapping[str, Array] = field(default_factory=dict)  # the positions that a selection keeps
    file_times: Callable[[], list[Values]] = list  # the instants of each file that has the variable

    def at(self, positions: Array) -> "Sums":
        is_broken, is_early = np.empty((2, *positions.shape), bool)
        for start, own in blocks(positions):
            is_broken[start : start + len(own)] = self.is_broken[own]
            is_early[start : start + len(own)] = self.is_early[own]
        return replace(self, is_broken=is_broken, is_early=is_early)


def widened(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """What will join a stack of float64 in that type, so that sums and factors keep its precision."""
    dtype = np.dtype(np.float64)
    names = [name for it in patterns for name in numeric_names("--stack", it, dataset)]
    narrow = [name for name in names if dataset.variables[name].dtype.itemsize < dtype.itemsize]
    return dataset.with_variables({it: as_floats(dataset, it, dtype) for it in narrow})


def accumulated(
    dataset: Dataset, accumulate: Mapping[str, int], method: str, cadence: Cadence, in_full: bool
) -> tuple[Dataset, dict[str, Sums]]:
    variables, sums = dict(dataset.variables), {}
    time = joining_dim([dataset], None)
    leaders = find_followers([dataset], time) if time and accumulate else {}
    for pattern, steps in accumulate.items():
        for name in numeric_names("--accumulate", pattern, dataset):
            variable = as_floats(replace(dataset, variables=variables), name)
            # A forecast is summed over its own steps, not over one run and the next.
            axis = roles.time_axis(variable, [*roles.lead_dims(dataset), *roles.time_dims(dataset)])
            if axis is None:
                raise GridtoolError(f"--accumulate: {name} in {dataset.name} has no time dimension")
            dim = variable.dims[axis]
            terms = dataset.with_variables({name: variable})
            sums[name] = own = _sums_along(terms, dim, leaders.get(dim, dim), steps, cadence)
            methods = f"{variable.text('cell_methods')} {base_name(dim)}: {method.format(steps)}"
            data = Accumulated(variable.data, axis, steps, own.is_broken, in_full)
            variables[name] = replace(variable, data=data).with_attrs({"cell_methods": methods.strip()})
    return replace(dataset, variables=variables), sums


def missing_sums_notes(sums: Mapping[str, Sums]) -> list[str]:
    """That the first few are missing goes without saying, unless there are no others."""
    return [
        f"{np.count_nonzero(it.is_broken):,} of the {len(it.is_broken):,} sums of {name} "
        "are missing: they lack evenly spaced steps"
        for name, it in sums.items()
        if np.count_nonzero(it.is_broken) > np.count_nonzero(it.is_early) or it.is_early.all()
    ]


def scaled(dataset: Dataset, scale: Mapping[str, float]) -> Dataset:
    variables = dict(dataset.variables)
    for pattern, factor in scale.items():
        for name in numeric_names("--scale", pattern, dataset):
            variable = as_floats(replace(dataset, variables=variables), name, factor=factor)
            # Other tools' copies of the units, such as GRIB_units, would be wrong too.
            attrs = {key: value for key, value in variable.attrs.items() if not key.lower().endswith("units")}
            if units := variable.text("units"):
                attrs["units"] = f"{1 / factor:.12g} {units}"
            variables[name] = replace(variable, attrs=attrs)
            if name == STACK and (own := variables.get("channel_units")):
                texts = [units and f"{1 / factor:.12g} {units}" for units in own.data.read()]
                variables["channel_units"] = replace(own, data=InMemory(np.array(texts, own.dtype)))
    return replace(dataset, variables=variables)


def numeric_names(option: str, pattern: str, dataset: Dataset) -> list[str]:
    """The variables that a name means. A glob means only numeric data, not coordinates or text."""
    check_known(option, [pattern], dataset.variables, dataset.name)
    names, fields = names_matching(pattern, dataset.variables), set(roles.fields(dataset))
    if pattern.lstrip("/") not in {*names, *map(base_name, names)}:
        names = [name for name in names if name in fields]
    if not names or any(dataset.variables[name].dtype.kind not in "iufb" for name in names):
        raise GridtoolError(f"{option}: {pattern} in {dataset.name} does not hold numbers")
    return names


def _sums_along(dataset: Dataset, own_dim: str, dim: str, steps: int, cadence: Cadence) -> Sums:
    step = 0
    if steps > 1 and dim not in roles.lead_dims(dataset) and (timeline := find_timeline([dataset], dim)):
        step = cadence.step_for(timeline, usual_step(in_blocks(timeline.parts[0])))
    is_broken = broken_ends(dataset, dim, steps - 1, step)
    is_early = np.zeros(len(is_broken), bool)  # takes memory only where it is set
    is_early[: steps - 1] = True
    return Sums(dim, is_broken, is_early, 0 if is_broken.all() else step, dataset, own_dim)


class Floats(View):
    """Physical values times a factor. The fills that 64-bit integers keep become NaN."""

    def __init__(self, label: str, variable: Variable, dtype: DType, factor: float, is_exact: bool) -> None:
        super().__init__(variable.data, dtype)
        self.label, self.factor, self.is_exact = label, factor, is_exact
        self.missing = missing_values(variable, variable.dtype)
        self.safe_below = 2.0 ** (np.finfo(dtype).nmant + 1) if is_exact else np.inf

    def read_into(self, box: Box, out: Values) -> None:
        values = self.base.read(box)
        with np.errstate(over="ignore"):
            if self.factor == 1:
                out[...] = values
            else:
                np.multiply(values, self.factor, out=out, dtype=np.float64, casting="same_kind")
        for fill in self.missing:
            out[values == fill] = np.nan
        if max(np.fmax.reduce(out, None), -np.fmin.reduce(out, None)) >= self.safe_below:
            self._check(box, values, out)

    def _check(self, box: Box, values: Values, floats: Values) -> None:
        is_lost = np.isinf(floats) & np.isfinite(values)
        if self.is_exact and not is_lost.any():
            with np.errstate(invalid="ignore"):
                is_lost = (floats.astype(values.dtype) != values) & ~np.isnan(floats)
            is_lost &= is_lost.any() and _are_integers(values) and self._has_integers_around(box)
        if is_lost.any():
            number = str(values[is_lost].flat[0]).removesuffix(".0")
            number += f" x {self.factor:g}" if self.factor != 1 else ""
            advice = "pass --stack-dtype float64" if self.dtype.itemsize < 8 else "leave it out of --stack"
            advice = advice if self.is_exact else "lower --scale or, in a stack, pass --stack-dtype float64"
            raise GridtoolError(f"{self.label} has {number}, which {self.dtype} cannot hold; {advice}")

    def _has_integers_around(self, box: Box) -> bool:
        """A few cells of a measured field can be whole by chance, so their tile decides."""
        corner = tuple(slice(span.start, span.start + 1) for span in box)
        tile = next(self.tiling.touching(corner).tiles(), whole(self.shape))
        return self.base.dtype.kind != "f" or _are_integers(self.base.read(tile))


def as_floats(
    dataset: Dataset, name: str, dtype: DType | None = None, factor: float = 1.0, is_exact: bool = False
) -> Variable:
    """By default in the narrowest type that holds it. With `is_exact`, changing an integer is an error."""
    variable = physical(name, dataset.variables[name])
    dtype, data = np.result_type(variable.dtype, np.float32) if dtype is None else dtype, variable.data
    if (dtype, factor) != (variable.dtype, 1):
        data = Floats(f"{name} in {dataset.name}", variable, dtype, factor, is_exact)
    attrs = variable.without_attrs(*PACKING_ATTRS, *EXTENT_ATTRS).attrs
    return Variable(variable.dims, data, attrs | {"_FillValue": dtype.type("nan")}, physical=True)


def _are_integers(values: Values) -> bool:
    """Integers with missing cells are held as floats."""
    if values.dtype.kind != "f":
        return True
    present = values[np.isfinite(values)]
    return bool(((present == np.rint(present)) & (abs(present) <= _WHOLE_IN_FLOAT64)).all())
