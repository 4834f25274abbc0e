"""For `--update`: what the sources offer at the steps that the store has too. The rest stays the store's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gridtool.conversion.editing.holes import Patched, holes_in
from gridtool.conversion.editing.placement import picked
from gridtool.conversion.editing.revision import Times, one_channel
from gridtool.conversion.editing.scanning import Scanner
from gridtool.conversion.editing.terms import Summed
from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable
from gridtool.recipe.lineage import channels_of


@dataclass(frozen=True)
class Offers:
    both: Dataset  # with the steps of the store, and then all those of the sources
    dim: str
    times: Times
    given_channels: Collection[str]  # that the sources' stack came with
    redone: Mapping[Summed, Values]  # as in `Resummed`
    fills_gaps: bool
    scanner: Scanner

    def of(self, name: str) -> dict[str, Values]:
        """For each channel, or else for the empty name, whether the sources have it at each shared step."""
        has = self.scanner.have_values if self.fills_gaps else self.scanner.are_given
        offered = {
            it: has(one_channel(self.both, name, it), name, self.dim, self.times.given)
            for it in channels_of(self.both, name) or [""]
            if not it or name != STACK or it in self.given_channels
        }
        for sums, is_redone in self.redone.items():
            if sums.name == name and sums.terms:  # whose terms count, though their sum be missing
                offered[sums.channel] |= is_redone
        return offered

    def check_static(self, channel: str) -> None:
        """A file of a single step passes for a static field, which must not flatten a channel that varies."""
        if self.both.variables[STACK].dims[0] != self.dim:
            return
        (shared, _), dataset = self.times.pairs, one_channel(self.both, STACK, channel)
        held = self.times.timeline.parts[0].shape[0]
        near = np.intersect1d(shared + np.arange(-1, 2), range(held)) if len(shared) == 1 else np.sort(shared)
        near = near[self.scanner.have_values(dataset, STACK, self.dim, near)]
        stored, given = (
            self.scanner.hashes(dataset, STACK, self.dim, it) for it in (near, self.times.given[:1])
        )
        if len(set(stored)) > 1 and (stored[np.isin(near, shared)] != given).any():
            raise GridtoolError(
                f"--update: the sources have a single step of {channel}, which would replace steps that "
                "differ; update it in a run of its own, or one period at a time if it is static"
            )

    def patched(self, name: str, offered: Mapping[str, Values]) -> Variable:
        """With the store's values in the steps of the sources, wherever those have nothing in their place."""
        variable, given = self.both.variables[name], self.times.given
        if not len(given):
            return variable
        channels, axis = channels_of(self.both, name) or [""], variable.dims.index(self.dim)
        redone = {it.channel: own for it, own in self.redone.items() if it.name == name}
        shape = [
            self.both.dims[it] if it == self.dim or (it == CHANNEL and channels[0]) else 1
            for it in variable.dims
        ]
        is_kept, stored = np.zeros((shape[axis], len(channels)), bool), np.arange(shape[axis])
        for channel, is_offered in offered.items():
            is_kept[given, channels.index(channel)] = ~(is_offered & redone.get(channel, True))
        if not (holes := holes_in(variable.data)) and not is_kept.any():
            return variable
        stored[given] = self.times.pairs[0]
        is_shared = np.expand_dims(
            stored != np.arange(len(stored)), [n for n in range(len(shape)) if n != axis]
        )
        is_kept = (is_kept.T if CHANNEL in variable.dims[:axis] else is_kept).reshape(shape)
        label, data = f"{name} in {self.both.name}", variable.data
        return replace(
            variable, data=Patched(label, data, picked(data, axis, stored), holes, is_shared, is_kept)
        )
