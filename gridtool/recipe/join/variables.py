"""Join each variable of files whose order is known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Array, Values
from gridtool.model.dataset import Dataset, Variable, base_name, listing, same_attr
from gridtool.model.joined import joined
from gridtool.model.packing import EXTENT_ATTRS, missing_values, stored_form
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.recipe.choose import with_coordinates, without_coordinates
from gridtool.recipe.cutting.cut import is_everything
from gridtool.recipe.join.agreement import check_alike, grid_error, same_arrays, same_variable
from gridtool.recipe.join.attributes import SpreadAttribute, differing_attributes, is_summary
from gridtool.recipe.join.axis import spread
from gridtool.recipe.join.steps import Holders, Steps


class Joiner:
    """`datasets` has the files with the joined dimension first, in the order of `steps`."""

    def __init__(self, datasets: Sequence[Dataset], steps: Steps) -> None:
        self.datasets, self.steps, self.dim = datasets, steps, steps.dim
        self.notes: list[str] = []
        holders: dict[str, list[int]] = {}
        for number, dataset in enumerate(datasets):
            for name in dataset.variables:
                holders.setdefault(name, []).append(number)
        self.holders = {name: tuple(numbers) for name, numbers in holders.items()}
        models = [datasets[number] for number in {numbers[0] for numbers in holders.values()}]
        self.described = set().union(*map(roles.coordinates, models))
        # The sets of files that supply the data. With files split by variable, there are several.
        timed = [name for name in holders if self.dim in self._first(name).dims]
        for name in timed:
            if holders[name][-1] >= len(steps.datasets):  # a file without the dimension has it too
                check_alike(name, [datasets[holders[name][0]], datasets[holders[name][-1]]])
        data = [name for name in timed if name not in self.described] or timed
        self.families = sorted(dict.fromkeys(self.holders[name] for name in data), key=len)
        self.arrange, self.lacking = cache(steps.arrange), cache(steps.lacking)

    def _first(self, name: str) -> Variable:
        return self.datasets[self.holders[name][0]].variables[name]

    @property
    def moves_steps(self) -> bool:
        """Whether any step ends up at another position than it has in its file."""
        chosen = [self.arrange(it).chosen for it in self.families if len(it) == 1]
        length = self.datasets[0].dims[self.dim]
        stay = all(len(it) == 1 and is_everything(it[0], length) for it in chosen)
        return len(chosen) < len(self.families) or not stay

    def variables(self) -> dict[str, Variable]:
        if self.families and len(self.families[0]) + (self.steps.overlap != "error") > 1:
            self.notes += self.steps.notes()
        if self.steps.overlap != "error":
            own = [it for it in self.families if not self._parts_of(it) and self.arrange(it).losers]
            self.notes += [self.steps.overlap_note(it, self.arrange(it)) for it in own]
        if left_out := [name for name in self.holders if not self._is_complete(name)]:
            self.notes.append(f"left out {listing(left_out)}, which only some of the files have")
        kept, unpacked = [name for name in self.holders if name not in left_out], list[str]()
        # The data comes first, so that an error names it rather than one of its coordinates.
        variables = {it: self._variable(it, unpacked) for it in sorted(kept, key=self.described.__contains__)}
        if unpacked:
            self.notes.append(f"the files pack {listing(unpacked)} differently; unpacked each file's values")
        variables = {name: without_coordinates(variables[name], left_out) for name in kept}
        for name in list(variables):
            self._spread_attributes(name, variables)
        return variables

    def _parts_of(self, holders: Holders) -> list[Holders]:
        """Files split by variable all carry the times, and may share more: each of these sets has a copy."""
        return [it for it in self.families if len(it) < len(holders) and set(holders) >= set(it)]

    def _spread_attributes(self, name: str, variables: dict[str, Variable]) -> None:
        files = [self.datasets[number] for number in self.holders[name]]
        for key in differing_attributes(distinct([it.variables[name] for it in files])):
            variables[name] = variables[name].without_attrs(key)
            if is_summary(key):
                continue
            attribute = SpreadAttribute(name, key, files, self.dim)
            if (data := self._for_each_step(self.holders[name], attribute.pieces)) is None:
                self.notes.append(f"left out {name}:{key}, which differs between files, but not by step")
                continue
            taken = {*variables, *(dim for it in variables.values() for dim in it.dims)}
            path, spread_out = attribute.variable(data, taken)
            variables |= {name: with_coordinates(variables[name], base_name(path)), path: spread_out}
            if not attribute.earlier:
                self.notes.append(f"{name}:{key} differs between the files; {path} holds it for each step")

    def _for_each_step(self, holders: Holders, pieces: Sequence[Array]) -> Array | None:
        """The holders' arrays joined, unless that leaves a step with no value or with two."""
        if not self.families or holders[-1] >= len(self.steps.datasets):
            return None
        own = dict(zip(holders, pieces, strict=True))
        first, *others = copies = [
            self.arrange(part).apply(joined([own[number] for number in part], 0), 0)
            for part in self._parts_of(holders) or [holders]
        ]
        steps = sum(map(len, self.arrange(self.families[0]).chosen))
        is_sound = all(it.shape[0] == steps for it in copies) and all(same_arrays(first, it) for it in others)
        return first if is_sound else None

    def _is_complete(self, name: str) -> bool:
        """Whether every period has it. If not, only an auxiliary coordinate may be left out."""
        holders, variable = self.holders[name], self._first(name)
        if holders[-1] >= len(self.steps.datasets) or not (lacking := self.lacking(holders)):
            return True
        first = self.datasets[holders[0]]
        is_auxiliary = name in roles.auxiliaries(first, first.variables)
        if name not in first.dims and (is_auxiliary or (not variable.dims and name not in self.described)):
            return False
        if name in self.described and self.dim not in variable.dims:
            return True
        raise self._lacking_error(name, first, lacking)

    def _lacking_error(self, name: str, first: Dataset, lacking: Dataset) -> GridtoolError:
        return GridtoolError(
            f"{name} is in {first.name} but not in {lacking.name}, which covers other times; "
            f"pass --drop {name}, --fill-gaps, or --rename if it has another name there"
        )

    def _variable(self, name: str, unpacked: list[str]) -> Variable:
        holders = self.holders[name]
        files = [self.datasets[number] for number in holders]
        all_dims = {dataset.variables[name].dims for dataset in files}
        if not any(self.dim in dims for dims in all_dims):
            check_alike(name, files)
            ours, is_label = files[0].variables[name], name in self.described
            for other in files[1:]:
                if not same_variable(name, ours, other.variables[name], is_label):
                    break
            else:
                return ours
            if ours.dims or holders[-1] >= len(self.steps.datasets):
                raise self._static_error(name, files[0], other)
        # A scalar that varies, or that other files have along time, is spread over its file's steps.
        files = [
            replace(it, variables={name: spread(it.variables[name], self.dim, it.dims[self.dim])})
            if not it.variables[name].dims and self.dim in it.dims
            else it
            for it in files
        ]
        check_alike(name, files)
        return self._concatenated(name, dict(zip(holders, files, strict=True)), unpacked)

    def _static_error(self, name: str, a: Dataset, b: Dataset) -> GridtoolError:
        if self.steps.datasets and (times := set(a.variables[name].dims) & set(roles.time_dims(a))):
            return GridtoolError(
                f"{name} differs between {a.name} and {b.name}, and runs along {min(times)} rather than "
                f"{self.dim}; convert the variables of each time dimension apart, with --vars"
            )
        if name in a.dims or (name in self.described and a.variables[name].dims):
            return grid_error(name, a, b)
        fault = f"{name} does not vary in time, yet differs between {a.name} and {b.name}"
        also = "" if self.steps.datasets else ", or --concat-dim to put the files end to end"
        return GridtoolError(f"{fault}; pass --drop {name}{also}")

    def _concatenated(self, name: str, files: dict[int, Dataset], unpacked: list[str]) -> Variable:
        holders = tuple(files)
        family = next(iter(self._parts_of(holders)), None)
        if family and not self.steps.by_time:
            self._check_copies(name, files, family)
            holders = family
        pieces = [files[number].variables[name] for number in holders]
        if len({stored_form(name, piece) for piece in distinct(pieces)}) > 1:
            pieces = unpacked_pieces(name, pieces, [files[number] for number in holders])
            unpacked.append(name)
        for key in ("standard_name", "cell_methods"):
            if len(told := {it.text(key) for it in distinct(pieces)} - {"", "unknown"}) > 1:
                texts = listing(map(repr, sorted(told)), 3)
                self.notes.append(f"{name} has the {key} {texts}; kept the first file's")
        axis, arrangement = pieces[0].dims.index(self.dim), self.arrange(holders)
        whole = joined([piece.data for piece in pieces], axis)
        if not self.steps.by_time:
            self._check_same_steps(name, holders)
        elif arrangement.losers and self.steps.overlap == "error":
            if not family:
                for dim in pieces[0].dims:  # on another grid, they are no copies
                    if dim not in (self.dim, name) and dim in self.holders:
                        self._variable(dim, [])
                raise self.steps.overlap_error(holders, arrangement)
            self._check_repeats(name, holders, whole, axis)
        return joint_variable(pieces, arrangement.apply(whole, axis), name in unpacked)

    def _check_copies(self, name: str, files: dict[int, Dataset], kept: Holders) -> None:
        """Steps are not matched by time, so each set of files must hold a whole copy of the variable."""
        copies = self._parts_of(tuple(files))
        if strays := sorted(files.keys() - {number for it in copies for number in it}):
            lacking = next(other for other, holders in self.holders.items() if holders == kept)
            raise self._lacking_error(lacking, files[kept[0]], files[strays[0]])
        axis = files[kept[0]].variables[name].dims.index(self.dim)
        first, *others = (
            joined([physical(name, files[n].variables[name]).data for n in it], axis) for it in copies
        )
        for holders, other in zip(copies[1:], others, strict=True):
            if first.shape != other.shape or not same_arrays(first, other):
                raise GridtoolError(
                    f"{name} differs between {files[kept[0]].name} and {files[holders[0]].name}"
                )

    def _check_same_steps(self, name: str, holders: Holders) -> None:
        model = self.families[0] if self.families else holders
        if holders != model and not (
            self.steps.count(holders) == self.steps.count(model)
            and (not self.steps.timeline or same_arrays(*map(self.steps.instants, (holders, model))))
        ):
            ours, theirs = self.datasets[holders[0]].name, self.datasets[model[0]].name
            raise GridtoolError(
                f"{name}, from {ours}, has other steps along {self.dim} than the data from {theirs}"
            )

    def _check_repeats(self, name: str, holders: Holders, whole: Array, axis: int) -> None:
        """Files that share a variable must agree on it."""

        def agree(pairs: Values) -> bool:
            return same_arrays(*(take_along(whole, axis, it) for it in pairs))

        for period in self.steps.periods(holders):
            pairs = np.stack([period.dropped, period.chosen[period.repeated]])
            if pairs.size and not agree(pairs):
                number = next(n for n in range(pairs.shape[1]) if not agree(pairs[:, n : n + 1]))
                time, earlier, later = self.steps.describe_repeat(holders, period, number)
                raise GridtoolError(
                    f"{name} differs between {earlier} and {later} at {time}; pass --drop {name}, "
                    "or --overlap first or last to keep one file's"
                )


def joint_variable(pieces: list[Variable], whole: Array, is_unpacked: bool) -> Variable:
    """The values of all the pieces, as the first describes them."""
    # A range that is true of one file only would mislead, or even mask, in the others.
    attrs = dict(pieces[0].attrs)
    for key in attrs.keys() & EXTENT_ATTRS:
        if not all(same_attr(attrs[key], it.attrs.get(key)) for it in pieces):
            del attrs[key]
    if is_unpacked and whole.dtype.kind == "f":
        attrs["_FillValue"] = whole.dtype.type("nan")
    is_physical = all(piece.physical for piece in pieces)
    return replace(pieces[0], data=whole, attrs=attrs, physical=is_physical)


def distinct(pieces: list[Variable]) -> list[Variable]:
    return list({piece.form: piece for piece in pieces}.values())


def unpacked_pieces(name: str, pieces: list[Variable], files: list[Dataset]) -> list[Variable]:
    pieces = [physical(name, piece) for piece in pieces]
    # 64-bit integers keep their fill values, and no other type holds them exactly.
    fills = [missing_values(piece, piece.dtype) for piece in pieces]
    other = next((file for file, own in zip(files, fills, strict=True) if own != fills[0]), None)
    if other:
        raise GridtoolError(
            f"{name} is a 64-bit integer with other fill values in {files[0].name} than in {other.name}"
        )
    return pieces
