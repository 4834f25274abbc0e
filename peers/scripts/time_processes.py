"""Samples a second through a tokeniser written in Python, for each loader in turn. Prints JSON.

Usage: time_processes.py SAMPLES REPEAT
"""

import json
import sys
import time

import numpy as np
from torch.utils.data import DataLoader

import gridtool

BATCH, TOKENS = 64, 512


def tokenise(text):
    """Hashes of the words' leading parts."""
    ids = []
    for word in text.split():
        code = 0
        for letter in word:
            code = (code * 31 + ord(letter)) % 50_021
            ids.append(code)
    return np.array(ids[-TOKENS:])


class Tokenised:
    def __init__(self, texts):
        self.texts = texts

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        return tokenise(self.texts[index])


def main(count, repeat):
    letters = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz    ", np.uint8)
    rng = np.random.default_rng(0)
    texts = [rng.choice(letters, 3000).tobytes().decode() for _ in range(count)]
    total = sum(int(tokenise(it).sum()) for it in texts)
    options = {"shuffle": True, "transform": tokenise}
    loaders = {
        "gridtool, two processes": lambda: gridtool.Loader(texts, BATCH, processes=2, **options),
        "gridtool, one thread": lambda: gridtool.Loader(texts, BATCH, workers=1, **options),
        "DataLoader, two workers": lambda: DataLoader(
            Tokenised(texts), BATCH, shuffle=True, num_workers=2, multiprocessing_context="fork"
        ),
    }
    rates = {name: [] for name in loaders}
    for _ in range(repeat):
        for name, make in loaders.items():
            start = time.perf_counter()
            assert sum(int(batch.sum()) for batch in make()) == total
            rates[name].append(count / (time.perf_counter() - start))
    print(json.dumps(rates))


main(int(sys.argv[1]), int(sys.argv[2]))
