"""A transform in pure Python on two processes, against one thread and PyTorch's two workers."""

import json
import subprocess
from statistics import median

from peers.harness import Target, script


def run(harness):
    harness.install("torch")
    command = [*script("time_processes.py"), "20000", str(harness.repeat)]
    rates = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"\n{'Samples a second, transformed in Python':<42}{'median':>10}{'range':>18}")
    for name, each in rates.items():
        print(f"  {name:<40}{median(each):>10,.0f}{f'{min(each):,.0f} to {max(each):,.0f}':>18}")
    ours = median(rates["gridtool, two processes"])
    for peer, least in ("gridtool, one thread", 1.7), ("DataLoader, two workers", 1):
        yield Target(f"Python transform: against {peer}", ours / median(rates[peer]), "x", at_least=least)
