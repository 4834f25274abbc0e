"""Put each variable together from pieces whose places along several axes are known."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, Blank, InMemory, Scalar, Values
from gridtool.model.dataset import Dataset, Variable, listing
from gridtool.model.joined import Rearranged, joined
from gridtool.model.packing import stored_form
from gridtool.model.physical import physical
from gridtool.model.selected import Positions, as_range, take_along
from gridtool.recipe.choose import without_coordinates
from gridtool.recipe.join.agreement import check_alike, grid_error, same_variable
from gridtool.recipe.join.attributes import spread_attributes, without_origin
from gridtool.recipe.join.gaps import (
    counted,
    is_valid_time,
    valid_times,
    with_missing,
    with_true_bounds,
)
from gridtool.recipe.join.labels import Axis
from gridtool.recipe.join.splits import data_names
from gridtool.recipe.join.variables import distinct, joint_variable, unpacked_pieces

# Which stretch of each axis, or None for an axis that the piece has no part in.
Cell = tuple[int | None, ...]


class _Piece(NamedTuple):
    cell: Cell
    variable: Variable
    file: Dataset


class Mosaic:
    """`axes` place `datasets`. The first of them is time, if that is `along`."""

    def __init__(self, datasets: Sequence[Dataset], axes: list[Axis], along: str | None, fills: bool) -> None:
        self.datasets, self.axes, self.along, self.fills = datasets, axes, along, fills
        self.dims = [it.dim for it in axes]
        self.notes: list[str] = []
        self.holders: dict[str, list[int]] = {}
        for number, dataset in enumerate(datasets):
            for name in dataset.variables:
                self.holders.setdefault(name, []).append(number)
        self.data = set[str]().union(*data_names(datasets)) - set(self.dims)
        self.stretches = [[_stretches(axis, it) for it in axis.kinds] for axis in axes]
        self.filled: dict[str, str] = {}  # for each variable with holes, the first
        self.models: dict[str, Variable] = {}

    def variables(self) -> dict[str, Variable]:
        # The data comes first, so that an error names it rather than one of its coordinates.
        made = {it: self._variable(it) for it in sorted(self.holders, key=lambda it: it not in self.data)}
        if left_out := [name for name, it in made.items() if it is None]:
            self.notes.append(f"left out {listing(left_out)}, which only some of the files have")
        variables = {name: without_coordinates(it, left_out) for name in self.holders if (it := made[name])}
        if holes := [name for name in self.filled if name in self.data]:
            first = f"{holes[0]} at {self.filled[holes[0]]}"
            self.notes.append(f"filled gaps in {listing(holes)} with missing values; the first is {first}")
        lengths = {dim: n for it in variables.values() for dim, n in zip(it.dims, it.shape, strict=True)}
        whole = Dataset("", lengths, variables, {})
        for name in self.filled.keys() & variables.keys() - self.data:
            own = variables[name]
            if self.along and self.along in variables and name in roles.bounds_of(whole, self.along):
                variables[name] = with_true_bounds(name, own, variables[self.along], self.axes[0].labels)
            elif (
                is_valid_time(name, own) and (sums := valid_times(whole, name, self.along or "")) is not None
            ):
                variables[name] = counted(name, self.models[name], own.dims, sums)
        return variables

    def _variable(self, name: str) -> Variable | None:
        pieces = list(self._pieces(name))
        kept = self._varying_axes(name, pieces)
        if name not in self.data and name not in self.dims and not self.fills and self._has_holes(pieces):
            first = pieces[0]
            if not first.variable.dims or (kept and self._has_holes(pieces, kept)):
                return None
        dims = self._dims_of(pieces, kept)
        cells = {_projected(it.cell, kept): it for it in reversed(pieces)}
        pieces = [self._spread(it, dims) for it in reversed(cells.values())]
        files = [replace(it.file, variables={name: it.variable}) for it in pieces]
        check_alike(name, files)
        if len(pieces) == 1 and not self._has_holes(pieces, kept):
            return pieces[0].variable
        own = [it.variable for it in pieces]
        if is_unpacked := len({stored_form(name, it) for it in distinct(own)}) > 1:
            own = unpacked_pieces(name, own, files)
            self.notes.append(f"the files pack {name} differently; unpacked each file's values")
        self.models[name], fill = own[0], None
        if self._has_holes(pieces, kept):
            if name == self.along:
                return counted(name, own[0], dims, self.axes[0].labels)
            if name in self.dims:
                labels = self.axes[self.dims.index(name)].labels
                return replace(physical(name, own[0]), dims=dims, data=InMemory(labels))
            own, fills = map(list, zip(*(with_missing(name, it) for it in own), strict=True))
            fill = fills[0]
        arrays = {_projected(piece.cell, kept): it.data for piece, it in zip(pieces, own, strict=True)}
        result = joint_variable(own, self._assembled(name, arrays, dims, kept, fill), is_unpacked)
        is_widened = len(kept) > 1 and name in spread_attributes(pieces[0].file)
        return without_origin(result) if is_widened else result

    def _pieces(self, name: str) -> Iterator[_Piece]:
        for number in self.holders[name]:
            file = self.datasets[number]
            variable, choices = file.variables[name], list[Sequence[tuple[int | None, Positions]]]()
            for axis, stretches in zip(self.axes, self.stretches, strict=True):
                kind = axis.kind_of[number]
                choices.append([(None, range(0))] if kind is None else stretches[kind])
            for choice in product(*choices):
                data = variable.data
                for dim, (_, positions) in zip(self.dims, choice, strict=True):
                    for at in (n for n, own in enumerate(variable.dims) if own == dim):
                        data = take_along(data, at, positions)
                yield _Piece(tuple(it for it, _ in choice), replace(variable, data=data), file)

    def _varying_axes(self, name: str, pieces: list[_Piece]) -> list[int]:
        """The numbers of the axes that the variable runs along in the result."""
        if name in self.dims:
            return [self.dims.index(name)]
        first, file = pieces[0].variable, pieces[0].file
        has = {dim for it in pieces for dim in it.variable.dims}
        shared = [n for n in range(len(self.dims)) if all(it.cell[n] is not None for it in pieces)]
        scalars = [n for n in shared if any(self.dims[n] not in it.file.dims for it in pieces)]
        kept = {n for n, dim in enumerate(self.dims) if dim in has}
        owners = [it for it in file.variables if name == it or name in roles.bounds_of(file, it)]
        if name in self.data:
            kept.update(scalars)
        elif any(it not in self.dims and is_valid_time(it, file.variables[it]) for it in owners):
            # Even for a single run, so that a store can take the next.
            kept.update(n for n in shared if self.axes[n].clock)
        kept.update(n for n in shared if self.dims[n] in owners)
        if lacking := next((it for it in pieces if None in _projected(it.cell, sorted(kept))), None):
            axis = min(n for n in kept if lacking.cell[n] is None)
            other = next((it for it in pieces if it.cell[axis] is not None), lacking)
            check_alike(name, [other.file, lacking.file])
            raise GridtoolError(f"{name} in {lacking.file.name} has no {self.dims[axis]}")
        if not (clash := self._clash(name, pieces, sorted(kept))):
            return sorted(kept)
        # What describes a whole file may vary with any of its coordinates. A grid may not.
        is_free = has <= set(self.dims) or roles.has_dates(first) or name in spread_attributes(file)
        is_free |= any(not file.variables[it].dims for it in owners)
        wider = sorted({*kept, *shared})
        if (
            name in self.data
            or name in file.dims
            or not is_free
            or (clash := self._clash(name, pieces, wider))
        ):
            raise self._clash_error(name, *clash)
        for number in reversed(wider):
            fewer = [n for n in wider if n != number]
            if number not in kept and not self._clash(name, pieces, fewer):
                wider = fewer
        return wider

    def _clash(self, name: str, pieces: list[_Piece], kept: list[int]) -> tuple[_Piece, _Piece] | None:
        """Two pieces that differ, though they lie in the same place along the `kept` axes."""
        dims, firsts = self._dims_of(pieces, kept), dict[Cell, _Piece]()
        for piece in pieces:
            first = firsts.setdefault(_projected(piece.cell, kept), piece)
            ours, theirs = first.variable, piece.variable
            if first is piece or (ours.data is theirs.data and ours.attrs is theirs.attrs):
                continue
            ours, theirs = (self._spread(it, dims).variable for it in (first, piece))
            check_alike(
                name,
                [replace(it.file, variables={name: own}) for it, own in ((first, ours), (piece, theirs))],
            )
            if not same_variable(name, ours, theirs, name not in self.data):
                return first, piece
        return None

    def _clash_error(self, name: str, a: _Piece, b: _Piece) -> GridtoolError:
        if name not in self.data and a.variable.dims:
            return grid_error(name, *(replace(it.file, variables={name: it.variable}) for it in (a, b)))
        both = [n for n, it in enumerate(a.cell) if it is not None and it == b.cell[n]]
        where = f" at {self._where(both, _projected(a.cell, both))}" if both else ""
        return GridtoolError(
            f"{name} differs between {a.file.name} and {b.file.name}{where}; "
            f"leave one out, or pass --drop {name}"
        )

    def _dims_of(self, pieces: list[_Piece], kept: list[int]) -> tuple[str, ...]:
        """The dimensions that it gains come first, or next after time."""
        own = max((it.variable.dims for it in pieces), key=len)
        gained = [self.dims[n] for n in kept if self.dims[n] not in own]
        at = int(own[:1] == (self.along,))
        return (*own[:at], *gained, *own[at:])

    def _spread(self, piece: _Piece, dims: tuple[str, ...]) -> _Piece:
        variable = piece.variable
        lengths = {
            dim: self._length(n, at)
            for n, (dim, at) in enumerate(zip(self.dims, piece.cell, strict=True))
            if at is not None and dim not in variable.dims
        }
        # Any other difference is for `check_alike` to word.
        if variable.dims == dims or variable.dims != tuple(it for it in dims if it not in lengths):
            return piece
        data: Array = Rearranged(variable.data, variable.dims, dims, lengths)
        if (isinstance(variable.data, InMemory) or not variable.dims) and math.prod(data.shape) <= 1024:
            data = InMemory(data.read())
        return piece._replace(variable=replace(variable, dims=dims, data=data))

    def _length(self, number: int, stretch: int) -> int:
        edges = self.axes[number].edges
        return int(edges[stretch + 1] - edges[stretch])

    def _has_holes(self, pieces: list[_Piece], kept: list[int] | None = None) -> bool:
        kept = [n for n, it in enumerate(pieces[0].cell) if it is not None] if kept is None else kept
        needed = math.prod(len(self.axes[n].edges) - 1 for n in kept)
        return len({_projected(it.cell, kept) for it in pieces}) < needed

    def _where(self, kept: list[int], cell: Cell) -> str:
        return ", ".join(self.axes[n].text(at) for n, at in zip(kept, cell, strict=True) if at is not None)

    def _assembled(
        self, name: str, arrays: dict[Cell, Array], dims: tuple[str, ...], kept: list[int], fill: Scalar
    ) -> Array:
        model = next(iter(arrays.values()))
        if repeated := [self.dims[n] for n in kept if dims.count(self.dims[n]) > 1]:
            raise GridtoolError(f"{name} has {repeated[0]} twice, so it cannot be joined; pass --drop {name}")
        blanks: dict[tuple[int, ...], Array] = {}

        def part(cell: tuple[int, ...]) -> Array:
            if len(cell) < len(kept):
                axis = self.axes[kept[len(cell)]]
                return joined([part((*cell, n)) for n in range(len(axis.edges) - 1)], dims.index(axis.dim))
            if cell in arrays:
                return arrays[cell]
            if not self.fills:
                raise GridtoolError(
                    f"no file has {name} at {self._where(kept, cell)}; "
                    "add that file, or pass --fill-gaps to fill it with missing values"
                )
            if name not in self.filled:
                self.filled[name] = self._where(kept, cell)
            lengths = {self.dims[n]: self._length(n, at) for n, at in zip(kept, cell, strict=True)}
            shape = tuple(lengths.get(dim, n) for dim, n in zip(dims, model.shape, strict=True))
            return blanks.setdefault(shape, Blank(shape, fill, model))

        return part(())


def _projected(cell: Cell, kept: list[int]) -> Cell:
    return tuple(cell[n] for n in kept)


def _stretches(axis: Axis, positions: Values) -> list[tuple[int, Positions]]:
    """The stretches that a file has, each with where its labels are in that file."""
    order = np.argsort(positions)
    numbers, starts = np.unique(np.searchsorted(axis.edges, positions[order], "right") - 1, return_index=True)
    parts = np.split(order, starts[1:])
    return [(int(number), as_range(it) or it) for number, it in zip(numbers, parts, strict=True)]
