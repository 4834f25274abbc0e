"""Print, as JSON, the seconds that opening a text file takes, or records a second beside Hugging Face."""

import json
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from gridtool import open_text

workload, path, repeat = sys.argv[1], sys.argv[2], int(sys.argv[3])


def seconds(read, keys):
    start = time.perf_counter()
    for key in keys:
        read(key)
    return time.perf_counter() - start


def opening():
    records = len(open_text(path))
    return {"records": records, "seconds": median(seconds(open_text, [path]) for _ in range(20 * repeat))}


def random_records(cache):
    import datasets

    datasets.disable_progress_bars()
    ours, theirs = open_text(path), datasets.Dataset.from_text(path, cache_dir=cache)
    batches = np.random.default_rng(0).integers(len(ours), size=(200, 1000)).tolist()
    singles = [number for batch in batches[:50] for number in batch]
    for batch in batches:  # which also warms both
        assert ours.take(batch) == theirs[batch]["text"]
    assert [ours[number] for number in batches[0]] == [theirs[number]["text"] for number in batches[0]]
    races = {
        "in batches": (200_000, batches, ours.take),
        "singly": (len(singles), singles, ours.__getitem__),
    }
    rates = {}
    for name, (count, keys, read) in races.items():
        turns = [(seconds(read, keys), seconds(theirs.__getitem__, keys)) for _ in range(repeat)]
        rates[name] = [count / median(each) for each in zip(*turns, strict=True)]
    return rates


with TemporaryDirectory(dir=sys.argv[4]) as folder:
    print(json.dumps(opening() if workload == "open" else random_records(folder)))
