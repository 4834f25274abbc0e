"""For `--update`: refuse to replace a label where it would no longer be true of the store's values."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from gridtool.conversion.editing.placement import one_channel
from gridtool.conversion.editing.scanning import Scanner
from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, Dataset, listing
from gridtool.model.times import elapsed_clock
from gridtool.recipe.era5.versions import EXPVER
from gridtool.recipe.join.attributes import spread_attributes


def identities(dataset: Dataset, fields: Iterable[str]) -> list[str]:
    """The labels of their one level, member or site. A forecast's date and lead are none."""
    labels = {name: dataset.variables[name] for name in sorted(roles.auxiliaries(dataset, fields) - {EXPVER})}
    return [name for name, it in labels.items() if not (it.dims or roles.has_dates(it) or elapsed_clock(it))]


@dataclass(frozen=True)
class Labels:
    """Of the store `old`. `both` has its steps, and then all those of the sources `new`."""

    old: Dataset
    new: Dataset
    both: Dataset
    dim: str
    time: str  # the variable that dates the steps
    left: Collection[tuple[str, str]]  # what the sources lack: a field, and its channel or the empty name
    scanner: Scanner

    def check_replaced(self, name: str, stored: Values) -> None:
        """A label such as a height or a time's bounds must stay true of the variables that are not given."""
        if name == EXPVER or name in spread_attributes(self.both):
            return
        if self._names_a_level(name, stored):
            raise GridtoolError(
                f"--update: {name} differs between {self.old.name} and {self.new.name}, so one cannot "
                f"replace the other; convert the files together, or pass --drop {name} if it does not matter"
            )
        if others := self._left_with_values(name, stored):
            raise GridtoolError(
                f"--update: {name} differs between {self.old.name} and {self.new.name}, and also describes "
                f"{listing(others)}; give those too, or pass --drop {name}"
            )

    def _names_a_level(self, label: str, stored: Values) -> bool:
        """Or a member or site, also where maps of several levels or members were joined along time."""
        old, variable = self.old, self.old.variables[label]
        if label in identities(old, roles.fields(old)):
            return True
        maps = [it for it in roles.fields(old) if len(set(old.variables[it].dims) - {CHANNEL}) > 2]
        return (
            variable.dims == (self.dim,)
            and label in roles.auxiliaries(old, maps)
            and (roles.is_vertical(old, label) or roles.is_member(label, variable))
            and bool(self.scanner.have_values(self.both, label, self.dim, stored).any())
        )

    def _left_with_values(self, label: str, stored: Values) -> list[str]:
        """The fields and channels that a label describes at those steps, and that the sources lack."""
        is_bounds = label in roles.bounds_of(self.old, self.time)
        return [
            channel or name
            for name, channel in self.left
            if is_bounds or label in roles.referenced_by(self.old, name)
            if self._is_described(one_channel(self.both, name, channel), name, bool(channel), stored)
        ]

    def _is_described(self, both: Dataset, name: str, is_channel: bool, stored: Values) -> bool:
        """A step's labels say nothing of a static channel, such as a land mask."""
        steps = np.union1d(stored, [0, self.old.dims[self.dim] - 1]) if is_channel else stored
        steps = steps[self.scanner.have_values(both, name, self.dim, steps)]
        if not np.isin(steps, stored).any():
            return False
        return not is_channel or len(set(self.scanner.hashes(both, name, self.dim, steps))) > 1
