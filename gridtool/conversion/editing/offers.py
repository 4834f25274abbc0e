"""For `--update`: what the sources offer at the steps that the store has too. The rest stays the store's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gridtool.conversion.editing.holes import Patched, holes_of
from gridtool.conversion.editing.placement import one_channel, picked
from gridtool.conversion.editing.revision import Times
from gridtool.conversion.editing.scanning import Scanner
from gridtool.conversion.editing.terms import Summed
from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable
from gridtool.recipe.lineage import channels_of

_TELLING_STEPS = 3


@dataclass(frozen=True)
class Offers:
    both: Dataset  # with the steps of the store, and then all those of the sources
    dim: str
    times: Times
    given_channels: Collection[str]  # that the sources' stack came with
    redone: Mapping[Summed, Values]  # as in `Resummed`
    is_short: Values  # whether each shared step of the sources is the mean of a block with gaps
    fills_gaps: bool
    scanner: Scanner

    def of(self, name: str) -> tuple[dict[str, Values], Variable]:
        """For each channel, or else the empty name, whether the sources have it at each shared step.

        Also the variable, with the store's values wherever the sources have nothing in their place.
        """
        given = self.times.given
        holes = holes_of(self.both, name) if len(given) else None

        def is_offered(channel: str) -> Values:
            if self.fills_gaps:
                return self.scanner.have_values(one_channel(self.both, name, channel), name, self.dim, given)
            if holes:
                return self.scanner.are_given(one_channel(holes, name, channel), name, self.dim, given)
            return np.ones(len(given), bool)

        channels = channels_of(self.both, name) or [""]
        offered = {
            it: is_offered(it) for it in channels if not it or name != STACK or it in self.given_channels
        }
        for sums, is_redone in self.redone.items():
            if sums.name == name and sums.terms:  # whose terms count, though their sum be missing
                offered[sums.channel] |= is_redone
        return offered, self._patched(name, offered, holes.variables[name].data if holes else None)

    def _patched(self, name: str, offered: Mapping[str, Values], holes: Array | None) -> Variable:
        variable, given = self.both.variables[name], self.times.given
        channels, axis = channels_of(self.both, name) or [""], variable.dims.index(self.dim)
        redone = {it.channel: own for it, own in self.redone.items() if it.name == name}
        shape = [
            self.both.dims[it] if it == self.dim or (it == CHANNEL and channels[0]) else 1
            for it in variable.dims
        ]
        is_kept, stored = np.zeros((shape[axis], len(channels)), bool), np.arange(shape[axis])
        for channel, is_offered in offered.items():
            is_kept[given, channels.index(channel)] = ~(is_offered & redone.get(channel, True))
        if not (holes or is_kept.any() or self.is_short.any()):
            return variable
        stored[given] = self.times.pairs[0]
        steps = np.expand_dims(np.arange(len(stored)), [n for n in range(len(shape)) if n != axis])
        is_shared, is_short = np.isin(steps, given), np.isin(steps, given[self.is_short])
        is_kept = (is_kept.T if CHANNEL in variable.dims[:axis] else is_kept).reshape(shape)
        data = Patched(
            name, variable.data, picked(variable.data, axis, stored), holes, is_shared, is_kept, is_short
        )
        return replace(variable, data=data)


def check_static(
    option: str, both: Dataset, dim: str, held: int, shared: Values, channel: str, scanner: Scanner
) -> None:
    """A file of a single step passes for a static field, which must not flatten a channel that varies.

    `both` has the `held` steps of the store, of which the sources have the `shared` too, and then theirs.
    """
    dataset = one_channel(both, STACK, channel)
    if dataset.variables[STACK].dims[0] != dim or both.dims[dim] - held < 2:
        return
    near = shared[scanner.have_values(dataset, STACK, dim, shared)]
    near = np.union1d(near, _last_with_values(dataset, dim, held, scanner))
    hashes = scanner.hashes(dataset, STACK, dim, np.append(near, held))
    stored, own = hashes[:-1], hashes[:-1][np.isin(near, shared)]
    # A static field may have been revised, but not at every step. Among few, the given one counts too.
    last = stored[-_TELLING_STEPS:] if len(stored) >= _TELLING_STEPS else hashes
    varies = (len(last) > 1 and len(set(last)) == len(last)) or (
        len(set(own if len(own) > 1 else stored)) > 1 and (own != hashes[-1]).any()
    )
    if varies:
        raise GridtoolError(
            f"{option}: the sources have a single step of {channel}, which seems to vary in time; "
            "update it in a run of its own, or if it is static, give one step of the others at a time"
        )


def _last_with_values(dataset: Dataset, dim: str, held: int, scanner: Scanner) -> Values:
    """A channel may end before the store does, so the search reaches back further and further."""
    reach = _TELLING_STEPS
    while True:
        steps = np.arange(max(0, held - reach), held)
        found = steps[scanner.have_values(dataset, STACK, dim, steps)]
        if len(found) >= _TELLING_STEPS or reach >= held:
            return found[-_TELLING_STEPS:]
        reach *= 4
