"""The minimum, maximum, sum and missing count of each step, from one pass over the physical values."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Array, Values
from gridtool.model.boxes import Box, Shape, cells_in, shape_of
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.model.physical import physical
from gridtool.runtime.machine import usable_cores
from gridtool.runtime.memory_cap import make_room
from gridtool.runtime.threads import Progress, thread_map

_PIECE_CELLS, _PIECE_STEPS = 1 << 20, 1 << 16
# What NetCDF gives for a float that was never written, in a variable that names no fill value.
_UNWRITTEN = np.float32(9.969209968386869e36)


@dataclass(frozen=True)
class Summary:
    """Some steps of a variable. The arrays have one axis for each of `dims`, and cover `box` of them."""

    name: str
    dims: tuple[str, ...]
    box: Box
    cells: int  # of each step
    minimum: Values  # NaN where a step has no values, as is the maximum
    maximum: Values
    sum: Values
    missing: Values

    def merged(self, other: "Summary") -> "Summary":
        """With other cells of the same steps."""
        extremes = np.fmin(self.minimum, other.minimum), np.fmax(self.maximum, other.maximum)
        with np.errstate(all="ignore"):
            totals = self.sum + other.sum, self.missing + other.missing
        return Summary(self.name, self.dims, self.box, self.cells + other.cells, *extremes, *totals)


def summary_dims(dataset: Dataset, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """A step is one time, one lead time of a forecast, and one channel of a stack."""
    steps = roles.step_dims(dataset)
    return {
        name: tuple(
            it for it in dataset.variables[name].dims if it in steps or (name, it) == (STACK, CHANNEL)
        )
        for name in names
    }


def summarize(
    dataset: Dataset,
    kept: Mapping[str, tuple[str, ...] | None],
    workers: int | None = None,
    cap_bytes: int | None = None,
    progress: Progress | None = None,
) -> Generator[Summary, None, None]:
    """Yield each step of the `kept` dimensions once, when all its cells are read. With None, only decode."""
    variables = {name: dataset.variables[name] for name in kept if dataset.variables[name].nbytes}
    arrays = {name: (it if kept[name] is None else physical(name, it)).data for name, it in variables.items()}
    axes = {name: tuple(map(it.dims.index, kept[name] or ())) for name, it in variables.items()}
    others = {
        name: tuple(n for n in range(len(it.shape)) if n not in axes[name]) for name, it in arrays.items()
    }
    step_cells = {name: math.prod(it.shape[n] for n in others[name]) for name, it in arrays.items()}
    sizes = {name: min(_PIECE_CELLS, _PIECE_STEPS * cells) for name, cells in step_cells.items()}

    def pieces() -> Iterator[tuple[str, Box]]:
        for name, array in arrays.items():
            count = max(1, sizes[name] // math.prod(array.tiling.largest))
            yield from ((name, box) for box in array.tiling.grouped(count).tiles())

    def measure(piece: tuple[str, Box]) -> tuple[int, Summary | None]:
        name, box = piece
        values = arrays[name].read(box)
        if (dims := kept[name]) is None:
            return values.size, None
        own = tuple(box[n] for n in axes[name])
        return values.size, Summary(
            name, dims, own, values.size // cells_in(own), *_reduced(values, others[name])
        )

    workers = workers or usable_cores()
    if cap_bytes and arrays:
        need = max(_need_bytes(it, sizes[name]) for name, it in arrays.items())
        make_room(need, f"reading a chunk of {dataset.name}")
        workers = max(1, min(workers, cap_bytes // 4 // need))
    done, total = 0, sum(math.prod(it.shape) for it in arrays.values())
    unfinished: dict[tuple[str, Shape, Shape], Summary] = {}
    with closing(thread_map(measure, pieces(), workers)) as results:
        for cells, part in results:
            done += cells
            if progress:
                progress(done, total)
            if part:
                key = part.name, tuple(span.start for span in part.box), shape_of(part.box)
                part = unfinished.pop(key).merged(part) if key in unfinished else part
                if part.cells == step_cells[part.name]:
                    yield part
                else:
                    unfinished[key] = part


def _need_bytes(array: Array, cells: int) -> int:
    cells = max(cells, math.prod(array.tiling.largest))
    return cells * (array.cell_bytes + 2) + array.working_bytes(cells)


def _reduced(values: Values, axes: tuple[int, ...]) -> tuple[Values, Values, Values, Values]:
    with np.errstate(all="ignore"):
        high = np.fmax.reduce(values, axes)
        if values.dtype.kind == "f" and (high == _UNWRITTEN).any():
            values[values == _UNWRITTEN] = np.nan
            high = np.fmax.reduce(values, axes)
        low, total = np.fmin.reduce(values, axes), values.sum(axes, np.float64)
        missing = np.zeros(total.shape, np.int64)
        if np.isnan(total).any():
            is_missing = np.isnan(values)
            values[is_missing] = 0
            missing, total = is_missing.sum(axes), values.sum(axes, np.float64)
        if not np.isfinite(total).all():  # the sum may overflow where the mean does not
            total = values.sum(axes, np.longdouble)
    return np.asarray(low), np.asarray(high), np.asarray(total, np.longdouble), np.asarray(missing)
