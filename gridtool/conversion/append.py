"""`--append`: work out the longer dataset, and which of the store's objects it changes."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gridtool.conversion.compare import Compare
from gridtool.conversion.engine import Task
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.detect import edited_metadata, open_path
from gridtool.formats.raw import HEADER_BYTES, key_of
from gridtool.formats.schema import Json, stored_layouts
from gridtool.formats.sink import Sink, variable_of
from gridtool.grid.join.axis import joining_dim, with_dim
from gridtool.grid.join.join import join
from gridtool.grid.physical import physical
from gridtool.grid.reading.parallel import pieces_of
from gridtool.grid.recipe import stored_options
from gridtool.grid.selected import take_along
from gridtool.grid.statistics import (
    STATISTICS,
    continued_tally,
    has_statistics,
    with_statistics,
    without_statistics,
)
from gridtool.grid.subset import take
from gridtool.grid.timeline import Timeline, find_timeline, undecoded_timeline
from gridtool.model import roles
from gridtool.model.arrays import TEXT, Values, same_values
from gridtool.model.boxes import whole, with_span
from gridtool.model.dataset import STACK, Dataset, Variable, base_name, listing, matching
from gridtool.model.layout import Layout
from gridtool.model.packing import EXTENT_ATTRS, missing_values, stored_form
from gridtool.storage.checksums import Extent
from gridtool.storage.files import Folder
from gridtool.storage.manifest import Manifest


@dataclass(frozen=True)
class Extension:
    manifest: Manifest
    old: Dataset
    sink: Sink  # for the longer dataset
    dim: str
    rewritten: frozenset[str]  # variables that cannot simply grow
    redefined: list[str]  # those among them whose numbers now mean something else

    @property
    def new_steps(self) -> int:
        return self.sink.dataset.dims[self.dim] - self.old.dims[self.dim]

    @property
    def changing(self) -> list[str]:
        return [
            name
            for name, it in self.sink.dataset.variables.items()
            if self.dim in it.dims or name in self.rewritten
        ]

    def needs(self, task: Task) -> bool:
        dims = self.sink.dataset.variables[task.name].dims
        return task.name in self.rewritten or task.part[dims.index(self.dim)].stop > self.old.dims[self.dim]

    @property
    def kept_extents(self) -> list[Extent]:
        objects = self.manifest.objects.items()
        return [it for key, own in objects if not variable_of(key, self.rewritten) for it in own]

    @property
    def in_place(self) -> dict[str, int]:
        """The raw files that grow at their ends, and where those are."""
        growing = [name for name in self.changing if name not in self.rewritten and self.sink.kind == "raw"]
        return {key_of(name): HEADER_BYTES + self.old.variables[name].nbytes for name in growing}


def plan_extension(dest: Path, new: Dataset, target: Target, recipe: Json, compare: Compare) -> Extension:
    manifest = Manifest.read(Folder(dest)) if dest.is_dir() else None
    if manifest is None or manifest.kind != target.kind or edited_metadata(manifest):
        raise GridtoolError(f"--append: {dest} is not a {target.kind} store as gridtool wrote it")
    stored = open_path(dest)
    old, new = without_statistics(stored), without_statistics(new)
    dim = joining_dim([old], recipe.get("concat_dim"))
    if dim not in old.dims or dim is None:
        raise GridtoolError(
            f"--append: {dest} has no time dimension; write it anew with --append or --concat-dim"
        )
    if len(namesakes := matching(base_name(dim), old.dims | new.dims)) > 1:
        raise GridtoolError(
            f"--append extends one dimension, and {dest} or its new steps have {listing(namesakes, 4)}; "
            "convert all the files anew, or give each group a store with --vars"
        )
    old, new = with_dim([old, new], dim)
    stack_dtype = old.variables[STACK].dtype if recipe.get("stack") and has_statistics(stored) else None
    if stack_dtype is not None and stack_dtype != new.variables[STACK].dtype:
        raise GridtoolError(
            f"--append: the stack in {dest} is {stack_dtype}; pass --stack-dtype {stack_dtype}"
        )
    _check_variables(old, new, dim)

    both = join([old, _with_auxiliaries(new, old, dim)], dim, "keep")
    fresh = _fresh_steps(old, new, both, dim, recipe.get("overlap", "error"), compare)
    longer = take(both, {dim: np.concatenate([np.arange(old.dims[dim]), old.dims[dim] + fresh])})
    variables = {
        name: _as_stored(name, it, longer.variables[name], dest) for name, it in old.variables.items()
    }
    notes = [*new.notes, *_notes(old, new, longer, dim, len(fresh))]
    terms = 0 if roles.lead_dims(new) else max(recipe.get("accumulate", {}).values(), default=0)
    if len(fresh) and fresh[0] < terms - 1:
        notes.append(
            "the first new sums lack steps, and are missing; give the last old file too to avoid that"
        )
    longer = replace(old, variables=variables, dims=old.dims | {dim: longer.dims[dim]}, notes=tuple(notes))

    layouts = stored_layouts(manifest)
    rewritten = {
        name
        for name, it in variables.items()
        if not _can_grow(old.variables[name], it, dim, layouts[name], target)
    }
    # Bounds are counted as their times are.
    redefined = [name for name, it in variables.items() if _is_redefined(old.variables[name], it)]
    redefined += [path for name in redefined for path in roles.bounds_of(old, name)]
    rewritten.update(redefined)
    if has_statistics(stored):
        if variables[STACK].dims[0] != dim:
            raise GridtoolError(f"--append: the stack in {dest} does not run along {dim}")
        # An interrupted append may have replaced the stored statistics already.
        longer = with_statistics(longer, continued_tally(variables[STACK], stored, not manifest.unsettled))
        rewritten.update(STATISTICS)
    kept = {name: layout for name, layout in layouts.items() if name not in rewritten}
    stored_target = replace(
        target,
        access="series" if any(layout.order == "F" for layout in layouts.values()) else "maps",
        chunks={},
        codec=next((str(layout.compression) for layout in layouts.values()), None),
        zarr_format=manifest.content.get("zarr_format", 3),
    )
    sink = stored_target.sink(longer, _merged_recipe(stored_options(manifest), recipe, dim, dest), kept)
    return Extension(manifest, old, sink, dim, frozenset(rewritten), redefined)


def _check_variables(old: Dataset, new: Dataset, dim: str) -> None:
    if dim not in new.dims:
        raise GridtoolError(
            f"--append: {new.name} has no dimension {dim}, as {old.name} has; --rename may help"
        )
    ours, theirs = (
        {name for name in it.variables.keys() - roles.coordinates(it) if dim in it.variables[name].dims}
        for it in (old, new)
    )
    if extra := theirs - old.variables.keys():
        raise GridtoolError(
            f"--append: {new.name} has {listing(extra)}, which {old.name} lacks; pass --drop or --rename"
        )
    if lacking := ours - new.variables.keys():
        raise GridtoolError(f"--append: {old.name} has {listing(lacking)}, which {new.name} lacks")
    for name in sorted(ours):
        stored, given = old.variables[name], new.variables[name]
        if roles.has_dates(stored) or stored_form(name, stored) == stored_form(name, given):
            continue
        is_unpacked = (
            stored.dtype.kind == "f"
            and "scale_factor" not in stored.attrs
            and not missing_values(stored, stored.dtype)
        )
        if not (given.physical and is_unpacked and np.can_cast(given.dtype, stored.dtype)):
            advice = (
                "pass --unpack"
                if is_unpacked and not given.physical
                else "convert all the files together, with --unpack"
            )
            raise GridtoolError(
                f"--append: {name} is packed or typed differently in {new.name} than in {old.name}; {advice}"
            )


def _with_auxiliaries(new: Dataset, old: Dataset, dim: str) -> Dataset:
    """`new` with just the store's variables. What does not vary in time, it may take from the store."""
    static = {name: it for name, it in old.variables.items() if dim not in it.dims}
    if lacking := old.variables.keys() - static.keys() - new.variables.keys():
        raise GridtoolError(
            f"--append: {old.name} has {listing(lacking)} for every step, and {new.name} lacks it"
        )
    variables = static | {name: it for name, it in new.variables.items() if name in old.variables}
    return replace(new, variables=variables, dims=old.dims | new.dims)


def _fresh_steps(
    old: Dataset, new: Dataset, both: Dataset, dim: str, overlap: str, compare: Compare
) -> Values:
    """The new steps that the store lacks. Those that it has must hold the same values."""
    held, offered = old.dims[dim], np.arange(new.dims[dim])

    def differing(stored: Values, given: Values) -> str | None:
        names = [name for name, it in both.variables.items() if dim in it.dims]
        timed = replace(both, variables={name: both.variables[name] for name in names})
        return compare(take(timed, {dim: held + given}), take(timed, {dim: stored})) if len(given) else None

    timeline = find_timeline([old, new], dim)
    if timeline is None and overlap != "keep":
        timeline = undecoded_timeline([old, new], dim)
    if timeline is None or overlap == "keep":
        # Without times to go by, steps are known by their values.
        for start in _places_of_step(both, dim, held)[::-1] if len(offered) else ():
            count = min(held - start, len(offered))
            if differing(start + offered[:count], offered[:count]):
                continue
            if timeline or overlap == "first" or not _is_featureless(take(new, {dim: offered[:count]}), dim):
                return offered[count:]
            if overlap != "keep":
                raise GridtoolError(
                    f"--append: {new.name} has no times, and begins with one value throughout, as a step of "
                    f"{old.name} does; --overlap keep appends it, and --overlap first skips it"
                )
        return offered
    stored_times, new_times = timeline.instants
    is_held = np.isin(new_times, stored_times)
    _check_later(old, new, timeline, new_times[~is_held])
    order = np.argsort(stored_times, kind="stable")
    places = order[np.searchsorted(stored_times, new_times[is_held], sorter=order)]
    if overlap != "first" and (name := differing(places, offered[is_held])):
        raise GridtoolError(
            f"--append: {new.name} has other values of {name} for times that {old.name} has; "
            "--overlap first keeps the store's, and only converting anew replaces them"
        )
    return offered[~is_held]


def _is_featureless(steps: Dataset, dim: str) -> bool:
    """Such as a field without snow, which many different steps have."""
    if dim in steps.variables:  # its coordinate tells the steps apart
        return False
    for array in (physical(name, it).data for name, it in steps.variables.items() if dim in it.dims):
        parts = map(array.read, pieces_of(array, whole(array.shape)))
        present = (part[part == part] for part in parts)
        if len({value for part in present for value in np.unique(part)[:2].tolist()}) > 1:
            return False
    return True


def _places_of_step(dataset: Dataset, dim: str, step: int) -> Values:
    """The steps before `step` that equal it. The smallest variables rule most of them out cheaply."""
    places = np.arange(step)
    for variable in sorted(
        (it for it in dataset.variables.values() if dim in it.dims), key=lambda it: it.nbytes
    ):
        axis = variable.dims.index(dim)
        steps, is_same = take_along(variable.data, axis, places), np.ones(len(places), bool)
        wanted = take_along(variable.data, axis, range(step, step + 1))
        for box in pieces_of(steps, whole(steps.shape)):
            same = same_values(steps.read(box), wanted.read(with_span(box, axis, 0, 1)))
            is_same[box[axis]] &= np.moveaxis(same, axis, 0).reshape(same.shape[axis], -1).all(axis=1)
        places = places[is_same]
    return places


def _check_later(old: Dataset, new: Dataset, timeline: Timeline, times: Values) -> None:
    ends = np.concatenate([np.sort(timeline.instants[0])[-1:], times])
    if len(at := np.flatnonzero(np.diff(ends) <= 0)):
        earlier, later = map(timeline.clock.text, ends[at[0] : at[0] + 2])
        raise GridtoolError(
            f"--append: {later} in {new.name} does not come after {earlier}, so {old.name} cannot take it"
        )


def _as_stored(name: str, stored: Variable, joined: Variable, dest: Path) -> Variable:
    """The joined values under the store's description, unless a time had to widen or a scalar to spread."""
    if (joined.dtype, joined.text("units")) != (stored.dtype, stored.text("units")):
        return joined
    # Times are joined by their meaning, and raw values have no other form.
    if not (stored.physical or roles.has_dates(stored)) and stored_form(name, stored) != stored_form(
        name, joined
    ):
        raise GridtoolError(
            f"--append: {name} has other fill values in {dest}; convert everything anew with --unpack"
        )
    attrs = {key: it for key, it in stored.attrs.items() if key in joined.attrs or key not in EXTENT_ATTRS}
    return replace(joined, attrs=attrs, physical=stored.physical)


def _is_redefined(stored: Variable, longer: Variable) -> bool:
    return (stored.dims, stored.dtype, stored.text("units")) != (
        longer.dims,
        longer.dtype,
        longer.text("units"),
    )


def _can_grow(stored: Variable, longer: Variable, dim: str, layout: Layout, target: Target) -> bool:
    if _is_redefined(stored, longer):
        return False
    # A raw file grows only at its end, and its text may have to widen.
    is_at_end = longer.dims[:1] == (dim,) and layout.order == "C" and longer.dtype != TEXT
    return target.kind != "raw" or dim not in longer.dims or is_at_end


def _notes(old: Dataset, new: Dataset, longer: Dataset, dim: str, fresh: int) -> list[str]:
    notes = [note for note in longer.notes if note not in new.notes and fresh]
    if skipped := new.dims[dim] - fresh:
        notes.append(f"skipped {skipped:,} step(s) that {old.name} has already")
    if extra := [name for name in new.variables if name not in old.variables]:
        notes.append(f"left out {listing(extra)}, which {old.name} lacks")
    return notes


def _merged_recipe(stored: Json, given: Json, dim: str, dest: Path) -> Json:
    """The options that would give the longer store from all its sources."""
    for option in ("accumulate", "scale", "keepbits"):
        if stored.get(option) != given.get(option):
            had = f"--{option} {stored[option]}" if option in stored else f"no --{option}"
            raise GridtoolError(f"--append: {dest} was converted with {had}, and new steps need the same")
    recipe = given | stored | {"rename": stored.get("rename", {}) | given.get("rename", {})}
    # A selection of times describes one append, not the store.
    timeless = {
        key: {name: it for name, it in recipe.get(key, {}).items() if name not in (dim, base_name(dim))}
        for key in ("sel", "isel")
    }
    return {key: value for key, value in (recipe | timeless).items() if value != {}}
