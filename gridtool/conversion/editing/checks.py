"""Refuse an edit whose steps do not mean what the store's do, or that would rewrite damaged bytes."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from gridtool.conversion.changes import data_variables
from gridtool.conversion.editing.channels import stack_channels
from gridtool.conversion.editing.placement import Placement
from gridtool.conversion.target import Target
from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.raw import HEADER_BYTES
from gridtool.formats.registry import is_flat
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import variable_of
from gridtool.formats.zarr.array import Encoding
from gridtool.model import roles
from gridtool.model.dataset import CHANNEL, STACK, Dataset, listing
from gridtool.model.packing import missing_values, stored_form
from gridtool.model.physical import physical
from gridtool.recipe.lineage import Lineage, difference, stored_lineage
from gridtool.recipe.option import declared_options
from gridtool.recipe.recipe import Recipe
from gridtool.runtime.threads import thread_map
from gridtool.store.checksums import Extent, unpack_extents
from gridtool.store.manifest import Manifest


def check_variables(old: Dataset, new: Dataset, dim: str) -> None:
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
    for one, other in permutations((old, new)):
        theirs = set(stack_channels(other))
        if theirs and (extra := set(stack_channels(one)) - theirs):
            raise GridtoolError(
                f"--append: {one.name} has {listing(extra)} in its stack, and {other.name} has not; "
                "give --stack as before, or pass --update"
            )


def check_forms(old: Dataset, new: Dataset, dim: str, flag: str, unpacks: bool = False) -> None:
    """With `unpacks`, the sources need not be unpacked already to fit a store that is."""
    for name in sorted(data_variables(old) & new.variables.keys()):
        stored, given = old.variables[name], new.variables[name]
        if (
            dim not in stored.dims
            or roles.has_dates(stored)
            or stored_form(name, stored) == stored_form(name, given)
        ):
            continue
        given = physical(name, given) if unpacks else given
        is_packed = stored.dtype.kind != "f" or "scale_factor" in stored.attrs
        is_unpacked = not (is_packed or missing_values(stored, stored.dtype))
        if not (given.physical and is_unpacked and np.can_cast(given.dtype, stored.dtype)):
            is_enough = is_unpacked and not given.physical
            advice = "pass --unpack" if is_enough else "convert all the files together, with --unpack"
            raise GridtoolError(
                f"{flag}: {name} is packed or typed differently in {new.name} than in {old.name}; {advice}"
            )


def joint_lineage(manifest: Manifest, old: Dataset, new: Dataset, target: Target, recipe: Recipe) -> Lineage:
    """The lineage of the longer store, if the new steps were derived as its own were."""
    ours, theirs = stored_lineage(manifest, old), target.lineage
    traced = [name for name, option in declared_options().items() if option.trace]
    had, has = ([it.given.get(name) for name in traced] for it in (Recipe.stored(manifest), recipe))
    if not manifest.grid.lineage and recipe.stack and had == has and any(had):
        # Without a record, what happened to each channel is inferred, and the options are the better witness.
        ours = replace(ours, derived=theirs.derived)
    held, given_channels = stack_channels(old), stack_channels(new)
    joining = [it for it in given_channels if it not in held] if held and target.revises else []
    names = [it for it in old.variables if it != STACK or not joining or joining != given_channels]
    if found := difference(old, ours, new, theirs, names):
        name, stored, given = found
        if ours.of(STACK, name).get("stack") != theirs.of(STACK, name).get("stack"):
            raise GridtoolError(
                f"{target.edit_flag}: {old.name} and {new.name} do not both name {name} as a level; "
                "give --stack as before, and for a variable that it takes whole, choose its levels with --sel"
            )
        raise GridtoolError(
            f"{target.edit_flag}: {name} in {old.name} was converted with {stored}, "
            f"and new steps need the same; those of {new.name} have {given}"
        )
    added = {name: it for name, it in theirs.derived.items() if name not in old.variables}
    if joining and (STACK in ours.derived or STACK in theirs.derived):
        added[STACK] = {**ours.derived.get(STACK, {}), **{it: theirs.of(STACK, it) for it in joining}}
    kept = {name: it for name, it in ours.derived.items() if name in old.variables}
    return replace(ours, derived=kept | added, step=ours.step or theirs.step).with_selected(theirs.selected)


def check_rewritten(
    manifest: Manifest, old: Dataset, dim: str, rewritten: Collection[str], placement: Placement, flag: str
) -> None:
    """Damage in `rewritten` variables, or the changing parts of the others, would get fresh checksums."""
    jobs = list(_rewritten_extents(manifest, old, dim, rewritten, placement))
    verdicts = thread_map(lambda job: _is_intact(manifest, *job) or _is_replaced(manifest, job[0]), jobs)
    for (key, _), sound in zip(jobs, verdicts, strict=True):
        if not sound:
            raise DamageError(
                f"{flag}: {old.name}/{key} is damaged, and would be rewritten; "
                f"run gridtool verify {old.name} --repair first, or convert anew"
            )


def _rewritten_extents(
    manifest: Manifest, old: Dataset, dim: str, rewritten: Collection[str], placement: Placement
) -> Iterator[tuple[str, Sequence[Extent]]]:
    layouts = stored_layouts(manifest)

    def changes(name: str, step: int) -> bool:
        length = layouts[name].part[old.variables[name].dims.index(dim)]
        start = step - step % length
        return placement.touches(name, slice(start, min(start + length, len(placement.steps))))

    def is_superseded(name: str, span: slice) -> bool:
        """Whether a part takes nothing from the store. A stack's new steps may borrow its channels."""
        own = placement.own.get(name)
        is_in_place = span.stop <= placement.first_moved
        return name != STACK and is_in_place and own is not None and bool(own[span].min() >= old.dims[dim])

    for key, extents in manifest.objects.items():
        name = variable_of(key, old.variables)
        if name is None or key in manifest.metadata:
            continue
        variable, layout = old.variables[name], layouts[name]
        if manifest.appending and key in manifest.appending.extended:
            extents = extents[1:]  # the header may be the longer file's already
        if name in rewritten:
            yield key, extents
        elif dim in variable.dims:
            axis = variable.dims.index(dim)
            if is_flat(manifest.kind):
                after = variable.shape[axis + 1 :] if layout.order == "C" else variable.shape[:axis]
                stride, held = max(1, math.prod(after) * variable.dtype.itemsize), max(1, old.dims[dim])
                own = [
                    it
                    for it in extents
                    if not it.offset or changes(name, (it.offset - HEADER_BYTES) // stride % held)
                ]
                yield key, own
            else:
                encoding = Encoding.of_ours(manifest.grid.zarr_format or 3, variable.dtype, layout)
                numbers = map(int, re.findall(r"\d+", key.removeprefix(name)))
                starts = [
                    n * size for n, size in zip(numbers, encoding.shard or encoding.chunks, strict=False)
                ]
                ends = {
                    own: (at // n + 1) * n
                    for own, at, n in zip(variable.dims, starts, layout.part, strict=True)
                }
                if encoding.shard and is_superseded(name, slice(starts[axis], ends[dim])):
                    continue
                if changes(name, starts[axis]) or placement.moves_channels(name, ends.get(CHANNEL, 0)):
                    yield key, extents


def _is_intact(manifest: Manifest, key: str, extents: Sequence[Extent]) -> bool:
    file = manifest.folder.open(key)
    return file is not None and not any(any(it.damaged_blocks(file)) for it in extents)


def _is_replaced(manifest: Manifest, key: str) -> bool:
    """Whether an object is what an interrupted append put in its place."""
    appending = manifest.appending
    if not appending or key not in manifest.unsettled or key in appending.extended:
        return False
    if appending.extents is not None and key in appending.replaced:
        extents = unpack_extents(bytes.fromhex(appending.extents))
        return _is_intact(manifest, key, [it for it in extents if it.key == key])
    # With no checksums of the new object, only a raw file's old header shows that it is still the old one.
    return not is_flat(manifest.kind) or not _is_intact(manifest, key, manifest.objects[key][:1])
