"""Find the cells that no source has, such as an absent GRIB level or a filled gap, and keep the store's."""

from copy import copy
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model.arrays import Array, Values, View
from gridtool.model.boxes import Box
from gridtool.model.dataset import Dataset
from gridtool.model.joined import Joined, Rearranged
from gridtool.model.picked import Picked
from gridtool.model.selected import Selected
from gridtool.recipe.coarsening.means import BlockMeans
from gridtool.recipe.computing.derived import Accumulated

_SHARE = np.dtype(np.float32)


class _Flags(Array):
    def __init__(self, like: Array, flags: Values | bool) -> None:
        self.flags, self.shape, self.dtype, self.tiling = flags, like.shape, _SHARE, like.tiling

    def read_into(self, box: Box, out: Values) -> None:
        out[...] = np.broadcast_to(self.flags, self.shape)[box]


class _Shares(Accumulated):
    def read_into(self, box: Box, out: Values) -> None:
        super().read_into(box, out)
        out[...] = np.nan_to_num(out / self.steps)


def holes_of(dataset: Dataset, name: str) -> Dataset | None:
    """In place of each cell of a variable, the share of its makings that no source has. None if that is 0."""
    holes = _holes_in((variable := dataset.variables[name]).data)
    return dataset.with_variables({name: replace(variable, data=holes)}) if holes else None


def _holes_in(array: Array) -> Array | None:
    if isinstance(array, Joined):
        if not any(found := [_holes_in(it) for it in array.pieces]):
            return None
        return Joined(
            [own or _Flags(it, False) for it, own in zip(array.pieces, found, strict=True)], array.axis
        )
    if not isinstance(array, View):
        return _Flags(array, array.is_absent) if np.any(array.is_absent) else None
    if not (base := _holes_in(array.base)):
        return None
    if isinstance(array, Accumulated):
        return _Shares(base, array.axis, array.steps, array.is_broken, array.in_full)
    if isinstance(array, BlockMeans):
        return BlockMeans(base, array.edges)
    if not isinstance(array, Selected | Rearranged | Picked):  # it leaves each cell in its place
        return base
    moved = copy(array)
    moved.base, moved.dtype = base, _SHARE
    return moved


class Patched(View):
    """`base`, with the cells of `stored` where `is_kept`, and in the `holes` of steps that are `is_shared`.

    Steps that are `is_short` are means of fewer steps than a block has. These flags have length 1 along the
    axes where they do not vary.
    """

    def __init__(
        self,
        label: str,
        base: Array,
        stored: Array,
        holes: Array | None,
        is_shared: Values,
        is_kept: Values,
        is_short: Values,
    ) -> None:
        super().__init__(base)
        self.label, self.stored, self.holes = label, stored, holes
        self.flags = is_shared, is_kept, is_short

    def working_bytes(self, cells: int) -> int:
        return max(super().working_bytes(cells), self.stored.working_bytes(cells)) + 8 * cells

    def read_into(self, box: Box, out: Values) -> None:
        is_shared, is_kept, is_partial = (_within(it, box) for it in self.flags)
        if self.holes and (is_shared & ~is_kept).any():
            shares = self.holes.read(box) * is_shared
            is_kept, is_partial = is_kept | (shares == 1), is_partial | (shares > 0)
        if is_kept.all():
            self.stored.read_into(box, out)
            return
        self.base.read_into(box, out)
        if is_kept.any() or is_partial.any():
            stored = self.stored.read(box)
            np.copyto(out, stored, where=is_kept)
            if is_partial.any() and (is_partial & (out != stored) & (stored == stored)).any():
                raise GridtoolError(
                    f"--update: the sources have only some terms of sums or means of {self.label}; "
                    "give all or none of their steps, levels, members and tiles, or convert with --overwrite"
                )


def _within(flags: Values, box: Box) -> Values:
    return flags[tuple(span if n > 1 else slice(None) for span, n in zip(box, flags.shape, strict=True))]
