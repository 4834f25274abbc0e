"""What reading ahead saves a rollout, and what it costs reads that have no pattern."""

from peers.harness import Target
from peers.reading import every_layout, measure, our_store

ON, OFF = "gridtool", "gridtool, prefetch=False"


def run(harness):
    layouts = every_layout(harness)
    readers = {layout: ("gridtool, cache=1GB", path) for layout, path in layouts.items()}
    readers["raw, prefetch=False"] = (OFF, layouts["raw"])  # should wait for half of the time
    for workload, windows in (("sliding", "overlapping"), ("tumbling", "disjoint")):
        waits = measure(harness, f"Waiting in a rollout, {windows} windows", workload, readers, unit="%")
        for layout in layouts:
            yield Target(f"Rollout's wait: {layout}, {windows} windows", waits[layout], "%", at_most=5)

    cases = {f"maps from {layout}": ("maps", path) for layout, path in layouts.items()}
    cases["points from Zarr"] = ("stations", our_store(harness, "series.zarr", "--access", "series"))
    for case, (workload, path) in cases.items():
        ms = measure(harness, f"Random {case}", workload, {it: (it, path) for it in (ON, OFF)})
        yield Target(f"Random {case}: prefetch on/off", ms[ON] / ms[OFF], "x", at_most=1.05)
