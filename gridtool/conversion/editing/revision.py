"""For `--update`: put the steps of the sources among the store's by time, and find those that differ."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gridtool.conversion.editing.finality import Finality
from gridtool.conversion.editing.holes import holes_of
from gridtool.conversion.editing.labels import Labels
from gridtool.conversion.editing.placement import Placement, one_channel
from gridtool.conversion.editing.scanning import Scanner
from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import STACK, Dataset, listing
from gridtool.recipe.era5.versions import EXPVER
from gridtool.recipe.join.attributes import spread_attributes
from gridtool.recipe.lineage import channels_of
from gridtool.recipe.times.timeline import Timeline, any_timeline


@dataclass(frozen=True)
class Times:
    """A position counts the store's steps, and then those of the sources."""

    timeline: Timeline
    steps: Values  # the position that supplies each time, the store's if it can
    shared: Values  # the steps of the result that both have
    given: Values  # the position among the sources of each of those

    @classmethod
    def of(cls, old: Dataset, new: Dataset, dim: str) -> "Times":
        if not (timeline := any_timeline([old, new], dim)):
            raise GridtoolError(
                f"--update places steps by their times, and {old.name} or {new.name} has none along {dim}; "
                "--append adds steps at the end"
            )
        for dataset, own in zip((old, new), timeline.instants, strict=True):
            if len(repeats := (ordered := np.sort(own))[1:][np.diff(ordered) == 0]):
                raise GridtoolError(
                    f"--update: {dataset.name} has {timeline.clock.text(repeats[0])} twice, so a time does "
                    "not name one step; convert it with --overlap first or last"
                )
        times, steps = np.unique(np.concatenate(timeline.instants), return_index=True)
        places = np.searchsorted(times, timeline.instants[1])
        given = np.argsort(places)
        given = given[steps[places[given]] < old.dims[dim]]
        return cls(timeline, steps, places[given], old.dims[dim] + given)

    @property
    def fresh(self) -> Values:
        held = self.timeline.parts[0].shape[0]
        return np.asarray(self.steps[self.steps >= held] - held)

    @property
    def pairs(self) -> tuple[Values, Values]:
        """The shared steps, as the store and the sources each number them."""
        return self.steps[self.shared], self.given - self.timeline.parts[0].shape[0]

    @property
    def first_moved(self) -> int:
        held = self.timeline.parts[0].shape[0]
        return int(np.append(self.steps[:held] != np.arange(held), True).argmax())


@dataclass(frozen=True)
class Revision:
    """`both` has the steps of the store `old`, and then all those of `new`, and the variables of either."""

    old: Dataset
    new: Dataset
    both: Dataset
    dim: str
    times: Times
    added: Collection[str]
    lacking: Collection[str]
    part_steps: Mapping[str, int]  # how many steps of a variable are rewritten together
    held_channels: Collection[str]  # that the store's stack came with
    offered: Mapping[str, Mapping[str, Values]]  # as `Offers.of` gives them
    scanner: Scanner

    def placement(self) -> Placement:
        both, times, dim = self.both, self.times, self.dim
        finality = Finality(self.old, self.new, dim, times.timeline.instants[0], *times.pairs)
        timed = [name for name, it in both.variables.items() if dim in it.dims]
        taken = {name: self._offered(name) for name in timed}
        for name in (it for it in roles.fields(both) if it in taken):
            taken[name] = self._admitted(name, taken[name], finality)
        for name, (owner, _) in spread_attributes(both).items():
            if name in taken and owner in taken:
                taken[name] = taken[owner]
        if EXPVER in taken:
            taken[EXPVER] = taken[EXPVER] & finality.takes_label

        left = [(it, "") for it in roles.fields(self.old) if it in self.lacking]
        if STACK in self.offered:
            left += [(STACK, it) for it in self.held_channels if it not in self.offered[STACK]]
        labels = Labels(self.old, self.new, both, dim, times.timeline.name, left, self.scanner)
        own, differing, is_replaced = {}, {}, np.zeros(len(times.shared), bool)
        for name, is_taken in taken.items():
            if name not in self.added:
                differs = self._differs(name, is_taken, is_replaced)
                if not differs.any():
                    continue
                labels.check_replaced(name, times.pairs[0][differs])
                differing[name] = times.shared[differs]
                is_replaced |= differs
            own[name] = times.steps.copy()
            own[name][times.shared[is_taken]] = times.given[is_taken]
        return Placement(
            steps=times.steps,
            first_moved=times.first_moved,
            fresh=times.fresh,
            own=own,
            differing=differing,
            replaced=int(is_replaced.sum()),
            notes=finality.notes(self.old.name, is_replaced),
            final_ahead=finality.record(),
        )

    def _admitted(self, name: str, is_offered: Values, finality: Finality) -> Values:
        """A stack's channels turn final one by one, but a step of it is taken whole or not at all."""
        both, dim = self.both, self.dim
        if name != STACK or EXPVER not in both.variables or not (channels := channels_of(both, name)):
            self._check_whole(name, "", is_offered & finality.turns_final(name))
            return finality.admit(name, is_offered, partial(self.scanner.have_values, both, name, dim))

        def has_values(channel: str, steps: Values) -> Values:
            if channel not in self.held_channels:
                return np.zeros(len(steps), bool)
            return self.scanner.have_values(one_channel(both, name, channel), name, dim, steps)

        offered, is_taken = self.offered.get(name, {}), is_offered
        for it in channels:
            is_taken = is_taken & ~finality.outranks(
                it, is_taken & offered.get(it, False), partial(has_values, it)
            )
        for it in channels:  # a new one is added even to the steps that are kept
            is_open = is_taken if it in self.held_channels else is_offered
            is_given = is_open & offered.get(it, False)
            self._check_whole(name, it, is_given & finality.turns_final(it))
            finality.admit(it, is_given, partial(has_values, it))
        return is_taken

    def _check_whole(self, name: str, channel: str, turns_final: Values) -> None:
        """A field has one version at a step, so no level, member or tile of it may stay preliminary."""
        if not turns_final.any():
            return
        both = one_channel(self.both, name, channel)
        if not (holes := holes_of(both, name)):
            return
        is_partial = self.scanner.have_values_in_holes(
            both, holes, name, self.dim, self.times.given[turns_final]
        )
        if is_partial.any():
            timeline = self.times.timeline
            times = timeline.instants[1][self.times.pairs[1][turns_final][is_partial]]
            raise GridtoolError(
                f"--update: the sources have final values for only a part of {channel or name} at "
                f"{listing(list(map(timeline.clock.text, times)), 4)}; "
                "give its other levels, members and tiles too"
            )

    def _differs(self, name: str, is_taken: Values, is_replaced: Values) -> Values:
        """Which shared steps differ. One that `is_replaced` anyway is not read once its part must change."""
        times, differs = self.times, np.zeros(len(is_taken), bool)

        def scan(steps: Values) -> None:
            pairs = times.steps[times.shared[steps]], times.given[steps]
            differs[steps] = self.scanner.differ(self.both, name, self.dim, *pairs)

        steps = np.flatnonzero(is_taken)
        parts = times.shared[steps] // self.part_steps.get(name, 1)
        is_first = ~is_replaced[steps] | (np.diff(parts, prepend=-1) > 0)
        scan(steps[is_first])
        is_moot = ~is_first & np.isin(parts, parts[differs[steps]])
        scan(steps[~is_first & ~is_moot])
        differs[steps[is_moot]] = True
        return differs

    def _offered(self, name: str) -> Values:
        """Whether the sources have a variable at each of the shared steps."""
        none = np.zeros(len(self.times.given), bool)
        return np.asarray(np.any([none, *self.offered.get(name, {}).values()], axis=0))
