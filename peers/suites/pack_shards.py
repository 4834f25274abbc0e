"""A shuffled epoch of 100,000 small samples that came in tar shards, against WebDataset."""

import json
import subprocess

from peers.harness import GRIDTOOL, Target, script


def run(harness):
    harness.install("torch", "webdataset")
    command = script("time_tar_shards.py")
    folder = harness.input("tar-shards", lambda path: subprocess.run([*command, "write", path], check=True))
    dest = folder.with_suffix(".pack")
    subprocess.run([GRIDTOOL, "pack", folder / "*.tar", dest, "--group", "--overwrite"], check=True)
    timing = [*command, "time", folder, dest, str(harness.repeat)]
    seconds = json.loads(subprocess.run(timing, check=True, stdout=subprocess.PIPE).stdout)
    print("\nTar shards, shuffled", *(f"  {name:<30}{it:>10.3g} s" for name, it in seconds.items()), sep="\n")
    ours = seconds.pop("pack")
    yield Target("Pack: speed over WebDataset", min(seconds.values()) / ours, "x", at_least=3)
