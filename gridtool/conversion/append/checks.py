"""Refuse new steps that do not mean what a store's steps do."""

from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.dataset import Dataset, listing
from gridtool.model.packing import missing_values, stored_form
from gridtool.recipe.lineage import Lineage, difference, stored_lineage
from gridtool.recipe.option import declared_options
from gridtool.recipe.recipe import Recipe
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


def joint_lineage(manifest: Manifest, old: Dataset, new: Dataset, theirs: Lineage, recipe: Recipe) -> Lineage:
    """The lineage of the longer store, if the new steps were derived as its own were."""
    ours = stored_lineage(manifest, old)
    traced = [name for name, option in declared_options().items() if option.trace]
    had, has = ([it.given.get(name) for name in traced] for it in (Recipe.stored(manifest), recipe))
    if not manifest.grid.lineage and recipe.stack and had == has and any(had):
        # Without a record, what happened to each channel is inferred, and the options are the better witness.
        ours = replace(ours, derived=theirs.derived)
    if found := difference(old, ours, new, theirs, old.variables):
        name, stored, given = found
        raise GridtoolError(
            f"--append: {name} in {old.name} was converted with {stored}, and new steps need the same; "
            f"those of {new.name} have {given}"
        )
    return replace(ours, step=ours.step or theirs.step).with_selected(theirs.selected)
