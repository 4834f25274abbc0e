"""Work out the longer dataset, and which of the store's objects it changes."""

from dataclasses import dataclass, replace
from pathlib import Path

from gridtool.conversion.append.checks import check_rewritten, check_variables, joint_lineage
from gridtool.conversion.append.steps import Offer, sums_notes
from gridtool.conversion.compare import Compare
from gridtool.conversion.engine import Task
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.formats.raw import HEADER_BYTES, key_of
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import Sink, variable_of
from gridtool.formats.zarr.edits import edited_metadata
from gridtool.model import roles
from gridtool.model.arrays import TEXT
from gridtool.model.dataset import Dataset, Variable, base_name, listing, matching, same_attrs
from gridtool.model.layout import Layout
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, stored_form
from gridtool.model.physical import physical
from gridtool.recipe.computing.statistics import with_continued_statistics, without_statistics
from gridtool.recipe.cutting.cut import take
from gridtool.recipe.join.agreement import same_variable
from gridtool.recipe.join.attributes import is_summary, spread_attributes
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.join.followers import find_followers, in_step, with_followers
from gridtool.recipe.join.join import join
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.step import steps_of
from gridtool.recipe.times.instants import compact, gathered
from gridtool.store.checksums import Extent
from gridtool.store.manifest import Manifest


@dataclass(frozen=True)
class Extension:
    manifest: Manifest
    old: Dataset  # with `dim` for the dimensions that run in step with it
    sink: Sink  # for the longer dataset
    dim: str
    rewritten: frozenset[str]  # variables that cannot simply grow
    redefined: list[str]  # those among them whose numbers now mean something else

    @property
    def new_steps(self) -> int:
        return self.sink.dataset.dims[self.dim] - self.old.dims[self.dim]

    @property
    def changing(self) -> list[str]:
        names, old = self.sink.dataset.variables, self.old.variables
        return [name for name in names if name in self.rewritten or self.dim in old[name].dims]

    def needs(self, task: Task) -> bool:
        if task.name in self.rewritten:
            return True
        axis = self.old.variables[task.name].dims.index(self.dim)
        return bool(task.part[axis].stop > self.old.dims[self.dim])

    @property
    def kept_extents(self) -> list[Extent]:
        objects = self.manifest.objects.items()
        return [it for key, own in objects if not variable_of(key, self.rewritten) for it in own]

    @property
    def in_place(self) -> dict[str, int]:
        """The raw files that grow at their ends, and where those are."""
        growing = [name for name in self.changing if name not in self.rewritten and is_flat(self.sink.kind)]
        return {key_of(name): HEADER_BYTES + self.old.variables[name].nbytes for name in growing}


def plan_extension(dest: Path, new: Dataset, target: Target, recipe: Recipe, compare: Compare) -> Extension:
    manifest = Manifest.at(dest)
    if manifest is None or manifest.kind != target.format.name or edited_metadata(manifest):
        raise GridtoolError(f"--append: {dest} is not a {target.format.name} store as gridtool wrote it")
    stored = open_path(dest, in_full=True)
    old, new = without_statistics(stored), without_statistics(new)
    dim = joining_dim([old], recipe.concat_dim)
    if dim not in old.dims or dim is None:
        raise GridtoolError(
            f"--append: {dest} has no time dimension; write it anew with --append or --concat-dim"
        )
    originals, followers = [old, new], find_followers([old, new], dim) | _twins([old, new], dim)
    old, new = (in_step(it, followers) for it in originals)
    if len(namesakes := matching(base_name(dim), old.dims | new.dims)) > 1:
        raise GridtoolError(
            f"--append extends one dimension, and {dest} or its new steps have {listing(namesakes, 4)}; "
            "convert all the files anew, or give each group a store with --vars"
        )
    old, new = with_dim([old, new], dim)
    for step in steps_of(recipe):
        if step.check_append:
            step.check_append(old, new)
    lineage = joint_lineage(manifest, old, new, target.lineage, recipe)
    check_variables(old, new, dim)

    both = join([old, _with_auxiliaries(new, old, dim)], dim, "keep")
    offer = Offer(old, new, both, dim, recipe.overlap, target, compare)
    fresh, fingerprints = offer.fresh_steps(manifest)
    steps = [range(old.dims[dim]), *(compact(old.dims[dim] + fresh) if len(fresh) else [])]
    longer = take(both, {dim: gathered([it for it in steps if len(it)], f"extending {dest}")})
    variables = _longer_variables(old, longer, dest, target.format.is_physical)
    dims = {own: n for it in variables.values() for own, n in zip(it.dims, it.shape, strict=True)}
    notes = *_notes(old, new, longer, dim, len(fresh)), *sums_notes(target.sums, longer, dim, fresh)
    longer = replace(old, variables=variables, dims=old.dims | dims | {dim: longer.dims[dim]}, notes=notes)

    layouts = stored_layouts(manifest)
    growing = {it for it in old.variables if _can_grow(variables[it], dim, layouts[it], target)}
    rewritten = variables.keys() - growing
    # Bounds are counted as their times are.
    redefined = [name for name, it in old.variables.items() if _is_redefined(it, variables[name], dim)]
    redefined += [path for name in redefined for path in roles.bounds_of(old, name)]
    rewritten.update(redefined)
    if len(fresh) or manifest.unsettled:
        check_rewritten(manifest, old, dim, rewritten)
    longer = with_continued_statistics(longer, stored, dim, manifest)
    rewritten.update(longer.variables.keys() - variables.keys())
    longer = with_followers(longer, originals, {it: dim for it in followers if it in stored.dims})
    kept = {name: layout for name, layout in layouts.items() if name not in rewritten}
    stored_target = replace(
        target,
        access="series" if any(layout.order == "F" for layout in layouts.values()) else "maps",
        chunks={},
        lineage=lineage,
        codec=next((str(layout.compression) for layout in layouts.values()), None),
        zarr_format=manifest.grid.zarr_format or 3,
    )
    sink = stored_target.sink(longer, Recipe.stored(manifest).after_append(recipe.given, dim), kept)
    sink.fingerprints = fingerprints
    return Extension(manifest, old, sink, dim, frozenset(rewritten), redefined)


def _twins(datasets: list[Dataset], dim: str) -> dict[str, str]:
    """Other groups' dimensions that have just the labels of `dim`, as the grids of one forecast do."""

    def is_twin(dataset: Dataset, own: str) -> bool:
        ours, theirs = dataset.coordinate(own), dataset.coordinate(dim)
        if not ours or not theirs or ours.shape != theirs.shape:
            return False
        return same_attrs(ours.attrs, theirs.attrs) and same_variable(own, ours, theirs, False)

    namesakes = matching(base_name(dim), datasets[0].dims)
    return {own: dim for own in namesakes if own != dim and all(is_twin(it, own) for it in datasets)}


def _with_auxiliaries(new: Dataset, old: Dataset, dim: str) -> Dataset:
    """`new` with just the store's variables. What does not vary in time, it may take from the store."""
    static = {name: it for name, it in old.variables.items() if dim not in it.dims}
    if lacking := old.variables.keys() - static.keys() - new.variables.keys() - spread_attributes(old).keys():
        raise GridtoolError(
            f"--append: {old.name} has {listing(lacking)} for every step, and {new.name} lacks it"
        )
    wanted = {*old.variables, *spread_attributes(new)}
    variables = static | {name: it for name, it in new.variables.items() if name in wanted}
    return replace(new, variables=variables, dims=old.dims | new.dims)


def _longer_variables(old: Dataset, longer: Dataset, dest: Path, is_physical: bool) -> dict[str, Variable]:
    """The store's variables, and one for each attribute whose value the new steps do not share."""
    variables = {
        name: _as_stored(name, it, longer.variables[name], dest) for name, it in old.variables.items()
    }
    for name, (owner, key) in spread_attributes(longer).items():
        if name not in variables and owner in variables:
            spread = longer.variables[name]
            variables[name] = physical(name, spread) if is_physical else spread
            attrs = {own: it for own, it in variables[owner].attrs.items() if own != key}
            attrs["coordinates"] = longer.variables[owner].attrs["coordinates"]
            variables[owner] = replace(variables[owner], attrs=attrs)
    return variables


def _as_stored(name: str, stored: Variable, joined: Variable, dest: Path) -> Variable:
    """The joined values under the store's description, unless a time had to widen or a scalar to spread."""
    if (joined.dtype, joined.text("units")) != (stored.dtype, stored.text("units")):
        return joined
    # Times are joined by their meaning, and raw values have no other form.
    has_form = not (stored.physical or roles.has_dates(stored))
    if has_form and stored_form(name, stored) != stored_form(name, joined):
        raise GridtoolError(
            f"--append: {name} has other fill values in {dest}; convert everything anew with --unpack"
        )
    dropped = stored.attrs.keys() - joined.attrs.keys() - set(PACKING_ATTRS)
    outdated = [key for key in dropped if key in EXTENT_ATTRS or is_summary(key)]
    attrs = {key: it for key, it in stored.attrs.items() if key not in outdated}
    return replace(joined, attrs=attrs, physical=stored.physical)


def _is_redefined(stored: Variable, longer: Variable, dim: str) -> bool:
    def form(variable: Variable) -> object:
        lengths = [n for own, n in zip(variable.dims, variable.shape, strict=True) if own != dim]
        return variable.dims, lengths, variable.dtype, variable.text("units")

    return form(stored) != form(longer)


def _can_grow(longer: Variable, dim: str, layout: Layout, target: Target) -> bool:
    # A raw file grows only at its end, and its text may have to widen.
    is_at_end = longer.dims[:1] == (dim,) and layout.order == "C" and longer.dtype != TEXT
    return target.format.is_chunked or dim not in longer.dims or is_at_end


def _notes(old: Dataset, new: Dataset, longer: Dataset, dim: str, fresh: int) -> list[str]:
    notes = [*new.notes, *(note for note in longer.notes if note not in new.notes and fresh)]
    if skipped := new.dims[dim] - fresh:
        notes.append(f"skipped {skipped:,} step(s) that {old.name} has already")
    if extra := [it for it in new.variables if it not in old.variables and it not in longer.variables]:
        notes.append(f"left out {listing(extra)}, which {old.name} lacks")
    return notes
