"""Fit a conversion into this machine's memory and disk, or refuse it before it starts."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from gridtool.conversion.engine import Task, Wanted
from gridtool.conversion.plan import Route, plan_route
from gridtool.errors import GridtoolError
from gridtool.formats.registry import is_flat
from gridtool.formats.sink import Sink
from gridtool.formats.zarr.compressing import compressed_size
from gridtool.model.arrays import TEXT, Array
from gridtool.model.boxes import Tiling, ceil_div, grow, shape_of, whole
from gridtool.model.dataset import STACK, Dataset
from gridtool.model.layout import Compression, Layout
from gridtool.recipe.computing.statistics import tally_of
from gridtool.runtime.machine import available_bytes, resident_bytes, usable_cores
from gridtool.sizes import GiB, MiB, format_size

# For libraries that load later, thread stacks, and what the allocator keeps between uses.
_RESERVE_BYTES = 32 * MiB
# Threads that read over a network mostly wait.
_WAITING_WORKERS_A_CORE = 4
# Past this, a spill through the page cache is as fast, and leaves the memory to others.
_MOST_BY_DEFAULT_BYTES = 2 * GiB
_SAMPLES = 3


@dataclass(frozen=True)
class Plan:
    routes: dict[str, Route]
    peak_bytes: int  # of the whole process

    @property
    def spill_bytes(self) -> int:
        return max((route.spill_bytes for route in self.routes.values()), default=0)


class Machine(Struct, frozen=True):
    """What the process that does the work holds already, and may use."""

    resident_bytes: int
    available_bytes: int
    cores: int

    @classmethod
    def here(cls) -> "Machine":
        return cls(resident_bytes(), available_bytes(), usable_cores())


def make_plan(
    dataset: Dataset,
    layouts: dict[str, Layout],
    workers: int | None = None,
    cap_bytes: int | None = None,
    machine: Machine | None = None,
    part_copies: int = 0,
    finishing_bytes: int = 0,
) -> Plan:
    machine = machine or Machine.here()
    held, free = machine.resident_bytes + _RESERVE_BYTES, machine.available_bytes
    budget = min(free // 2, _MOST_BY_DEFAULT_BYTES) if cap_bytes is None else cap_bytes - held
    workers = workers or machine.cores * (_WAITING_WORKERS_A_CORE if dataset.place.latency_s else 1)
    tallied = [STACK] if tally_of(dataset) else []
    routes = {
        name: plan_route(dataset.variables[name].data, layout, workers, budget, part_copies, name in tallied)
        for name, layout in layouts.items()
    }
    needs = {name: route.peak_bytes for name, route in routes.items()}
    peak = held + max([finishing_bytes, *needs.values()])
    limit = held + free if cap_bytes is None else cap_bytes
    if peak > limit:
        # Rounded up with room to spare, since the next process will not start at exactly this size.
        megabytes = ceil_div(peak + 2_000_000, 10_000_000) * 10
        is_capped = cap_bytes is not None
        cause = "--max-memory is too small" if is_capped else f"only {format_size(limit)} of memory is free"
        hungriest = max(needs, key=needs.__getitem__, default="it")
        raise GridtoolError(
            f"{cause}: {hungriest} in {dataset.name} needs --max-memory {megabytes}MB or more"
        )
    return Plan(routes, peak)


def estimated_bytes(sink: Sink) -> int:
    """The output's size, judged by compressing a few tiles of each variable."""
    if (nbytes := sink.product_bytes()) is not None:
        return nbytes
    pairs = ((it, sink.layouts[name].compression) for name, it in sink.dataset.variables.items())
    return sum(round(it.nbytes * _stored_share(it.data, compression)) for it, compression in pairs)


def check_disk(dest: Path, sink: Sink, plan: Plan, needs: Wanted, written_bytes: int) -> None:
    """Refuse a conversion that cannot fit. It writes the parts that it `needs`, and has `written_bytes`."""
    free = shutil.disk_usage(next(folder for folder in dest.resolve().parents if folder.exists())).free
    besides = plan.spill_bytes + (sink.product_bytes() or 0)
    if free > 2 * sink.dataset.nbytes + besides:
        return
    needed = besides - written_bytes
    for name, route in plan.routes.items():
        nbytes = sink.dataset.variables[name].nbytes
        if dest.exists():
            parts = route.parts(whole(route.source.shape)).tiles()
            staged = sum(route.nbytes(shape_of(part)) for part in parts if needs(Task(name, part)))
            # The new end of a raw file is staged, and then copied onto the old one.
            nbytes = staged * (2 if is_flat(sink.kind) and staged < nbytes else 1)
        needed += round(nbytes * _stored_share(route.source, route.layout.compression))
    if needed > free:
        spill = f", {format_size(plan.spill_bytes)} of it for a spill that a larger --max-memory avoids"
        raise GridtoolError(
            f"{dest} needs about {format_size(needed)} of disk{spill if plan.spill_bytes else ''}, "
            f"and {format_size(free)} is free"
        )


def _stored_share(array: Array, compression: Compression) -> float:
    if compression.name == "none" or array.dtype == TEXT or math.prod(array.shape) < 10_000:
        return 1.0
    cells = grow((1,) * len(array.shape), array.shape, 4 * MiB // array.dtype.itemsize)
    tiles = array.tiling if array.is_chunked else Tiling.regular(whole(array.shape), cells)
    stored = total = 0
    for sample in range(_SAMPLES):
        middle = [length * (2 * sample + 1) // (2 * _SAMPLES) for length in array.shape]
        (tile,) = tiles.touching(tuple(slice(at, at + 1) for at in middle)).tiles()
        values = array.read(next(Tiling.regular(tile, cells).tiles()))
        stored, total = stored + compressed_size(values, compression), total + values.nbytes
    return stored / total
