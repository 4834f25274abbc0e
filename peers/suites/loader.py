"""Shuffled rows of a memmap in batches of 256, against PyTorch."""

import json
import subprocess
import sys
from statistics import median

from peers.harness import Target, script

WRITE = """
import sys, numpy as np
rows = np.random.default_rng(0).random((1_000_000, 50), np.float32)
rows[:, 0] = np.arange(len(rows))
np.save(sys.argv[1], rows)
"""


def run(harness):
    harness.install("torch")
    rows = harness.input(
        "rows.npy", lambda path: subprocess.run([sys.executable, "-c", WRITE, path], check=True)
    )
    command = [*script("time_loader.py"), rows, str(harness.repeat)]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"\n{'Million rows of 50 float32 a second':<36}{'median':>10}{'range':>18}")
    for name, rates in result["rates"].items():
        spread = f"{min(rates) / 1e6:.2f} to {max(rates) / 1e6:.2f}"
        print(f"  {name:<34}{median(rates) / 1e6:>10.2f}{spread:>18}")
    rate = {name: median(rates) for name, rates in result["rates"].items()}
    usual = max(rate[name] for name in rate if name.startswith("DataLoader"))
    yield Target("Shuffled rows: against DataLoader", rate["gridtool"] / usual, "x", at_least=20)
    yield Target(
        "Shuffled rows: against BatchSampler", rate["gridtool"] / rate["BatchSampler"], "x", at_least=4
    )
    yield Target("First batch of a billion rows", result["first_batch_s"], "s", at_most=1)
