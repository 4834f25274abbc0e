"""The planner's layouts beside the best that `tune` finds, on five differently shaped datasets."""

import json
import subprocess

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def run(harness):
    sources = {"global": era5_like(harness)}
    for kind in ("levels", "long", "stations", "ocean"):
        sources[kind] = harness.input(f"{kind}.nc", lambda path, kind=kind: _write(path, kind))
    print(f"\n{'Planner':<20}{'default':<18}{'fastest':<26}{'ratio':>6}{'tune':>8}")
    longest = 0
    for kind, source in sources.items():
        for access in ("maps", "series", "balanced"):
            command = [GRIDTOOL, "tune", source, "--access", access, "--json"]
            found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            default, fastest = found["default"], found["candidates"][0]
            ratio, longest = default["relative_time"], max(longest, found["seconds"])
            took = f"{found['seconds']:>6.1f} s"
            best = f"{_chunks(fastest)} {fastest['codec']}"
            print(f"  {kind:<9}{access:<9}{_chunks(default):<18}{best:<26}{ratio:>6.2f}{took}")
            yield Target(f"Default over tune's best: {kind}, {access}", ratio, "x", at_most=1.2)
    yield Target("The longest tune", longest, " s", at_most=60)


def _write(path, kind):
    subprocess.run([*script("write_shaped.py"), path, kind], check=True)


def _chunks(candidate):
    return "x".join(map(str, candidate["chunks"]))
