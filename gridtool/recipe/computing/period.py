"""Which steps of a stack count towards its statistics, and which changes from one step to the next."""

from functools import cached_property

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset
from gridtool.recipe.cutting.cut import values_at
from gridtool.recipe.cutting.labels import in_period
from gridtool.recipe.times.timeline import broken_ends


class Period:
    """`text` is a `--stats-period`, or empty for all the steps. Times are read when first needed."""

    def __init__(self, dataset: Dataset, text: str) -> None:
        self.dataset, self.text, self.dim = dataset, text, dataset.variables[STACK].dims[0]

    @cached_property
    def holds(self) -> Values:
        """Whether each step is in the period."""
        if not self.text:
            return np.broadcast_to(True, self.dataset.dims[self.dim])
        try:
            return in_period(self.dataset, self.dim, self.text)
        except ValueError as error:
            raise GridtoolError(f"{self.dataset.name}: --stats-period {self.text}: {error}") from None

    @cached_property
    def follows(self) -> Values:
        """Whether each step and the one before it are in the period, with no gap between them."""
        follows = np.zeros(len(self.holds), bool)
        for way in (1, -1) if self.dim != CHANNEL and len(follows) > 1 else ():
            turned = (
                values_at(self.dataset, {self.dim: range(len(follows))[::-1]}) if way < 0 else self.dataset
            )
            try:
                is_gap = broken_ends(turned, self.dim, 1)[1:][::way]
            except GridtoolError:  # time runs backwards, or is too incomplete to tell any step's length
                continue
            follows[1:] = self.holds[1:] & self.holds[:-1] & ~is_gap
            break
        return follows

    def agrees_with(self, other: "Period", steps: slice) -> bool:
        """An edit may change the period, or the usual step and so what is a gap."""
        pairs = (self.holds, other.holds), (self.follows, other.follows)
        return all(np.array_equal(ours[steps], theirs[steps]) for ours, theirs in pairs)
