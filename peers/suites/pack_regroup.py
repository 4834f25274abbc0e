"""Cold, shuffled reads of a scattered twentieth of 100,000 small files, before and after regrouping."""

import json
import subprocess

from peers.harness import Target, script
from peers.packing import made, packed


def run(harness):
    folder = made(harness, "loose-files", "files")
    command = [*script("time_regroup.py"), folder, packed(folder), str(harness.repeat)]
    seconds = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print("\nA twentieth of a pack, cold", *(f"  {k:<30}{v:>10.3g} s" for k, v in seconds.items()), sep="\n")
    yield Target("Pack: speed after regrouping", seconds["as packed"] / seconds["regrouped"], "x", at_least=3)
