"""A shuffled epoch of three corpora in fixed proportions, beside Hugging Face's `interleave_datasets`."""

import json
import os
import subprocess

from peers.harness import Target, script
from peers.inputs import corpus


def run(harness):
    if not harness.install("datasets", optional=True):
        return
    command = [*script("time_mix.py"), corpus(harness), str(harness.repeat), harness.folder]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    rates = json.loads(subprocess.check_output(command, env=offline))
    print(f"\n{'Records of a shuffled mix a second':<40}{'median':>12}")
    for name, rate in rates.items():
        print(f"  {name:<38}{rate:>12,.0f}")
    ours = rates.pop("gridtool")
    yield Target("A mix of three corpora: speed over datasets", ours / max(rates.values()), "x", at_least=5)
