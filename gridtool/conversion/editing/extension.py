"""Work out the dataset after an append or an update, and which of the store's objects it changes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from gridtool.conversion.changes import Changes, Counts, data_variables
from gridtool.conversion.compare import Compare
from gridtool.conversion.editing.channels import absorbed, stack_channels, widened_recipe
from gridtool.conversion.editing.checks import check_rewritten, joint_lineage
from gridtool.conversion.editing.finality import final_ahead, with_final_ahead
from gridtool.conversion.editing.merging import Merger, appended, updated
from gridtool.conversion.editing.placement import Placement
from gridtool.conversion.editing.scanning import Scanner
from gridtool.conversion.editing.steps import sums_notes
from gridtool.conversion.editing.terms import records
from gridtool.conversion.engine import Task
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.detect import open_path
from gridtool.formats.raw import key_of
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import Sink, variable_of
from gridtool.formats.zarr.edits import edited_metadata
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import TEXT, InMemory, Values
from gridtool.model.dataset import CHANNEL, STACK, Dataset, Variable, base_name, listing, matching, same_attrs
from gridtool.model.layout import Layout
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS, stored_form
from gridtool.model.physical import physical
from gridtool.recipe.computing.derived import missing_sums_notes
from gridtool.recipe.computing.statistics import period_of, with_continued_statistics, without_statistics
from gridtool.recipe.join.agreement import same_variable
from gridtool.recipe.join.attributes import is_summary, spread_attributes
from gridtool.recipe.join.axis import joining_dim, with_dim
from gridtool.recipe.join.followers import find_followers, in_step, with_followers
from gridtool.recipe.join.rebase import RECOUNTED_NOTE
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.step import steps, steps_of
from gridtool.store.checksums import Extent
from gridtool.store.manifest import Manifest


@dataclass(frozen=True)
class Extension:
    manifest: Manifest
    old: Dataset  # with `dim` for the dimensions that run in step with it
    sink: Sink  # for the edited dataset
    dim: str
    placement: Placement
    rewritten: frozenset[str]  # variables that keep none of their objects
    changes: Changes
    is_due: bool  # whether anything changes

    @property
    def changing(self) -> list[str]:
        names, old = self.sink.dataset.variables, self.old.variables
        every = slice(0, len(self.placement.steps))
        return [
            name
            for name in names
            if name in self.rewritten
            or self.placement.moves_channels(name)
            or (self.dim in old[name].dims and self.placement.touches(name, every))
        ]

    def needs(self, task: Task) -> bool:
        if task.name in self.rewritten:
            return True
        spans = dict(zip(self.old.variables[task.name].dims, task.part, strict=True))
        is_moved = CHANNEL in spans and self.placement.moves_channels(task.name, spans[CHANNEL].stop)
        return is_moved or self.placement.touches(task.name, spans[self.dim])

    @property
    def keeps_cells(self) -> bool:
        """Whether every old cell keeps its place and its value."""
        is_moved = self.placement.first_moved < self.old.dims.get(self.dim, 0)
        is_moved |= self.placement.moves_channels(STACK)
        return not (is_moved or self.placement.replaced or self.changes.variables.replaced)

    @property
    def kept_extents(self) -> list[Extent]:
        objects = self.manifest.objects.items()
        return [it for key, own in objects if not variable_of(key, self.rewritten) for it in own]

    def patched(self, staged: Iterable[Extent]) -> dict[str, list[range]]:
        """The raw files that change where they lie, and their bytes that are `staged`."""
        kept = self.old.variables.keys() - self.rewritten if is_flat(self.sink.kind) else ()
        spans = {key_of(name): list[range]() for name in kept}
        for extent in staged:
            if extent.key in spans:
                spans[extent.key].append(range(extent.offset, extent.stop))
        return {key: own for key, own in spans.items() if own}


def plan_extension(
    dest: Location, new: Dataset, target: Target, recipe: Recipe, compare: Compare, scanner: Scanner
) -> Extension:
    manifest, flag = Manifest.at(dest), target.edit_flag
    if manifest is None or manifest.kind != target.format.name or edited_metadata(manifest):
        raise GridtoolError(f"{flag}: {dest} is not a {target.format.name} store as gridtool wrote it")
    stored = open_path(dest, in_full=True)
    old, new = without_statistics(stored), without_statistics(new)
    dim = joining_dim([old, new] if target.revises else [old], recipe.concat_dim) or ""
    if dim not in old.dims and (not target.revises or dim in old.variables):
        raise GridtoolError(
            f"{flag}: {dest} has no time dimension; write it anew with {flag} or --concat-dim"
        )
    originals, followers = [old, new], find_followers([old, new], dim) | _twins([old, new], dim)
    old, new = (in_step(it, followers) for it in originals)
    if len(namesakes := matching(base_name(dim), old.dims | new.dims)) > 1:
        raise GridtoolError(
            f"{flag} extends one dimension, and {dest} or its new steps have {listing(namesakes, 4)}; "
            "convert all the files anew, or give each group a store with --vars"
        )
    old, new = with_dim([old, new], dim) if dim else (old, new)
    traced = {option for own in target.lineage.derived.values() for it in own.values() for option in it}
    for step in steps():
        if step.check_append and (step in steps_of(recipe) or traced >= {it.name for it in step.options}):
            step.check_append(old, new, dim)
    stacked = absorbed(old, new, dim) if target.revises else []
    old = replace(old, variables={name: it for name, it in old.variables.items() if name not in stacked})
    lineage = joint_lineage(manifest, old, new, target, recipe)

    if target.revises:
        merger = updated(manifest, old, new, dim, target, recipe, scanner)
    else:
        merger = appended(manifest, old, new, dim, target, recipe, compare, scanner)
    placement, edited = merger.placement, merger.placement.apply(merger.both, dim)
    variables = _edited_variables(merger.model, edited, dest, target)
    if placement.final_ahead is not None:
        variables = with_final_ahead(variables, placement.final_ahead)
    dims = {own: n for it in variables.values() for own, n in zip(it.dims, it.shape, strict=True)}
    dims |= {dim: edited.dims[dim]} if dim in edited.dims else {}
    notes = *_notes(old, new, edited, placement), *_sums_notes(target, edited, dim, placement.fresh)
    edited = replace(merger.model, variables=variables, dims=old.dims | dims, notes=notes)

    layouts, grows = stored_layouts(manifest), len(placement.fresh) > 0
    kept = {it for it in old.variables if _can_keep(variables[it], dim, layouts[it], target, grows)}
    rewritten = variables.keys() - kept | {*merger.rewritten, *stacked}
    # Bounds are counted as their times are.
    redefined = [name for name, it in old.variables.items() if _is_redefined(it, variables[name], dim)]
    if placement.moves_channels(STACK) and target.format.is_chunked:
        redefined.remove(STACK)  # it keeps the parts before its first new channel
    rewritten.update(redefined, (path for name in redefined for path in roles.bounds_of(old, name)))
    changes = _changes(old, new, dim, merger)
    is_due = bool(grows or placement.replaced or merger.rewritten or manifest.unsettled)
    is_due |= merger.model.variables.keys() != old.variables.keys() or final_ahead(old) != final_ahead(edited)
    is_due |= placement.moves_channels(STACK) or merger.has_new_terms
    period = recipe.stats_period or period_of(stored)
    is_due |= period != period_of(stored)
    if is_due:
        check_rewritten(manifest, old, dim, rewritten, placement, flag)
    edited = with_continued_statistics(
        edited, stored, dim, manifest, period, partial(placement.touches, STACK)
    )
    rewritten.update(edited.variables.keys() - variables.keys())
    edited = with_followers(edited, originals, {it: dim for it in followers if it in stored.dims})
    stored_target = replace(
        target,
        access="series" if any(layout.order == "F" for layout in layouts.values()) else "maps",
        chunks={},
        lineage=lineage,
        codec=manifest.grid.codec or next((str(layout.compression) for layout in layouts.values()), None),
        kept_codecs={name: layout.compression for name, layout in layouts.items()},
        zarr_format=manifest.grid.zarr_format or 3,
    )
    settled = {name: layout for name, layout in layouts.items() if name not in rewritten}
    if target.format.is_chunked:
        settled |= _like_their_siblings(edited, stored, layouts)
    if target.revises:
        options = widened_recipe(Recipe.stored(manifest), recipe, stored, edited, dim)
    else:
        options = Recipe.stored(manifest).after_append(recipe.given, dim)
    sink = stored_target.sink(edited, options, settled)
    sink.fingerprints, sink.terms = placement.fingerprints, records(merger.terms, manifest.grid.terms)
    return Extension(manifest, old, sink, dim, placement, frozenset(rewritten), changes, is_due)


def _changes(old: Dataset, new: Dataset, dim: str, merger: Merger) -> Changes:
    placement, given = merger.placement, data_variables(new) & merger.model.variables.keys()
    added, replaced = given - old.variables.keys(), given & {*placement.differing, *merger.rewritten}
    shared = new.dims.get(dim, 0) - len(placement.fresh)
    channels = len(stack_channels(merger.model)) - len(stack_channels(old)) if STACK in old.variables else 0
    return Changes(
        Counts(len(placement.fresh), placement.replaced, shared - placement.replaced),
        Counts(len(added) + channels, len(replaced), len(given - added - replaced)),
    )


def _like_their_siblings(edited: Dataset, stored: Dataset, layouts: dict[str, Layout]) -> dict[str, Layout]:
    """A field is chunked as the store's others along the same dimensions are, whatever options made those."""
    by_dims = {stored.variables[name].dims: name for name in roles.fields(stored)}
    return {
        name: layouts[name if name in stored.variables else sibling]
        for name in roles.fields(edited)
        if (sibling := by_dims.get(dims := edited.variables[name].dims))
        and stored.variables.get(name, edited.variables[name]).dims == dims
    }


def _twins(datasets: list[Dataset], dim: str) -> dict[str, str]:
    """Other groups' dimensions that have just the labels of `dim`, as the grids of one forecast do."""

    def is_twin(dataset: Dataset, own: str) -> bool:
        ours, theirs = dataset.coordinate(own), dataset.coordinate(dim)
        if not ours or not theirs or ours.shape != theirs.shape:
            return False
        return same_attrs(ours.attrs, theirs.attrs) and same_variable(own, ours, theirs, False)

    namesakes = matching(base_name(dim), datasets[0].dims)
    return {own: dim for own in namesakes if own != dim and all(is_twin(it, own) for it in datasets)}


def _edited_variables(old: Dataset, edited: Dataset, dest: Location, target: Target) -> dict[str, Variable]:
    """The store's variables, and one for each attribute whose value the new steps do not share."""
    variables = {
        name: _as_stored(name, it, edited.variables[name], dest, target) for name, it in old.variables.items()
    }
    for name, (owner, key) in spread_attributes(edited).items():
        if name not in variables and owner in variables:
            spread = edited.variables[name]
            variables[name] = physical(name, spread) if target.format.is_physical else spread
            attrs = {own: it for own, it in variables[owner].attrs.items() if own != key}
            attrs["coordinates"] = edited.variables[owner].attrs["coordinates"]
            variables[owner] = replace(variables[owner], attrs=attrs)
    return variables


def _as_stored(name: str, stored: Variable, joined: Variable, dest: Location, target: Target) -> Variable:
    """The joined values under the store's description, unless they had to be widened, unpacked or spread."""
    if (joined.dtype, joined.text("units")) != (stored.dtype, stored.text("units")):
        return joined
    # Times are joined by their meaning, and raw values have no other form.
    has_form = not (stored.physical or roles.has_dates(stored))
    if has_form and stored_form(name, stored) != stored_form(name, joined):
        if target.revises:
            return joined
        raise GridtoolError(
            f"--append: {name} has other fill values in {dest}; convert everything anew with --unpack"
        )
    dropped = stored.attrs.keys() - joined.attrs.keys() - set(PACKING_ATTRS)
    outdated = [key for key in dropped if key in EXTENT_ATTRS or is_summary(key)]
    attrs = {key: it for key, it in stored.attrs.items() if key not in outdated}
    return replace(joined, attrs=attrs, physical=stored.physical)


def _is_redefined(stored: Variable, edited: Variable, dim: str) -> bool:
    def form(variable: Variable) -> object:
        lengths = [n for own, n in zip(variable.dims, variable.shape, strict=True) if own != dim]
        return variable.dims, lengths, variable.dtype, variable.text("units"), variable.physical

    return form(stored) != form(edited)


def _can_keep(edited: Variable, dim: str, layout: Layout, target: Target, grows: bool) -> bool:
    # A raw file grows only at its end, and its text may have to widen.
    is_at_end = edited.dims[:1] == (dim,) and layout.order == "C"
    is_steady = (is_at_end or not grows) and edited.dtype != TEXT
    return target.format.is_chunked or dim not in edited.dims or is_steady


def _sums_notes(target: Target, edited: Dataset, dim: str, fresh: Values) -> list[str]:
    """An update has refused the sums that other files would mend."""
    if not target.revises or not len(fresh):
        return sums_notes(target.sums, edited, dim, fresh)
    return missing_sums_notes(
        {name: it.at(InMemory(fresh)) for name, it in target.sums.items() if it.dim == dim}
    )


def _notes(old: Dataset, new: Dataset, edited: Dataset, placement: Placement) -> list[str]:
    is_joined = len(placement.fresh) or placement.replaced
    notes = [it for it in new.notes if RECOUNTED_NOTE not in it]  # the store counts in its own way
    notes += [*(it for it in edited.notes if it not in new.notes and is_joined), *placement.notes]
    if extra := [it for it in new.variables if it not in old.variables and it not in edited.variables]:
        notes.append(f"left out {listing(extra)}, which {old.name} lacks")
    return notes
