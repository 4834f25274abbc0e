"""For `--update`: keep true the sums that have terms both in the sources and outside them.

A store has no terms to add up again. Where the sums at an edge of the sources show their terms unchanged,
those across that edge stand. Otherwise the files beyond the edge are needed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gridtool.conversion.editing.placement import picked
from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, Values, same_values
from gridtool.model.boxes import whole, with_span
from gridtool.model.dataset import CHANNEL, Dataset, base_name, listing
from gridtool.model.joined import joined
from gridtool.model.selected import take_along
from gridtool.recipe.computing.derived import Sums, has_values
from gridtool.recipe.lineage import Lineage, channels_of, variable_of_channel
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import Timeline


@dataclass(frozen=True)
class Stretches:
    """The first and last instants of the periods that have every step."""

    firsts: Values
    lasts: Values

    @classmethod
    def of(cls, firsts: Values, lasts: Values, step: int) -> "Stretches":
        order = np.argsort(firsts)
        firsts, lasts = firsts[order], np.maximum.accumulate(lasts[order])
        gaps = np.flatnonzero(firsts[1:] - lasts[:-1] > 1.5 * step)
        return cls(np.append(firsts[:1], firsts[gaps + 1]), np.append(lasts[gaps], lasts[-1:]))

    def around(self, times: Values) -> tuple[Values, Values]:
        numbers = np.searchsorted(self.firsts, times, "right") - 1
        return self.firsts[numbers], self.lasts[numbers]


class Terms(NamedTuple):
    number: int  # in each sum
    has_term: Callable[[int], bool]  # as in `Sums`
    file_times: Callable[[], list[Values]]


@dataclass(frozen=True)
class Series:
    """The sums of a variable or a channel. A position counts the store's steps, and then the sources'."""

    array: Array
    axis: int
    terms: int
    has_term: Callable[[int], bool]
    file_times: Callable[[], list[Values]]

    def at(self, position: int) -> Values:
        return self.array.read(with_span(whole(self.array.shape), self.axis, position, position + 1))

    def has_values(self, position: int) -> bool:
        return has_values(self.array, self.axis, position)

    def agree(self, stored: int, given: int) -> bool:
        return stored >= 0 and bool(same_values(self.at(stored), self.at(given)).all())

    def alike_ends(self, stored: Values, given: Values) -> tuple[bool, bool]:
        """Whether the first terms of these consecutive sums are unchanged, and whether the last are.

        Changes can cancel within one sum, so it takes as many sums as each has terms.
        """
        if len(given) < self.terms:
            return False, False
        first, last = (
            all(map(self.agree, stored[it], given[it]))
            for it in (slice(self.terms), slice(-self.terms, None))
        )
        if not (first and last) and self._changes_only_within(stored, given):
            return True, True
        return first, last

    def _changes_only_within(self, stored: Values, given: Values) -> bool:
        """Whether, if the first terms are unchanged, it follows that the last are too."""
        if (stored < 0).any() or not all(self.agree(stored[it], given[it]) for it in (0, -1)):
            return False
        # A term changes as the one that it displaces did, plus the change from one sum to the next.
        changes, slack = np.zeros((2, self.terms, *self.at(given[0]).shape))
        before: Values | float = 0.0
        for number, (ours, theirs) in enumerate(zip(stored, given, strict=True)):
            values, old = self.at(theirs), self.at(ours)
            if (np.isnan(old) != np.isnan(values)).any():
                return False
            change = np.nan_to_num(values.astype(np.float64) - old)
            changes[number % self.terms] += change - before
            slack += np.finfo(values.dtype).eps * np.nan_to_num(abs(values) + abs(old))
            before = change
        return bool((abs(changes) <= slack).all())


class Edges:
    """Where the times of the sources begin and end among those of the store."""

    def __init__(self, timeline: Timeline, ours: Lineage, theirs: Lineage, has_fillers: bool) -> None:
        self.stored, self.given = timeline.instants
        self.step = ours.step or theirs.step or usual_step([np.union1d(self.stored, self.given)])
        self.has_fillers, self.clock = has_fillers, timeline.clock
        self._order = np.argsort(self.stored)
        self._sorted = self.stored[self._order]
        self._recorded = ours.selected
        spans = [
            np.concatenate(
                [np.stack([times, times], 1), np.array(it.selected if it.step else [], int).reshape(-1, 2)]
            )
            for times, it in ((self.stored, ours), (self.given, theirs))
        ]
        self.old, self.new, self.final = (
            Stretches.of(it[:, 0], it[:, 1], self.step) for it in (*spans, np.concatenate(spans))
        )

    def settle(self, series: Series) -> tuple[Values, list[tuple[int, int]]]:
        """The position that has the true sum for each step, and the periods that the sources must add."""
        held, reach = len(self.stored), (series.terms - 1) * self.step
        positions, needed, stretches = np.arange(held + len(self.given)), [], self.new
        if self.has_fillers:
            times = self.given[[series.has_values(held + it) for it in range(len(self.given))]]
            real = self.given[[series.has_term(it) for it in range(len(self.given))]]
            stretches = Stretches.of(np.append(times - reach, real), np.append(times, real), self.step)
        order = np.argsort(self.given)
        starts = np.searchsorted(self.given[order], stretches.firsts - self.step // 2)
        stops = np.searchsorted(self.given[order], stretches.lasts, "right")
        for first, last, start, stop in zip(stretches.firsts, stretches.lasts, starts, stops, strict=True):
            if start == stop:
                continue
            times, given = self.given[order[start:stop]], held + order[start:stop]
            stored = self._places(times)
            early = 0  # sums that begin before the sources do
            while early < len(times) and not self._fits(times[early], first, series):
                if series.has_values(given[early]):
                    break
                early += 1
            positions[given[:early]] = np.where(stored < 0, given, stored)[:early]
            (low,), (high,) = self.final.around(times[:1])

            later = self._between(times[-1] + 1, min(high, last + reach + self.step // 2))
            beyond = (times[-1] + 1, high), (last + reach + self.step // 2, high)
            # Whether the store has sums that reach across each end.
            is_open_before = bool(early and self._fits(times[early - 1], low, series)) and (
                self._in_short_run(first - self.step, reach)
                or self._has_terms(series, (low, times[early - 1]), (low, first - 1), -1)
            )
            is_open_after = bool(self._fits(self.stored[later], low, series).any()) and (
                self._in_short_run(times[-1] + self.step, reach) or self._has_terms(series, *beyond, 0)
            )
            if not (open_ends := is_open_before + is_open_after):
                continue
            if len(times) > 1 and (np.diff(times) < 1.5 * self.step).all():
                starts_alike, ends_alike = series.alike_ends(stored[early:], given[early:])
            else:
                # Some terms show in no sum that is taken, so the file at an open end must be a neighbour.
                files = np.unique(
                    [it.min() for it in series.file_times() if first <= it.max() and it.min() <= last]
                )
                has_neighbours = early < len(times) and not 0 < len(files) <= open_ends
                starts_alike, ends_alike = (
                    has_neighbours and series.agree(stored[it], given[it]) for it in (early, -1)
                )
            if is_open_before and not (starts_alike and (stored[:early] >= 0).all()):
                needed.append((max(low, first - 2 * reach - self.step), first - self.step))
            if is_open_after and not ends_alike:
                needed.append((times[-1] + self.step, min(high, times[-1] + 2 * reach + self.step)))
        return positions, needed

    def _fits(self, times: Values, firsts: Values, series: Series) -> Values:
        """Whether sums at these times have no terms before `firsts`. Months are uneven."""
        return np.asarray(times - firsts > (series.terms - 1.5) * self.step)

    def _places(self, times: Values) -> Values:
        """Among the store's steps, or -1."""
        near = np.searchsorted(self._sorted, times).clip(max=len(self.stored) - 1)
        return np.where(self._sorted[near] == times, self._order[near], -1)

    def _between(self, first: int, last: int) -> Values:
        return self._order[
            np.searchsorted(self._sorted, first) : np.searchsorted(self._sorted, last, "right")
        ]

    def _in_short_run(self, time: int, reach: int) -> bool:
        """Whether earlier sources had this step, among too few for any sum to show it."""
        slack = self.step // 2
        return any(a - slack <= time <= b + slack and b - a < reach - slack for a, b in self._recorded)

    def _has_terms(self, series: Series, near: tuple[int, int], far: tuple[int, int], end: int) -> bool:
        """Not if the store's sums at the `end` of both periods are missing, though no step of theirs is."""
        probes = []
        for period in near, far:
            times = self.stored[steps := self._between(*period)]
            if len(steps := steps[self._fits(times, self.old.around(times)[0], series)]):
                probes.append(int(steps[end]))
        return not probes or any(map(series.has_values, probes))


def summed(
    old: Dataset, new: Dataset, dim: str, lineage: Lineage, sums: Mapping[str, Sums]
) -> dict[str, dict[str, Terms]]:
    """How many steps along `dim` go into the sums of each variable and channel that both have."""
    if sums and all(it.dim != dim for it in sums.values()):
        return {}
    found, tests = {}, {base_name(name): (it.has_term, it.file_times) for name, it in sums.items()}
    for name in (it for it in lineage.derived if it in new.variables and it in old.variables):
        dims = new.variables[name].dims
        shared = [it for it in channels_of(new, name) or [""] if it in (channels_of(old, name) or [""])]
        uses = {it: lineage.of(name, it).get("accumulate", ()) for it in shared}
        terms = {
            channel: Terms(
                sum(it) - len(it) + 1,
                *tests.get(
                    variable_of_channel(channel or base_name(name), tests), (lambda step: False, list)
                ),
            )
            for channel, it in uses.items()
            if sum(it) > len(it)
        }
        if terms and dim in dims and not set(dims) & set(roles.lead_dims(new)) - {dim}:
            found[name] = terms
    return found


def with_true_sums(
    both: Dataset, dim: str, terms: Mapping[str, Mapping[str, Terms]], edges: Edges, store: str
) -> Dataset:
    """`both` has the store's steps and then the sources', whose first sums it gets from the store."""
    variables = {}
    for name, own in terms.items():
        variable, channels = both.variables[name], channels_of(both, name)
        axis, across = variable.dims.index(dim), variable.dims.index(CHANNEL) if channels else 0
        pieces = [take_along(variable.data, across, range(n, n + 1)) for n in range(len(channels))]
        pieces = pieces or [variable.data]
        for channel, its_terms in own.items():
            number = channels.index(channel) if channels else 0
            positions, needed = edges.settle(Series(pieces[number], axis, *its_terms))
            if needed:
                periods = [" to ".join(dict.fromkeys(edges.clock.text(it) for it in ends)) for ends in needed]
                raise GridtoolError(
                    f"--update: sums of {channel or name} in {store} reach across the ends of the sources, "
                    f"and must be redone; give the files for {listing(periods, 4)} too"
                )
            pieces[number] = picked(pieces[number], axis, positions)
        variables[name] = replace(variable, data=joined(pieces, across))
    return both.with_variables(variables)
