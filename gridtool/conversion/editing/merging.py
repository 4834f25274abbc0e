"""Make one dataset of a store and its sources. An append only adds steps at the end."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gridtool.conversion.compare import Compare
from gridtool.conversion.editing.channels import (
    check_unstacked,
    first_moved_channel,
    stack_channels,
    with_channel_labels,
    with_same_channels,
)
from gridtool.conversion.editing.checks import check_forms, check_variables
from gridtool.conversion.editing.offers import Offers, check_static
from gridtool.conversion.editing.placement import Placement
from gridtool.conversion.editing.revision import Revision, Times
from gridtool.conversion.editing.scanning import Scanner
from gridtool.conversion.editing.steps import Offer
from gridtool.conversion.editing.sums import SumsEdit
from gridtool.conversion.editing.terms import Terms
from gridtool.conversion.editing.widening import (
    able_to_miss,
    added_variables,
    lacking_variables,
    with_blanks,
    with_own_labels,
    with_steps_between,
    without_strays,
)
from gridtool.conversion.target import Target
from gridtool.errors import GridtoolError
from gridtool.formats.schema import stored_layouts
from gridtool.model import roles
from gridtool.model.dataset import Dataset, listing
from gridtool.recipe.choose import only
from gridtool.recipe.coarsening.growing import with_gaps
from gridtool.recipe.join.agreement import align_labels, check_alike, same_variable
from gridtool.recipe.join.attributes import spread_attributes
from gridtool.recipe.join.join import join
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.times.instants import compact, gathered
from gridtool.store.manifest import Manifest


@dataclass(frozen=True)
class Merger:
    model: Dataset  # the result's variables, described as the store is to describe them
    both: Dataset  # with the steps of the store, and then all those of the sources
    placement: Placement
    rewritten: frozenset[str] = frozenset()  # variables that the sources replace whole
    terms: Mapping[str, Terms] = field(default_factory=dict)  # the records that change
    has_new_terms: bool = False  # which must be stored even if no value changes


def appended(
    manifest: Manifest,
    old: Dataset,
    new: Dataset,
    dim: str,
    target: Target,
    recipe: Recipe,
    compare: Compare,
    scanner: Scanner,
) -> Merger:
    check_variables(old, new, dim)
    check_forms(old, new, dim, "--append")
    old, new = with_channel_labels(old, new, "--append")
    both, held = join([old, _with_auxiliaries(new, old, dim)], dim, "keep"), old.dims[dim]
    fresh, fingerprints = Offer(old, new, both, dim, recipe.overlap, target, compare).fresh_steps(manifest)
    for channel in target.static if len(fresh) else ():
        check_static("--append", both, dim, held, fresh[:0], channel, scanner)
    runs = [range(held), *(compact(held + fresh) if len(fresh) else [])]
    steps = gathered([it for it in runs if len(it)], f"extending {old.name}")
    skipped = new.dims[dim] - len(fresh)
    notes = [f"skipped {skipped:,} step(s) that {old.name} has already"] if skipped else []
    terms = SumsEdit(manifest, old, new, dim, target, recipe, scanner).appended()
    return Merger(
        old, both, Placement(steps, held, fresh, notes=notes, fingerprints=fingerprints), terms=terms
    )


def updated(
    manifest: Manifest, old: Dataset, new: Dataset, dim: str, target: Target, recipe: Recipe, scanner: Scanner
) -> Merger:
    check_unstacked(old, new)
    if dim not in old.dims or dim not in new.dims:
        return _side_by_side(old, new, dim)
    if recipe.fill_gaps and not target.sums:  # which know the steps of the sources by number
        new = with_steps_between(old, new, dim)
    sums, stored = SumsEdit(manifest, old, new, dim, target, recipe, scanner), old
    channels = stack_channels(old), stack_channels(new)
    old, new = with_channel_labels(old, new, "--update")
    old, new = with_same_channels(old, new, dim, Recipe.stored(manifest).stack, recipe.stack)
    times = Times.of(old, new, dim)
    new, own_labels = with_own_labels(old, new, dim, *times.pairs)
    added, lacking = added_variables(old, new, dim, own_labels), lacking_variables(old, new, dim)
    new = without_strays(old, new, added)
    if len(times.fresh):
        old = able_to_miss(old, lacking, dim)
    if len(times.steps) > new.dims[dim]:
        new = able_to_miss(new, added, dim)
    if recipe.keepbits:  # which passed over the values that the join would unpack
        check_forms(old, new, dim, "--update", unpacks=True)
    # As in a join, the attributes are those of the earliest file.
    groups = old.groups | new.groups if (times.steps[:1] >= old.dims[dim]).any() else new.groups | old.groups
    model = replace(with_blanks(old, new, added, dim), groups=groups)
    both = join([model, _with_auxiliaries(with_blanks(new, old, lacking, dim), model, dim)], dim, "keep")
    resummed = sums.updated(times)
    is_short = with_gaps(new, dim)[times.pairs[1]]
    offers = Offers(both, dim, times, channels[1], resummed.redone, is_short, recipe.fill_gaps, scanner)
    for channel in (it for it in target.static if it in channels[0]):
        check_static("--update", both, dim, old.dims[dim], times.pairs[0], channel, scanner)
    offered = {}
    for name in (name for name, it in both.variables.items() if dim in it.dims and name not in lacking):
        offered[name], patched = offers.of(name)
        both = both if name in added else both.with_variables({name: patched})
    layouts = stored_layouts(manifest)
    parts = {
        name: layouts[name].part[it.dims.index(dim)]
        for name, it in stored.variables.items()
        if dim in it.dims
    }
    revision = Revision(old, new, both, dim, times, added, lacking, parts, channels[0], offered, scanner)
    placement = replace(revision.placement(), first_channel=first_moved_channel(stored, old))
    return Merger(
        model, scanner.recalling(both, dim), placement, terms=resummed.terms, has_new_terms=resummed.is_due
    )


def _side_by_side(old: Dataset, new: Dataset, dim: str) -> Merger:
    """Where one of the two has no steps, as a file of orography has none, fields are replaced whole."""
    (old, new), _ = align_labels([old, new], [dim])
    shared = [name for name in roles.fields(new) if name in old.variables]
    for name in shared:
        check_alike(name, [old, new])
    differing = [it for it in shared if not same_variable(it, old.variables[it], new.variables[it], False)]
    rest = only(old, old.variables.keys() - differing)
    join([rest, new], dim or None, "keep")  # which checks that they fit together
    taken = {name: it for name, it in new.variables.items() if name not in rest.variables}
    both = replace(
        old, variables=old.variables | taken, dims=new.dims | old.dims, groups=new.groups | old.groups
    )
    held, length = old.dims.get(dim, 0), both.dims.get(dim, 0)
    return Merger(both, both, Placement(range(length), held, np.arange(length - held)), frozenset(differing))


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
