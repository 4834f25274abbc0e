"""Dealing positions to several parts in fixed proportions, computed at any position without a table.

Saved states name a position in a mix, so a change here needs a new state version.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gridtool.runtime.permutation import Indices

_FINEST = 1 << 48


def whole_weights(weights: Sequence[float]) -> list[int]:
    """The least whole numbers in these proportions. 0.1 counts as a tenth, and 1 / 3 as a third."""
    exact = list(map(Fraction, weights))
    least = min(filter(None, exact))
    ratios = [it / least for it in exact]
    if any(it.denominator > 1 for it in exact):
        simple = [it.limit_denominator(10_000) for it in ratios]
        is_same = all(abs(a - b) <= b / 5_000_000 for a, b in zip(simple, ratios, strict=True))  # in float32
        ratios = simple if is_same else ratios
    total = sum(ratios)
    scale = min(math.lcm(*(it.denominator for it in ratios)), _FINEST / total)
    return [math.ceil(it * scale) for it in ratios]


def apportion(length: int, weights: list[int]) -> list[int]:
    """Counts that add up to `length`. What rounding leaves over goes to the largest remainders."""
    total = sum(weights)
    counts = [length * it // total for it in weights]
    by_remainder = sorted(range(len(weights)), key=lambda part: -(length * weights[part] % total))
    for part in by_remainder[: length - sum(counts)]:
        counts[part] += 1
    return counts


@dataclass(frozen=True, slots=True)
class _Fork:
    """Of its first `n` positions, `n * share / total`, rounded, go to the left."""

    share: int
    total: int
    left: "_Fork | int"
    right: "_Fork | int"

    def turn(self, positions: Indices) -> tuple[Indices, Indices]:
        """How many went to the left before each position, and the remainder of that division."""
        # The product may overflow. Its difference from a close guess does not, so that comes out exactly.
        guess = (positions * (self.share / self.total)).astype(np.int64)
        extra, rest = np.divmod(positions * self.share + self.total // 2 - guess * self.total, self.total)
        return guess + extra, rest


class Turns:
    """Parts take turns. After every `sum(weights)` positions, each has had exactly its weight.

    The forks are a Huffman tree, in which their roundings add up to less than two for any part.
    """

    def __init__(self, weights: list[int]) -> None:
        self._parts = len(weights)
        heap: list[tuple[int, int, _Fork | int]] = [(it, -n, n) for n, it in enumerate(weights) if it]
        heapq.heapify(heap)
        while len(heap) > 1:
            (light, order, right), (heavy, _, left) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, order, _Fork(heavy, light + heavy, left, right)))
        self._root = heap[0][2]

    def counts(self, length: int) -> list[int]:
        """Each part's turns among the first `length` positions."""
        counts, todo = [0] * self._parts, [(self._root, length)]
        for node, count in todo:
            if isinstance(node, int):
                counts[node] = count
            else:
                left = (count * node.share + node.total // 2) // node.total
                todo += (node.left, left), (node.right, count - left)
        return counts

    def deal(self, positions: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each part that has some of `positions`, their places in it, and which of its turns they are."""
        todo = [(self._root, np.arange(len(positions)), positions)]
        for node, places, turns in todo:
            if not places.size:
                continue
            if isinstance(node, int):
                yield node, places, turns
                continue
            before, rest = node.turn(turns)
            is_right = ~(is_left := rest >= node.total - node.share)
            todo.append((node.left, places[is_left], before[is_left]))
            todo.append((node.right, places[is_right], (turns - before)[is_right]))
