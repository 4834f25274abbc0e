"""Fit a conversion into this machine's memory and disk, or refuse it before it starts."""

from dataclasses import dataclass

from gridtool.conversion.plan import Route, plan_route
from gridtool.errors import GridtoolError
from gridtool.model.boxes import ceil_div
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Layout
from gridtool.runtime.machine import available_bytes, resident_bytes, usable_cores
from gridtool.sizes import GiB, MiB, format_size

# For libraries that load later, thread stacks, and what the allocator keeps between uses.
_RESERVE_BYTES = 32 * MiB
# Threads that read over a network mostly wait.
_WAITING_WORKERS_A_CORE = 4
# Past this, a spill through the page cache is as fast, and leaves the memory to others.
_MOST_BY_DEFAULT_BYTES = 2 * GiB


@dataclass(frozen=True)
class Plan:
    routes: dict[str, Route]
    peak_bytes: int  # of the whole process

    @property
    def spill_bytes(self) -> int:
        return max((route.spill_bytes for route in self.routes.values()), default=0)


@dataclass(frozen=True)
class Machine:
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
) -> Plan:
    machine = machine or Machine.here()
    held, free = machine.resident_bytes + _RESERVE_BYTES, machine.available_bytes
    budget = min(free // 2, _MOST_BY_DEFAULT_BYTES) if cap_bytes is None else cap_bytes - held
    workers = workers or machine.cores * (_WAITING_WORKERS_A_CORE if dataset.place.latency_s else 1)
    routes = {
        name: plan_route(dataset.variables[name].data, layout, workers, budget)
        for name, layout in layouts.items()
    }
    needs = {name: route.peak_bytes for name, route in routes.items()}
    peak = held + max(needs.values(), default=0)
    limit = held + free if cap_bytes is None else cap_bytes
    if peak > limit:
        # Rounded up with room to spare, since the next process will not start at exactly this size.
        megabytes = ceil_div(peak + 2_000_000, 10_000_000) * 10
        cause = (
            f"only {format_size(limit)} of memory is free"
            if cap_bytes is None
            else "--max-memory is too small"
        )
        hungriest = max(needs, key=needs.__getitem__, default="it")
        raise GridtoolError(
            f"{cause}: {hungriest} in {dataset.name} needs --max-memory {megabytes}MB or more"
        )
    return Plan(routes, peak)
