"""Tell the steps that a store lacks from those that it has, also where sums reach back into those."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from gridtool.conversion.compare import Compare
from gridtool.conversion.editing.fingerprints import fingerprints, stored_fingerprints
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.io.source import Location
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.boxes import whole
from gridtool.model.dataset import CHANNEL, Dataset
from gridtool.model.joined import joined
from gridtool.model.parallel import pieces_of
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.recipe.computing.derived import Cadence, Sums, missing_sums_notes
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.era5.versions import outranked
from gridtool.recipe.join.axis import joining_dim
from gridtool.recipe.lineage import Lineage, channels_of, stored_lineage
from gridtool.recipe.times.instants import as_even, blocks, extent, positions_where, usual_step
from gridtool.recipe.times.timeline import Timeline, any_timeline, find_timeline
from gridtool.runtime.memory_cap import make_room
from gridtool.store.content import StoredFingerprints
from gridtool.store.manifest import Manifest


def first_fingerprints(
    dataset: Dataset, concat_dim: str | None, overlap: str, workers: int | None
) -> StoredFingerprints | None:
    """What a new store must remember to know its steps again."""
    dim = joining_dim([dataset], concat_dim)
    if dim is None or dim not in dataset.dims or _timeline([dataset], dim, overlap):
        return None
    return fingerprints(dataset, dim, workers=workers).stored(dataset)


@dataclass(frozen=True)
class Offer:
    """`both` has the steps of the store `old`, and then all those of `new`."""

    old: Dataset
    new: Dataset
    both: Dataset
    dim: str
    overlap: str
    target: Target
    compare: Compare

    def fresh_steps(self, manifest: Manifest) -> tuple[Values, StoredFingerprints | None]:
        """The new steps that the store lacks, and what it must then remember of its steps."""
        held, offered = self.old.dims[self.dim], np.arange(self.new.dims[self.dim])
        timeline = _timeline([self.old, self.new], self.dim, self.overlap)
        if timeline and self.overlap != "keep":
            return self._by_time(timeline), None
        if timeline:
            return offered[self._repeated(timeline.instants[0], timeline.instants[1], has_times=True) :], None
        stored = stored_fingerprints(manifest, self.old, self.dim)
        given = fingerprints(take(self.both, {self.dim: held + offered}), self.dim, stored.names).values
        fresh = offered[self._repeated(stored.values, given, has_times=False) :]
        return fresh, replace(stored, values=np.append(stored.values, given[fresh])).stored(self.both)

    def _by_time(self, timeline: Timeline) -> Values:
        stored, given = timeline.parts
        make_room(64 * given.shape[0], f"holding the times of {self.new.name}")
        new_times, (earliest, _) = given.read(), extent(given)
        # Only the end of a long store can have any of the new times.
        near = positions_where(stored, lambda times: times >= earliest)
        make_room(64 * len(near), f"holding the times of {self.old.name}")
        stored_times = take_along(stored, 0, near).read()
        is_held = np.isin(new_times, stored_times)
        _check_later(self.old, self.new, timeline, new_times[~is_held])
        order = np.argsort(stored_times, kind="stable")
        places = np.asarray(near, int)[order[np.searchsorted(stored_times, new_times[is_held], sorter=order)]]
        repeats = np.flatnonzero(is_held)
        must_agree = ~outranked(self.old, places, self.new, repeats, self.dim)
        if self.overlap != "first" and (name := self._differing(places[must_agree], repeats[must_agree])):
            raise GridtoolError(
                f"--append: {self.new.name} has other values of {name} for times that {self.old.name} has; "
                "--overlap first keeps the store's, and --update replaces them"
            )
        return np.flatnonzero(~is_held)

    def _repeated(self, stored: Values, given: Values, has_times: bool) -> int:
        """How many of the first new steps the store has in a row. Equal steps have equal marks."""
        if not len(given):
            return 0
        # The marks of a step whose sums are missing only here say nothing.
        is_telling = has_times | ~early_steps(self.target.sums, self.dim, len(given))
        first = int(is_telling.argmax())
        for start in np.flatnonzero(stored[first:] == given[first])[::-1]:
            steps = np.arange(min(len(stored) - start, len(given)))
            has_other_marks = ((stored[start + steps] != given[steps]) & is_telling[steps]).any()
            if has_other_marks or self._differing(start + steps, steps):
                continue
            if has_times or self.overlap == "first" or not _is_featureless(self.new, self.dim, steps):
                return len(steps)
            if self.overlap != "keep":
                raise GridtoolError(
                    f"--append: {self.new.name} has no times, and begins with one value throughout, "
                    f"as a step of {self.old.name} does; --overlap keep appends it, "
                    "and --overlap first skips it"
                )
        return 0

    def _differing(self, stored: Values, given: Values) -> str | None:
        """A variable in which some steps of the store differ from as many new ones."""
        dim, held = self.dim, self.old.dims[self.dim]
        is_early = early_steps(self.target.sums, dim, self.new.dims[dim])[given]
        unsummed = without_sums(self.both, self.target.lineage)
        for dataset, chosen in ((self.both, ~is_early), (unsummed, is_early)):
            timed = {name: it for name, it in dataset.variables.items() if dim in it.dims}
            if chosen.any() and timed:
                steps = replace(dataset, variables=timed)
                ours, theirs = (take(steps, {dim: it[chosen]}) for it in (stored, held + given))
                if name := self.compare(theirs, ours):
                    return name
        return None


def _timeline(datasets: list[Dataset], dim: str, overlap: str) -> Timeline | None:
    return find_timeline(datasets, dim) if overlap == "keep" else any_timeline(datasets, dim)


def _is_featureless(dataset: Dataset, dim: str, positions: Values) -> bool:
    """Such as a field without snow, which many different steps have."""
    steps = take(dataset, {dim: positions})
    if dim in steps.variables:  # its coordinate tells the steps apart
        return False
    for array in (physical(name, it).data for name, it in steps.variables.items() if dim in it.dims):
        parts = map(array.read, pieces_of(array, whole(array.shape)))
        present = (part[part == part] for part in parts)
        if len({value for part in present for value in np.unique(part)[:2].tolist()}) > 1:
            return False
    return True


def _check_later(old: Dataset, new: Dataset, timeline: Timeline, times: Values) -> None:
    ends = np.append(extent(timeline.parts[0])[1], times)
    if len(at := np.flatnonzero(ends[1:] <= ends[:-1])):
        earlier, later = map(timeline.clock.text, ends[at[0] : at[0] + 2])
        raise GridtoolError(
            f"--append: {later} in {new.name} does not come after {earlier}, so {old.name} cannot take it"
        )


def cadence_of(dest: Location, concat_dim: str | None) -> Cadence:
    if not (manifest := Manifest.at(dest)):
        return Cadence()
    with closing(open_path(dest, in_full=True)) as store:
        dim = joining_dim([store], concat_dim)
        timeline = find_timeline([store], dim) if dim and dim in store.dims else None
        instants = _held(timeline.parts[0]) if timeline else None
    return Cadence(stored_lineage(manifest).step, instants)


def _held(instants: Array) -> Array | None:
    """So that they outlive their store. Even stretches take no memory."""
    parts: list[Array] = []
    for _, values in blocks(instants):
        make_room(values.nbytes, "holding the times of the store")
        parts.append(as_even(values) or InMemory(values))
    return joined(parts, 0) if parts else None


def early_steps(sums: Mapping[str, Sums], dim: str, length: int) -> Values:
    """Whether each new step has a sum that begins before the new files do."""
    early = [it.is_early for it in sums.values() if it.dim == dim]
    return np.asarray(np.any([np.zeros(length, bool), *early], axis=0))


def without_sums(dataset: Dataset, lineage: Lineage) -> Dataset:
    variables = {}
    for name, variable in dataset.variables.items():
        channels = channels_of(dataset, name) if name in lineage.derived else []
        if plain := [n for n, it in enumerate(channels) if "accumulate" not in lineage.of(name, it)]:
            data = take_along(variable.data, variable.dims.index(CHANNEL), np.array(plain))
            variables[name] = replace(variable, data=data)
        elif not (channels or "accumulate" in lineage.of(name)):
            variables[name] = variable
    return replace(dataset, variables=variables)


def sums_notes(sums: Mapping[str, Sums], longer: Dataset, dim: str, fresh: Values) -> list[str]:
    """About the sums that the append adds, and no others."""
    if not len(fresh):
        return []
    added = {name: it.at(InMemory(fresh)) if it.dim == dim else it for name, it in sums.items()}
    if not early_steps(added, dim, len(fresh)).any():
        return missing_sums_notes(added)
    timeline, held = find_timeline([longer], dim), longer.dims[dim] - len(fresh)
    follows = True
    if timeline and held:
        last, first = timeline.parts[0].read((slice(held - 1, held + 1),))
        follows = bool(first - last <= 1.5 * usual_step(times for _, times in blocks(timeline.parts[0])))
    advice = "; give the last old file too to avoid that" if follows else ""
    note = f"the first new sums lack steps, and are missing{advice}"
    return [note, *missing_sums_notes({name: it for name, it in added.items() if not it.is_early.all()})]
