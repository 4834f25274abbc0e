"""Print, as JSON, records a second from making a mix of three open corpora to the end of a shuffled epoch."""

import json
import sys
import time
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import datasets

import gridtool

WEIGHTS, BATCH = [0.5, 0.3, 0.2], 256
CORPUS_OF_LINE = [0] * 14 + [1] * 5 + [2]  # so that the two smaller ones repeat


def ours(corpora, seed):
    return gridtool.Loader(gridtool.mix(corpora, WEIGHTS), BATCH, shuffle=True, seed=seed)


def theirs(corpora, seed):
    """Its fastest way. Interleaving `to_iterable_dataset` streams is about 70 times slower."""
    mixed = datasets.interleave_datasets(corpora, WEIGHTS, seed=seed, stopping_strategy="all_exhausted")
    mixed = mixed.shuffle(seed=seed, keep_in_memory=True)
    return (batch["text"] for batch in mixed.iter(BATCH))


def rate(batches, corpora, seed):
    start = time.perf_counter()
    return sum(map(len, batches(corpora, seed))) / (time.perf_counter() - start)


def check(batches, corpus_of):
    records = list(chain.from_iterable(batches))
    assert set(records) == corpus_of.keys()
    parts = [corpus_of[it] for it in records]
    assert all(abs(parts.count(n) / len(parts) - it) < 0.02 for n, it in enumerate(WEIGHTS))


datasets.disable_progress_bars()
with TemporaryDirectory(dir=sys.argv[3]) as folder:
    paths = [str(Path(folder, f"{n}.jsonl")) for n in range(3)]
    lines = Path(sys.argv[1]).read_text().splitlines()
    corpus_of = {line: CORPUS_OF_LINE[n % len(CORPUS_OF_LINE)] for n, line in enumerate(lines)}
    for part, path in enumerate(paths):
        Path(path).write_text("".join(f"{line}\n" for line, it in corpus_of.items() if it == part))
    tables = [datasets.Dataset.from_text(it, cache_dir=folder) for it in paths]
    races = {
        "gridtool": (ours, list(map(gridtool.open_text, paths))),
        "datasets": (theirs, tables),
    }
    for batches, corpora in races.values():  # which also warms them
        check(batches(corpora, 0), corpus_of)
    del lines, corpus_of
    turns = [[rate(*race, seed) for race in races.values()] for seed in range(1, int(sys.argv[2]) + 1)]
    print(json.dumps(dict(zip(races, map(median, zip(*turns, strict=True)), strict=True))))
