"""`verify` and `protect` on a warm 1.6 GB raw store, beside pyeclib alone, and what one repair reads."""

import json
import subprocess

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import era5_like


def raw_store(harness, name, *options):
    def make(path):
        subprocess.run([GRIDTOOL, "convert", era5_like(harness), path, *options], check=True)

    return harness.input(name, make)


def run(harness):
    if not harness.install("pyeclib", optional=True):
        return
    store, part = raw_store(harness, "repair.raw"), raw_store(harness, "repair-part.raw", "--vars=t2m")
    command = [*script("time_parity.py"), store, str(harness.repeat)]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    rates = {name: result["bytes"] / seconds / 1e9 for name, seconds in result["seconds"].items()}
    print("\nWithin one process")
    for name, rate in rates.items():
        print(f"  {name:<30}{rate:>8.2f} GB/s")
    for code, count in result["read"].items():
        print(f"  {f'one repair with {code} reads':<30}{count:>10,} bytes")

    def race(title, path):
        parity = path.with_name(f"{path.name}.parity")
        commands = {name: [GRIDTOOL, name, path] for name in ("verify", "protect")}
        return harness.race(title, commands, inputs=list(path.glob("*.npy")), output=parity)

    whole, quarter = race("Whole processes, 1.6 GB", store), race("Whole processes, 0.4 GB", part)
    growth = whole["protect"].peak_rss_bytes / quarter["protect"].peak_rss_bytes
    yield Target("verify, warm, in GB/s", result["bytes"] / whole["verify"].seconds / 1e9, "", at_least=2)
    yield Target("protect over pyeclib", rates["protect"] / rates["pyeclib on the files"], "x", at_least=0.5)
    yield Target("protect's memory at four times the data", growth, "x", at_most=1.2)
    yield Target(
        "One repair reads: rs over lrc", result["read"]["rs"] / result["read"]["lrc"], "x", at_least=2
    )
