"""Print, as JSON, the seconds that `open_text` and plain Python take for each way of reading a folder."""

import csv
import json
import sys
import time
from collections import deque
from pathlib import Path
from statistics import median

import numpy as np

from gridtool import open_text

folder, repeat, parses = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
paths = sorted((it for it in folder.iterdir() if it.suffix != ".gidx"), key=lambda it: int(it.stem))
is_table = paths[0].suffix == ".csv"


def files():
    for path in paths:
        with path.open(newline="" if is_table else None) as file:
            if is_table:
                next(file)
            yield file


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def drain(streams):
    for stream in streams:
        deque(stream, 0)


def loaded():
    """What picking records takes without an index."""
    return [record for file in files() for record in (csv.reader(file) if is_table else file)]


PEERS = {
    "fields": lambda file: csv.reader(file) if is_table else map(str.split, file),
    "json": lambda file: map(json.loads, file),
    "numbers": lambda file: np.loadtxt(file, np.float32, delimiter="," if is_table else None, ndmin=2),
}
text = open_text(paths)
assert len(text) == len(loaded())
picks = np.random.default_rng(0).integers(len(text), size=min(1000, len(text))).tolist()
races = {
    "open": (lambda: open_text(paths), loaded),
    "single reads": (lambda: [text[it] for it in picks], loaded),
    "take": (lambda: text.take(picks), loaded),
    "iteration": (lambda: drain([text]), lambda: drain(files())),
}
for parse in parses:
    parsed = open_text(paths, parse=parse)
    races[parse] = (lambda it=parsed: drain([it]), lambda it=PEERS[parse]: drain(map(it, files())))
timings = {}
for name, (ours, theirs) in races.items():
    known = timings["open"][1] if timings and theirs is loaded else None
    turns = [(seconds(ours), known or seconds(theirs)) for _ in range(repeat)]
    timings[name] = [median(each) for each in zip(*turns, strict=True)]
print(json.dumps(timings))
