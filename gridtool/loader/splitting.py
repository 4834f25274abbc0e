"""`split`: one dataset as several that share no sample."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.proportions import apportion, whole_weights
from gridtool.loader.source import chunk_length
from gridtool.loader.views import Located, View, amounts, source_of, whole
from gridtool.runtime.permutation import Indices, shuffled


def split(dataset: object, sizes: Iterable[float], *, seed: int = 0, shuffle: bool = True) -> list["Split"]:
    """Views that together hold each sample once. `sizes` are fractions that add up to 1, or counts."""
    length, seed = len(source_of(dataset).dataset), whole("seed", seed)
    if shuffle not in (True, False):
        raise GridtoolError(f"split's shuffle takes True or False, not {shuffle!r}")
    if isinstance(dataset, View) and dataset.repeats:
        raise GridtoolError(
            "this mix repeats samples, so its splits would share some; split each dataset, and mix the parts"
        )
    bounds = pairwise(accumulate(_counts(sizes, length), initial=0))
    return [Split([dataset], length, start, stop, seed if shuffle else None) for start, stop in bounds]


def _counts(sizes: Iterable[float], length: int) -> list[int]:
    if length == 0 and isinstance(sizes, list | tuple) and set(sizes) == {0}:
        return [0] * len(sizes)
    given = amounts("sizes", sizes)
    if sum(given) == length and all(it == int(it) for it in given):
        return list(map(int, given))
    if not math.isclose(sum(given), 1, rel_tol=1e-6):
        raise GridtoolError(
            f"sizes must be fractions that add up to 1, or counts that add up to the dataset's {length:,} "
            f"samples, but {given} add up to {sum(given):,.10g}"
        )
    return apportion(length, whole_weights(given))


class Split(View):
    """A run of the dataset, or with a seed, of a permutation of it."""

    def __init__(self, datasets: list[object], length: int, start: int, stop: int, seed: int | None) -> None:
        super().__init__(datasets, stop - start, (length, start, stop, seed))
        self._start, self._order = start, np.asarray if seed is None else shuffled(length, "split", seed)
        if seed is None:
            self.chunks = (chunk_length(self.sources[0].dataset),)

    def _locate(self, numbers: Indices) -> Located:
        return [(0, np.arange(len(numbers)), self._order(numbers + self._start))]
