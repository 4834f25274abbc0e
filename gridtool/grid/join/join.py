"""Make one dataset of many, variable by variable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.grid.choose import only, without_coordinates
from gridtool.grid.instants import extent
from gridtool.grid.join.agreement import align_labels, check_alike, merged_groups, same_arrays, same_variable
from gridtool.grid.join.arrays import joined
from gridtool.grid.join.axis import joining_dim, spread, with_dim
from gridtool.grid.join.rebase import rebase_times
from gridtool.grid.join.steps import OVERLAPS, Holders, Steps
from gridtool.grid.physical import physical
from gridtool.grid.selected import take_along
from gridtool.grid.subset import refuse_ragged
from gridtool.grid.timeline import Timeline, find_timeline, undecoded_timeline
from gridtool.model import roles
from gridtool.model.arrays import Array
from gridtool.model.dataset import Dataset, Variable, base_name, listing, matching, same_attr
from gridtool.model.packing import EXTENT_ATTRS, missing_values, stored_form


def join(datasets: Sequence[Dataset], concat_dim: str | None = None, overlap: str = "error") -> Dataset:
    """Join along time or `concat_dim`. Attributes, label order and time units are the earliest file's."""
    if overlap not in OVERLAPS:
        raise GridtoolError(f"--overlap {overlap}: choose {listing(OVERLAPS)}")
    dim = joining_dim(datasets, concat_dim)
    known = {name: None for dataset in datasets for name in dataset.dims}
    namesakes = matching(base_name(dim), known) if dim else []
    if len(namesakes) < 2:
        is_new = dim and dim not in known and not any(dim in dataset.variables for dataset in datasets)
        whole = _join_along(with_dim(datasets, dim) if dim else datasets, dim, overlap)
        return replace(whole, notes=(*whole.notes, f"{dim} is a new dimension")) if is_new else whole
    # Groups that each have a time of their own are joined one by one.
    parts = [
        _join_along([_without(it, set(namesakes) - {own}) for it in datasets], own, overlap)
        for own in namesakes
    ]
    variables = {name: variable for part in parts for name, variable in part.variables.items()}
    return replace(
        parts[0],
        dims={name: length for part in parts for name, length in part.dims.items()},
        variables={name: variables[name] for it in datasets for name in it.variables if name in variables},
        unlimited=frozenset().union(*(part.unlimited for part in parts)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _without(dataset: Dataset, dims: set[str]) -> Dataset:
    names = [name for name, variable in dataset.variables.items() if not dims & set(variable.dims)]
    return only(dataset, [*names, *dataset.unreadable])


def _join_along(datasets: Sequence[Dataset], dim: str | None, overlap: str) -> Dataset:
    timed = [dataset for dataset in datasets if dim in dataset.dims]
    if dim and timed:
        refuse_ragged(timed[0], [dim])
    timeline = find_timeline(timed, dim) if dim and timed else None
    if dim and timed and not timeline and overlap != "keep":
        timeline = undecoded_timeline(timed, dim)
    if timeline and overlap != "keep":
        starts = [extent(part)[0] for part in timeline.parts]
        order = np.argsort(starts, kind="stable")
        timed = [timed[number] for number in order]
        timeline = Timeline(timeline.name, timeline.clock, [timeline.parts[number] for number in order])
    ordered, rebased = rebase_times([*timed, *(dataset for dataset in datasets if dim not in dataset.dims)])
    ordered, aligned = align_labels(ordered, dim)
    joiner = _Joiner(ordered, Steps(ordered[: len(timed)], dim or "", timeline, overlap))
    variables = joiner.variables()
    groups, differing = merged_groups(ordered)
    dims = {name: length for dataset in ordered for name, length in dataset.dims.items()}
    dims |= {name: n for it in variables.values() for name, n in zip(it.dims, it.shape, strict=True)}
    own = dict.fromkeys(note for dataset in ordered for note in dataset.notes)
    return Dataset(
        name=ordered[0].name + (f" and {len(ordered) - 1:,} more" if len(ordered) > 1 else ""),
        dims=dims,
        variables=variables,
        groups=groups,
        unlimited=frozenset().union(*(dataset.unlimited for dataset in ordered)),
        unreadable={name: kind for dataset in ordered for name, kind in dataset.unreadable.items()},
        notes=(*own, *joiner.notes, *rebased, *aligned, *differing),
        files=tuple(file for dataset in ordered for file in dataset.files),
    )


class _Joiner:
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
        data = [name for name in timed if name not in self.described] or timed
        self.families = sorted(dict.fromkeys(self.holders[name] for name in data), key=len)
        self.arrange, self.lacking = cache(steps.arrange), cache(steps.lacking)

    def _first(self, name: str) -> Variable:
        return self.datasets[self.holders[name][0]].variables[name]

    def variables(self) -> dict[str, Variable]:
        if self.families and len(self.families[0]) + (self.steps.overlap != "error") > 1:
            self.notes += self.steps.notes(self.families[0], self.arrange(self.families[0]))
        left_out = [name for name in self.holders if not self._is_complete(name)]
        if left_out:
            self.notes.append(f"left out {listing(left_out)}, which only some of the files have")
        unpacked: list[str] = []
        # The data comes first, so that an error names it rather than one of its coordinates.
        names = sorted(
            (name for name in self.holders if name not in left_out), key=lambda it: it in self.described
        )
        variables = {name: self._variable(name, unpacked) for name in names}
        if unpacked:
            self.notes.append(f"the files pack {listing(unpacked)} differently; unpacked each file's values")
        return {
            name: without_coordinates(variables[name], left_out) for name in self.holders if name in variables
        }

    def _is_complete(self, name: str) -> bool:
        """Whether every period has it. If not, only an auxiliary coordinate may be left out."""
        holders, variable = self.holders[name], self._first(name)
        if holders[-1] >= len(self.steps.datasets) or not (lacking := self.lacking(holders)):
            return True
        first = self.datasets[holders[0]]
        auxiliary = {
            path for it in first.variables for path in roles.referenced_by(first, it, ("coordinates",))
        }
        if name not in first.dims and (
            name in auxiliary or (not variable.dims and name not in self.described)
        ):
            return False
        if name in self.described and self.dim not in variable.dims:
            return True
        raise self._lacking_error(name, first, lacking)

    def _lacking_error(self, name: str, first: Dataset, lacking: Dataset) -> GridtoolError:
        return GridtoolError(
            f"{name} is in {first.name} but not in {lacking.name}, which covers other times; "
            f"pass --drop {name}, or --rename if it has another name there"
        )

    def _variable(self, name: str, unpacked: list[str]) -> Variable:
        holders = self.holders[name]
        files = [self.datasets[number] for number in holders]
        all_dims = {dataset.variables[name].dims for dataset in files}
        if not any(self.dim in dims for dims in all_dims):
            check_alike(name, files)
            ours, is_label = files[0].variables[name], name in self.described
            other = next(
                (it for it in files[1:] if not same_variable(name, ours, it.variables[name], is_label)), None
            )
            if other is None:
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
            return GridtoolError(f"the grids differ: {name} has other values in {a.name} than in {b.name}")
        advice = f"--drop {name}" + (
            "" if self.steps.datasets else ", or --concat-dim to put the files end to end"
        )
        return GridtoolError(
            f"{name} does not vary in time, yet differs between {a.name} and {b.name}; pass {advice}"
        )

    def _concatenated(self, name: str, files: dict[int, Dataset], unpacked: list[str]) -> Variable:
        holders = tuple(files)
        # Files split by variable all carry the times, and may share more.
        family = next(
            (it for it in self.families if len(it) < len(holders) and files.keys() >= set(it)), None
        )
        if family and not self.steps.by_time:
            self._check_copies(name, files, family)
            holders = family
        pieces = [files[number].variables[name] for number in holders]
        if len({stored_form(name, piece) for piece in _distinct(pieces)}) > 1:
            pieces = _unpacked(name, pieces, [files[number] for number in holders])
            unpacked.append(name)
        for key in ("standard_name", "cell_methods"):
            if len(told := {it.text(key) for it in _distinct(pieces)} - {"", "unknown"}) > 1:
                self.notes.append(
                    f"{name} has the {key} {listing(map(repr, sorted(told)), 3)}; kept the first file's"
                )
        axis, arrangement = pieces[0].dims.index(self.dim), self.arrange(holders)
        whole = joined([piece.data for piece in pieces], axis)
        if not self.steps.by_time:
            self._check_same_steps(name, holders)
        elif len(arrangement.dropped) and self.steps.overlap == "error":
            if not family:
                raise self.steps.overlap_error(holders, arrangement)
            copies = (take_along(whole, axis, it) for it in (arrangement.dropped, arrangement.kept_instead))
            if not same_arrays(*copies):
                raise self._shared_error(name, holders, whole, axis)
        attrs = {
            key: value
            for key, value in pieces[0].attrs.items()
            # A range that is true of one file only would mislead, or even mask, in the others.
            if key not in EXTENT_ATTRS or all(same_attr(value, it.attrs.get(key)) for it in pieces)
        }
        if name in unpacked and whole.dtype.kind == "f":
            attrs["_FillValue"] = whole.dtype.type("nan")
        is_physical = all(piece.physical for piece in pieces)
        return replace(
            pieces[0], data=take_along(whole, axis, arrangement.chosen), attrs=attrs, physical=is_physical
        )

    def _check_copies(self, name: str, files: dict[int, Dataset], kept: Holders) -> None:
        """Steps are not matched by time, so each set of files must hold a whole copy of the variable."""
        copies = [it for it in self.families if len(it) < len(files) and files.keys() >= set(it)]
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
        if holders != model and not np.array_equal(self.steps.instants(holders), self.steps.instants(model)):
            ours, theirs = self.datasets[holders[0]].name, self.datasets[model[0]].name
            raise GridtoolError(
                f"{name}, from {ours}, has other steps along {self.dim} than the data from {theirs}"
            )

    def _shared_error(self, name: str, holders: Holders, whole: Array, axis: int) -> GridtoolError:
        arrangement = self.arrange(holders)
        pairs = np.stack([arrangement.dropped, arrangement.kept_instead], axis=1)[..., None]
        number = next(
            n
            for n, pair in enumerate(pairs)
            if not same_arrays(*(take_along(whole, axis, it) for it in pair))
        )
        time, earlier, later = self.steps.describe_repeat(holders, arrangement, number)
        return GridtoolError(
            f"{name} differs between {earlier} and {later} at {time}; pass --drop {name}, "
            "or --overlap first or last to keep one file's"
        )


def _distinct(pieces: list[Variable]) -> list[Variable]:
    return list({piece.form: piece for piece in pieces}.values())


def _unpacked(name: str, pieces: list[Variable], files: list[Dataset]) -> list[Variable]:
    pieces = [physical(name, piece) for piece in pieces]
    # 64-bit integers keep their fill values, and no other type holds them exactly.
    fills = [missing_values(piece, piece.dtype) for piece in pieces]
    other = next((file for file, own in zip(files, fills, strict=True) if own != fills[0]), None)
    if other:
        raise GridtoolError(
            f"{name} is a 64-bit integer with other fill values in {files[0].name} than in {other.name}"
        )
    return pieces
