"""Converting files that nothing was tuned to, beside tuned xarray, and at ten times the size."""

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import awkward

CASES = {
    "levels": "series",
    "long": "series",
    "contiguous": "series",
    "one-chunk": "maps",
    "across": "maps",
    "ocean": "maps",
    "variables": "maps",
    "station": "maps",
    "stations": "series",
    "tiny": "maps",
}


def run(harness):
    store = harness.folder / "converted.zarr"
    for kind, access in CASES.items():
        small, large = (awkward(harness, kind, n) for n in (1, 10))
        commands = {
            "gridtool": [GRIDTOOL, "convert", small, store, "--access", access],
            "xarray": [*script("xarray_any.py"), small, store, access],
            "gridtool, ten times": [GRIDTOOL, "convert", large, store, "--access", access],
            "xarray, ten times": [*script("xarray_any.py"), large, store, access],
        }
        ours, theirs, ours_10, theirs_10 = harness.race(
            f"{kind} to {access}", commands, inputs=[small, large], output=store
        ).values()
        yield Target(
            f"{kind}: speed over xarray",
            theirs.seconds / ours.seconds,
            "x",
            at_least=2 if kind == "tiny" else 1,
        )
        yield Target(
            f"{kind}, ten times: speed over xarray", theirs_10.seconds / ours_10.seconds, "x", at_least=1
        )
        yield Target(f"{kind}, ten times: growth in time", ours_10.seconds / ours.seconds, "x", at_most=10)
