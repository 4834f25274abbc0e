"""Keep true the sums that an edit does not redo, since some of their terms are outside its sources.

Such a sum stands only if the store's hashes show that its terms in the sources are unchanged.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gridtool.conversion.editing.finality import Finality
from gridtool.conversion.editing.placement import one_channel
from gridtool.conversion.editing.revision import Times
from gridtool.conversion.editing.scanning import Scanner
from gridtool.conversion.editing.terms import MOST_TERMS, Summed, Terms, stored_terms, summed
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, listing
from gridtool.recipe.lineage import Lineage, channels_of, stored_lineage
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.times.instants import usual_step
from gridtool.recipe.times.timeline import any_timeline
from gridtool.runtime.memory_cap import make_room
from gridtool.store.manifest import Manifest


class Windows:
    """The terms of the sums at ascending `times`. Each method takes and gives one flag for each time."""

    def __init__(self, times: Values, step: int, reach: int) -> None:
        self.times, self.reach = times, reach
        self.is_first = np.append(True, np.diff(times) > 1.5 * step)[: len(times)]  # of a run without gaps
        self.is_last = np.roll(self.is_first, -1)

    def among(self, times: Values) -> Values:
        return np.isin(self.times, times)

    def with_any(self, is_term: Values, terms: int | None = None) -> Values:
        """The sums that have one of these among their last `terms`."""
        counts, stops = np.append(0, np.cumsum(is_term)), np.arange(1, len(is_term) + 1)
        return np.asarray(counts[stops] > counts[(stops - (terms or self.reach + 1)).clip(0)])

    def within(self, is_term: Values) -> Values:
        """The sums that have all their terms, and among these."""
        return self.is_whole & ~self.with_any(~is_term)

    @property
    def is_whole(self) -> Values:
        return ~self.with_any(self.is_first, self.reach)

    def terms_of(self, is_sum: Values) -> Values:
        return self.with_any(is_sum[::-1])[::-1]

    def to_redo(self, is_stale: Values, is_steady: Values, is_given: Values) -> Values:
        """The terms of the stale sums, and on to where files can begin and end with steady terms."""
        may_end = ~self.with_any(~is_steady, self.reach)
        may_begin = ~self.with_any(~is_steady[::-1], self.reach)[::-1]
        # Files meet amid hashed terms, and where the sources begin or end.
        is_seam = (may_begin & np.roll(may_end, 1)) | (is_given != np.roll(is_given, 1))
        may_begin, may_end = may_begin & is_seam, may_end & np.roll(is_seam, -1)
        begins, ends = np.flatnonzero(may_begin | self.is_first), np.flatnonzero(may_end | self.is_last)
        stale, edges = np.flatnonzero(is_stale), np.zeros(len(self.times) + 1, int)
        np.add.at(edges, begins[np.searchsorted(begins, stale - self.reach, "right") - 1], 1)
        np.add.at(edges, ends[np.searchsorted(ends, stale)] + 1, -1)
        return np.asarray(np.cumsum(edges)[:-1] > 0)

    def periods(self, is_chosen: Values, text: Callable[[int], str]) -> str:
        firsts = self.times[is_chosen & (self.is_first | ~np.roll(is_chosen, 1))]
        lasts = self.times[is_chosen & (self.is_last | ~np.roll(is_chosen, -1))]
        return listing(
            [" to ".join(map(text, dict.fromkeys(it))) for it in zip(firsts, lasts, strict=True)], 4
        )


@dataclass(frozen=True)
class Resummed:
    redone: Mapping[Summed, Values]  # whether each shared step of the sources has a sum of its own
    terms: Mapping[str, Terms]  # the new records
    is_due: bool  # whether those must be stored even if no value changes


@dataclass(frozen=True)
class SumsEdit:
    """`old` and `new` are the store and the sources, each with just its own variables and channels."""

    manifest: Manifest
    old: Dataset
    new: Dataset
    dim: str
    target: Target
    recipe: Recipe
    scanner: Scanner

    def appended(self) -> dict[str, Terms]:
        """The new records. An append redoes no sum, so it needs no hashes, but heeds those that there are."""
        sums, both = self._summed(), [self.old, self.new]
        if not (timeline := sums and any_timeline(both, self.dim)):
            return {}
        if max(it.dims[self.dim] for it in both) > MOST_TERMS:  # too many for a record
            return {it.label: Terms.unknown(np.zeros(0, int)) for it in sums}
        found, (stored, offered) = {}, timeline.instants
        step = self._step(stored, offered)
        for it in sums:
            held = self._held(it, stored, step)
            given = self._given(it, offered, step, held)
            windows = Windows(np.union1d(held.times, given.times), step, it.reach)
            ours, theirs = held.hashes_at(windows.times), given.hashes_at(windows.times)
            is_summed = windows.terms_of(windows.is_whole & windows.among(stored))
            differs = is_summed & (ours != theirs) & (ours > 0) & (theirs > 0)
            if differs.any() and self.recipe.overlap not in ("first", "keep"):
                raise GridtoolError(
                    f"--append: {self.new.name} has other values of {it.channel or it.name} for "
                    f"{windows.periods(differs, timeline.clock.text)} than went into {self.old.name}; "
                    "--overlap first keeps the store's sums, and --update replaces them"
                )
            hashes = np.where(is_summed | ~windows.among(given.times), ours, theirs)
            found[it.label] = Terms(windows.times, np.where(differs, 0, hashes))
        return found

    def updated(self, times: Times) -> Resummed:
        redone, terms, is_due = {}, {}, False
        for it in self._summed():
            is_redone, terms[it.label] = self._settle(it, times)
            redone[it] = is_redone[times.pairs[1]]
            record = stored_terms(self.manifest, it.label)
            is_due |= record.is_outdated_by(terms[it.label]) if record else bool(it.terms)
        return Resummed(redone, terms, is_due)

    def _settle(self, sums: Summed, times: Times) -> tuple[Values, Terms]:
        """Which steps of the sources replace the store's, and the new record."""
        stored, offered = times.timeline.instants
        step, is_stored = self._step(stored, offered), self._is_stored(sums)
        held = self._held(sums, stored, step) if is_stored else Terms.unknown(stored[:0])
        given = self._given(sums, offered, step, held)
        windows = Windows(np.union1d(held.times, given.times), step, sums.reach)
        is_held, is_given, is_old, is_offered = map(windows.among, (held.times, given.times, stored, offered))
        hashes = held.hashes_at(windows.times)
        is_changed = is_given & ((hashes == 0) | (hashes != given.hashes_at(windows.times)))

        is_outranked = is_changed & is_held & windows.terms_of(windows.among(self._final(sums, times)))
        is_given &= ~is_outranked
        if not sums.terms:  # sources of sums say nothing of the steps before their own
            is_changed &= is_offered
        elif self.recipe.fill_gaps:  # a step that is all missing replaces no values
            is_blank = is_changed & is_held
            is_blank &= ~windows.among(sums.terms.with_values(windows.times[is_blank]))
            steps = np.flatnonzero(np.isin(stored, windows.times[windows.with_any(is_blank)]))
            has_values = windows.among(stored[steps[self._have_values(self.old, sums, steps)]])
            is_given &= ~(is_blank & ((hashes > 0) | windows.terms_of(has_values)))
        is_redone = is_offered & windows.within(is_given)
        # A whole sum that is not selected stays as it is, like such a step of any other variable.
        is_used = windows.terms_of(is_redone | windows.is_last | ~windows.within(is_given))
        is_taken = is_given & (is_used | ~is_held)
        is_changed &= is_taken

        is_stale = np.where(is_old, windows.with_any(is_changed), is_offered) & ~is_redone
        if is_stored and (is_stale := is_stale & windows.within(is_held | is_given)).any():
            periods = partial(windows.periods, text=times.timeline.clock.text)
            is_lacking = windows.to_redo(is_stale, (hashes > 0) & ~is_changed, is_given) & ~is_given
            advice = f"select {periods(is_stale)} too"
            if is_lacking.any():
                files = "final files" if (is_lacking & is_outranked).any() else "files"
                advice = f"give the {files} for {periods(is_lacking)} too"
            raise GridtoolError(
                f"--update: sums of {sums.channel or sums.name} in {self.old.name} reach across the ends of "
                f"the sources, and must be redone; {advice}"
            )
        given = given.only(np.isin(given.times, windows.times[is_taken]))
        return np.isin(offered, windows.times[is_redone]), held.replaced_by(given)

    def _summed(self) -> list[Summed]:
        return list(summed(self.new, [self.dim], self.target.lineage, self.target.sums, self.scanner))

    def _is_stored(self, sums: Summed) -> bool:
        return sums.name in self.old.variables and sums.channel in (channels_of(self.old, sums.name) or [""])

    def _step(self, stored: Values, offered: Values) -> int:
        recorded = stored_lineage(self.manifest).step or self.target.lineage.step
        return recorded or usual_step([np.union1d(stored, offered)])

    def _held(self, sums: Summed, stored: Values, step: int) -> Terms:
        record = stored_terms(self.manifest, sums.label)
        return record or self._presumed(self.old, stored_lineage(self.manifest), sums, stored, step)

    def _given(self, sums: Summed, offered: Values, step: int, held: Terms) -> Terms:
        if sums.terms:
            return sums.terms.hashed(sums.reach, True, held)
        return self._presumed(self.new, self.target.lineage, sums, offered, step)

    def _presumed(self, dataset: Dataset, lineage: Lineage, sums: Summed, times: Values, step: int) -> Terms:
        """The terms that may have gone into sums of which there is no record."""
        known, order = np.unique(times, return_index=True)
        firsts = order[~Windows(known, step, sums.reach).is_whole]
        firsts = times[firsts[self._have_values(dataset, sums, firsts)]]
        spans = [*(lineage.selected if step else ()), *((it - sums.reach * step, it) for it in firsts)]
        make_room(64 * sum((b - a) // max(step, 1) for a, b in spans), f"holding the terms of {sums.label}")
        others = np.concatenate([known, *(np.arange(a, b + step // 2, max(step, 1)) for a, b in spans)])
        # Months are uneven.
        is_near = np.searchsorted(known, others - step // 2) < np.searchsorted(known, others + step // 2)
        return Terms.unknown(np.append(known, others[~is_near]))

    def _final(self, sums: Summed, times: Times) -> Values:
        """The times at which the store's final values outrank the preliminary ones of the sources."""
        stored, pairs = times.timeline.instants[0], times.pairs
        finality = Finality(self.old, self.new, self.dim, stored, *pairs)
        channels = (channels_of(self.new, sums.name) or [""]) if self._is_stored(sums) else []
        for it in filter(self._is_stored, (replace(sums, channel=own) for own in channels)):
            is_offered = np.ones(len(pairs[0]), bool)
            finality.outranks(it.channel or it.name, is_offered, partial(self._have_values, self.old, it))
        return np.asarray(stored[pairs[0][finality.is_kept]])

    def _have_values(self, dataset: Dataset, sums: Summed, steps: Values) -> Values:
        return self.scanner.have_values(
            one_channel(dataset, sums.name, sums.channel), sums.name, self.dim, steps
        )
