"""`mix`: several datasets as one, end to end or in fixed proportions."""

import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.loader.proportions import Turns, whole_weights
from gridtool.loader.source import Composite, chunk_length, is_ours
from gridtool.loader.views import Located, View, amounts, source_of, whole
from gridtool.runtime.permutation import Indices, shuffled

_LONGEST = 1 << 62
_SHORT_ROUND = 1000


def mix(
    datasets: Sequence[object],
    weights: Iterable[float] | None = None,
    length: int | None = None,
    *,
    seed: int = 0,
) -> View:
    """The datasets end to end or, with `weights`, taking turns in those proportions.

    By default it is long enough to hold every sample. `seed` picks those that come once more than the rest.
    """
    if not isinstance(datasets, list | tuple) or not datasets:
        raise GridtoolError("mix takes a list of one or more datasets, such as mix([a, b])")
    lengths, seed = [len(source_of(it).dataset) for it in datasets], whole("seed", seed)
    _check_classes(datasets)
    if weights is None and length is None:
        return Concatenation(list(datasets), lengths)
    if weights is None and not any(lengths):
        raise GridtoolError("the datasets are empty, so their mix can have no length")
    shares = whole_weights(amounts("weights", lengths if weights is None else weights))
    if len(shares) != len(datasets):
        raise GridtoolError(f"mix has {len(datasets)} datasets, but {len(shares)} weights")
    for part, share in enumerate(shares):
        if share and not lengths[part]:
            raise GridtoolError(f"datasets[{part}] is empty; leave it out, or give it the weight 0")
    length = _covering_length(lengths, shares) if length is None else whole("length", length)
    if length >= _LONGEST:
        raise GridtoolError(f"this mix would have {_LONGEST:.1e} samples or more; pass a smaller length")
    return Mix(list(datasets), lengths, shares, length, seed)


def _check_classes(datasets: Sequence[object]) -> None:
    labels: dict[str, int] = {}
    for part, dataset in enumerate(datasets):
        for name, label in _classes_in(dataset):
            if labels.setdefault(name, label) != label:
                raise GridtoolError(
                    f"the class {name!r} has the label {label} in datasets[{part}], but {labels[name]} in an "
                    "earlier one; pack one with --classes-from the other"
                )


def _classes_in(dataset: object) -> Iterator[tuple[str, int]]:
    if isinstance(dataset, Composite):
        for source in dataset.sources.values():
            yield from _classes_in(source.dataset)
    elif is_ours(dataset):
        yield from ((name, label) for label, name in enumerate(getattr(dataset, "classes", ())))


def _covering_length(lengths: list[int], weights: list[int]) -> int:
    """The least that holds every sample, and then to the end of a round of turns, if that is near."""
    turns, period = Turns(weights), sum(weights)
    needed = [length if weight else 0 for length, weight in zip(lengths, weights, strict=True)]
    least = bisect_left(range(_LONGEST), True, key=lambda n: all(map(operator.ge, turns.counts(n), needed)))
    return least + -least % period if period <= max(_SHORT_ROUND, least // 100) else least


class Concatenation(View):
    def __init__(self, datasets: list[object], lengths: list[int]) -> None:
        super().__init__(datasets, sum(lengths), (lengths,))
        self._firsts = np.cumsum([0, *lengths])
        self.chunks = (max(chunk_length(it.dataset) for it in self.sources.values()),)

    def _locate(self, numbers: Indices) -> Located:
        parts = self._firsts.searchsorted(numbers, "right") - 1
        return self._by_part(parts, numbers - self._firsts[parts])


class Mix(View):
    """A dataset is gone through in order as often as fits whole. Its other turns are a random sample."""

    def __init__(
        self, datasets: list[object], lengths: list[int], weights: list[int], length: int, seed: int
    ) -> None:
        super().__init__(datasets, length, (lengths, weights, length, seed))
        self._lengths, self._turns = lengths, Turns(weights)
        self._counts = self._turns.counts(length)
        self._divisors = np.maximum(lengths, 1)
        self._whole_passes = self._counts // self._divisors
        self._order = cache(lambda part: shuffled(lengths[part], "mix", seed, part))

    @property
    def repeats(self) -> bool:
        return any(map(operator.gt, self._counts, self._lengths)) or super().repeats

    def _locate(self, numbers: Indices) -> Located:
        parts, turns = self._turns.deal(numbers)
        passes, indices = np.divmod(turns, self._divisors[parts])
        if (sampled := np.flatnonzero(passes == self._whole_passes[parts])).size:
            for part, places, own in self._by_part(parts[sampled], indices[sampled]):
                indices[sampled[places]] = self._order(part)(own)
        return self._by_part(parts, indices)
