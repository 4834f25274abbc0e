"""Bring time variables with differing epochs or units onto the first file's, exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, DType, InMemory, Values, View
from gridtool.model.boxes import Box, with_span
from gridtool.model.dataset import Dataset, Variable
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, missing_values, stored_form
from gridtool.model.roles import bounds_of, is_duration
from gridtool.model.times import NO_TIME, Clock, clock_of, elapsed_clock, with_counting
from gridtool.recipe.times.instants import BLOCK_STEPS, Decoded, blocks, row_blocks
from gridtool.recipe.times.timeline import check_calendars

_INT64, _FLOAT64 = np.dtype("i8"), np.dtype("f8")
RECOUNTED_NOTE = "counts differently from file to file"


def _clock(variable: Variable) -> Clock | None:
    return clock_of(variable) or (elapsed_clock(variable) if is_duration(variable) else None)


def rebase_times(datasets: Sequence[Dataset]) -> tuple[list[Dataset], list[str]]:
    """Returns notes too."""
    forms = {(name, it.form): it for dataset in datasets for name, it in dataset.variables.items()}
    names = dict.fromkeys(name for (name, _), variable in forms.items() if _clock(variable))
    if len(forms) == len({name for name, _ in forms}):  # every file describes everything alike
        return list(datasets), []
    datasets, notes = [replace(dataset, variables=dict(dataset.variables)) for dataset in datasets], []
    done: set[str] = set()
    bounded = {name for name in names for it in datasets if name in it.variables and bounds_of(it, name)}
    for name in sorted(names, key=lambda name: name not in bounded):
        holders = [dataset for dataset in datasets if name in dataset.variables]
        if name not in done and all(_clock(dataset.variables[name]) for dataset in holders):
            family = [name, *dict.fromkeys(path for dataset in holders for path in bounds_of(dataset, name))]
            done.update(family)
            if units := _rebase(family, holders):
                notes.append(f"{name} {RECOUNTED_NOTE}; stored it exactly, as {units}")
    return datasets, notes


def _rebase(family: list[str], holders: list[Dataset]) -> str | None:
    """Rewrite a time variable and its bounds in every file, if they differ. Returns the new units."""
    parent = family[0]
    members = [(name, dataset) for dataset in holders for name in family if name in dataset.variables]
    clocks = [_clock_under(it.variables[parent], it.variables[name]) for name, it in members]
    forms = {(name, stored_form(name, it.variables[name])) for name, it in members}
    if len(set(clocks)) == 1 and len(forms) == len(family):
        return None
    known_clocks = list(filter(None, clocks))
    times: list[Array] = []
    for (name, it), clock in zip(members, known_clocks, strict=True):
        if clock.unit < 1 and _has_nanoseconds(it.variables[name]):
            raise GridtoolError(
                f"{name} in {it.name} is finer than a microsecond, so it cannot be counted anew; "
                "give the files the same units, calendar and type"
            )
        times.append(Decoded(name, it.variables[name], clock))
    if is_small := sum(math.prod(it.shape) for it in times) <= 4 * BLOCK_STEPS:
        times = [InMemory(it.read()) for it in times]
    check_calendars(parent, [it for _, it in members], known_clocks, times)

    model = holders[0].variables[parent]
    models = {name: dataset.variables[name] for name, dataset in reversed(members)}
    for units, clock, wider in _candidates(model, known_clocks[0]):
        counted = [
            _Counted(own, clock, wider or models[name].dtype, model.dtype)
            for own, (name, _) in zip(times, members, strict=True)
        ]
        if all(it.is_exact() for it in counted):
            for (name, dataset), own in zip(members, counted, strict=True):
                data = InMemory(own.read()) if is_small else own
                dataset.variables[name] = _recounted(dataset.variables[name], models[name], data, units)
            return units if len({(it.unit, it.epoch) for it in known_clocks}) > 1 else None
    raise GridtoolError(f"no one unit holds every {parent} of {holders[0].name} and the other files exactly")


def _clock_under(parent: Variable, member: Variable) -> Clock | None:
    return _clock(with_counting(member, parent)) or _clock(parent)


def _has_nanoseconds(variable: Variable) -> bool:
    fills = [*missing_values(variable, variable.dtype), NO_TIME]
    return variable.dtype.kind in "iu" and any(
        (numbers[~np.isin(numbers, fills)] % 1000).any() for _, numbers in blocks(variable.data)
    )


def _recounted(variable: Variable, model: Variable, numbers: Array, units: str) -> Variable:
    # Text is the first file's, since it says how the times count. Numbers remain each file's own.
    attrs = {key: it for key, it in model.attrs.items() if isinstance(it, str) or key in variable.attrs}
    attrs |= {key: it for key, it in variable.attrs.items() if not isinstance(it, str)}
    attrs = {key: it for key, it in attrs.items() if key not in (*EXTENT_ATTRS, *PACKING_ATTRS)}
    if "units" in attrs:
        attrs["units"] = units
    if numbers.dtype.kind == "f" and "_FillValue" in model.attrs:
        attrs["_FillValue"] = numbers.dtype.type("nan")
    return Variable(variable.dims, numbers, attrs)


def _candidates(model: Variable, clock: Clock) -> Iterator[tuple[str, Clock, DType | None]]:
    """Ways to store the times, from the least change to the most. None keeps each variable's type."""
    units = model.text("units")
    yield units, clock, None
    if model.dtype.kind != "f":
        yield units, clock, _INT64
    yield units, clock, _FLOAT64
    for name, finer in clock.finer():
        for dtype in _INT64, _FLOAT64:  # the latter can hold missing times
            yield " ".join([name, *units.split()[1:]]), finer, dtype


class _Counted(View):
    """Instants as the numbers of a clock. `was` is the type of the first file's."""

    def __init__(self, instants: Array, clock: Clock, dtype: DType, was: DType) -> None:
        super().__init__(instants, dtype)
        self.clock, self.was = clock, was

    def is_exact(self) -> bool:
        return all(self._numbers(instants) is not None for _, instants in blocks(self.base))

    def working_bytes(self, cells: int) -> int:
        cells = cells if self.is_chunked else min(cells, 2 * BLOCK_STEPS)
        return self.base.working_bytes(cells) + 8 * cells + 48 * min(cells, BLOCK_STEPS)

    def read_into(self, box: Box, out: Values) -> None:
        if not self.is_chunked and out.ndim and len(out) > BLOCK_STEPS:
            for rows in row_blocks(out):
                start = box[0].start + rows.start
                self.read_into(with_span(box, 0, start, start + len(out[rows])), out[rows])
            return
        instants = self.base.read(box)
        for rows in row_blocks(out):
            out[rows] = self._numbers(instants[rows])

    def _numbers(self, instants: Values) -> Values | None:
        known, dtype = instants != NO_TIME, self.dtype
        numbers = self.clock.numbers(np.where(known, instants, self.clock.epoch), dtype)
        if numbers is None or dtype.kind != "f":
            return numbers if known.all() else None
        # Rounding is no part of times that were whole numbers, so they may become halves, but not thirds.
        if (self.was.kind != "f" or dtype.itemsize < 8) and (numbers.astype(np.float64) * 1024 % 1).any():
            return None
        return np.where(known, numbers, np.nan).astype(dtype)
