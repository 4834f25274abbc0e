"""Under an update, ERA5's final values replace preliminary ones, and never the other way round.

A step is preliminary while any of its fields is. Those that turned final ahead of it are listed in an
attribute of `expver`, so that the step turns final with the last of them.
"""

import json
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset, Variable
from gridtool.recipe.era5.versions import EXPVER, FINAL, PRELIMINARY, step_versions
from gridtool.store.typed import from_json

_AHEAD_ATTR = "gridtool_final_already"


class Finality:
    """About the steps that the store `old` and the sources `new` share, which are `stored` and `given`."""

    def __init__(
        self, old: Dataset, new: Dataset, dim: str, instants: Values, stored: Values, given: Values
    ) -> None:
        self.instants, self.stored, self.recorded = instants, stored, _ahead(old, instants)
        self.before, self.given = step_versions(old, dim)[stored], step_versions(new, dim)[given]
        self.is_final: dict[str, Values] = {}  # afterwards
        self.is_kept, self.is_preliminary = np.zeros((2, len(stored)), bool)

    def _was_final(self, name: str) -> Values:
        is_ahead = self.recorded[name][self.stored] if name in self.recorded else False
        return np.asarray((self.before == FINAL) | is_ahead)

    def turns_final(self, name: str) -> Values:
        """Where the sources have final values for a field that is preliminary in the store."""
        return np.asarray((self.before == PRELIMINARY) & ~self._was_final(name) & (self.given == FINAL))

    def outranks(self, name: str, is_offered: Values, has_values: Callable[[Values], Values]) -> Values:
        """Where the store keeps its values of a field. A step in which it has none is of neither version."""
        is_kept: Values = is_offered & self._was_final(name) & (self.given == PRELIMINARY)
        is_kept[is_kept] = has_values(self.stored[is_kept])
        self.is_kept |= is_kept
        return is_kept

    def admit(self, name: str, is_offered: Values, has_values: Callable[[Values], Values]) -> Values:
        """Which of the offered steps of a field to take. `has_values` tells of some of the store's."""
        was_final, is_kept = self._was_final(name), self.outranks(name, is_offered, has_values)
        lags = ~is_offered & ~was_final & (self.before == PRELIMINARY) & (self.given == FINAL)
        lags[lags] = has_values(self.stored[lags])
        is_taken: Values = is_offered & ~is_kept
        self.is_final[name] = np.where(is_taken, self.given == FINAL, was_final)
        self.is_preliminary |= lags | (is_taken & (self.given == PRELIMINARY))
        return is_taken

    @property
    def takes_label(self) -> Values:
        """Whether each step gets the `expver` of the sources."""
        is_told = (self.before == FINAL) | (self.before == PRELIMINARY)
        return np.asarray(~is_told | (self.is_preliminary == (self.given == PRELIMINARY)))

    def record(self) -> str:
        """The new text of the attribute."""
        is_mixed = np.where(self.takes_label, self.given, self.before) == PRELIMINARY
        order, spans = np.argsort(self.instants), {}
        for name, is_final in self.is_final.items():
            is_ahead = self.recorded.get(name, np.zeros(len(self.instants), bool)).copy()
            is_ahead[self.stored] = is_final & is_mixed
            edges = np.flatnonzero(np.diff(is_ahead[order], prepend=False, append=False)).reshape(-1, 2)
            if len(edges):
                spans[name] = self.instants[order[edges - np.arange(2)]].tolist()
        return json.dumps(spans) if spans else ""

    def notes(self, store: str, is_replaced: Values) -> list[str]:
        notes = []
        if count := self.is_kept.sum():
            notes.append(f"kept the final values of {count:,} step(s), not the preliminary ones given")
        is_untold = (self.before != FINAL) & (self.before != PRELIMINARY)
        if count := (is_replaced & is_untold & (self.given == PRELIMINARY)).sum():
            notes.append(f"{count:,} step(s) now have preliminary values; {store} did not say what it had")
        if count := (self.is_preliminary & (self.given == FINAL)).sum():
            notes.append(f"{count:,} step(s) stay preliminary until their other variables are final too")
        return notes


def final_ahead(store: Dataset) -> str:
    return store.variables[EXPVER].text(_AHEAD_ATTR) if EXPVER in store.variables else ""


def with_final_ahead(variables: dict[str, Variable], record: str) -> dict[str, Variable]:
    if not (labels := variables.get(EXPVER)):
        return variables
    labels = labels.with_attrs({_AHEAD_ATTR: record}) if record else labels.without_attrs(_AHEAD_ATTR)
    return variables | {EXPVER: labels}


def _ahead(store: Dataset, instants: Values) -> dict[str, Values]:
    """For some fields, whether each of the store's steps is final though its label is not."""
    ahead = {}
    with suppress(ValueError):
        for name, spans in from_json(final_ahead(store), dict[str, list[tuple[int, int]]]).items():
            firsts, lasts = np.array(spans, np.int64).reshape(-1, 2).T
            ahead[name] = np.searchsorted(firsts, instants, "right") > np.searchsorted(lasts, instants)
    return ahead
