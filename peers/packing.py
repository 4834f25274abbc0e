"""What the suites on packs share."""

import json
import subprocess

from peers.harness import GRIDTOOL, script


def made(harness, name, case):
    command = script("write_pack_inputs.py")
    return harness.input(name, lambda path: subprocess.run([*command, case, path], check=True))


def packed(folder):
    dest = folder.with_suffix(".pack")
    subprocess.run([GRIDTOOL, "pack", folder, dest, "--overwrite"], check=True)
    return dest


def measure(harness, title, case, source, pack):
    """Each reader's median seconds."""
    command = [*script("time_packs.py"), case, source, pack, str(harness.repeat)]
    seconds = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"\n{title}", *(f"  {name:<30}{value:>10.3g} s" for name, value in seconds.items()), sep="\n")
    return seconds
