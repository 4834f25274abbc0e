"""Dealing positions to several parts in fixed proportions, computed at any position without a table.

Saved states name a position in a mix, so a change here needs a new state version.
"""

import heapq
import math
from collections.abc import Sequence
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


class Turns:
    """Parts take turns. After every `sum(weights)` positions, each has had exactly its weight.

    They are the leaves of a Huffman tree. Of a fork's first `n` positions, `n * share / total`, rounded, go
    to the left, and these roundings add up to less than two for any part.
    """

    def __init__(self, weights: list[int]) -> None:
        self._parts = len(weights)
        # Share, total, left and right. The parts come first, and each sends all positions to itself.
        self._nodes = [(1, 1, part, part) for part in range(len(weights))]
        heap = [(it, -n, n) for n, it in enumerate(weights) if it]
        heapq.heapify(heap)
        while len(heap) > 1:
            (light, order, right), (heavy, _, left) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, order, len(self._nodes)))
            self._nodes.append((heavy, light + heavy, left, right))
        self._root, self._columns = heap[0][2], np.array(self._nodes, np.int64).T.copy()

    def counts(self, length: int) -> list[int]:
        """Each part's turns among the first `length` positions."""
        counts, todo = [0] * self._parts, [(self._root, length)]
        for node, count in todo:
            if node < self._parts:
                counts[node] = count
            else:
                share, total, left, right = self._nodes[node]
                to_left = (count * share + total // 2) // total
                todo += (left, to_left), (right, count - to_left)
        return counts

    def deal(self, positions: Indices) -> tuple[Indices, Indices]:
        """Each position's part, and which of that part's turns it is. All go down the tree together."""
        nodes, turns = np.full_like(positions, self._root), positions
        while nodes.max() >= self._parts:
            share, total, left, right = self._columns.take(nodes, axis=1)
            # The product may overflow. Its difference from a close guess does not, so that comes out exactly.
            guess = (turns * (share / total)).astype(np.int64)
            extra, rest = np.divmod(turns * share + (total >> 1) - guess * total, total)
            before, is_left = guess + extra, rest >= total - share
            nodes, turns = np.where(is_left, left, right), np.where(is_left, before, turns - before)
        return nodes, turns
