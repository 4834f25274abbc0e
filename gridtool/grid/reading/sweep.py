"""A rollout never reads its chunks again, so keeping them would only fill fresh memory."""

from collections.abc import Hashable

from gridtool.grid.reading.cached import Cached
from gridtool.model.boxes import Box
from gridtool.sizes import MiB

# A small dataset stays whole for the next epoch.
_KEPT_BY_SWEEPS_BYTES = 32 * MiB
_MOST_PASSED = 1 << 16


class Sweep:
    """Lets go of the tiles that a variable's predicted reads loaded and passed, to reuse their memory."""

    def __init__(self) -> None:
        self._under: set[Hashable] = set()
        self._passed: set[Hashable] | None = set()  # None, once the reads have shown that they come back

    def advance(self, array: Cached, box: Box) -> None:
        if self._passed is None:
            return
        before, under = self._under, array.keys_under(box)
        # What was there already, as after `preheat`, is not the sweep's to drop.
        self._under = under & before if all(map(array.cache.holds, under)) else under
        if not self._passed.isdisjoint(under):
            self._passed = None
        elif array.cache.used_bytes > _KEPT_BY_SWEEPS_BYTES:
            self._passed.update(array.cache.drop(before - self._under))
            if len(self._passed) > _MOST_PASSED:
                self._passed.clear()
