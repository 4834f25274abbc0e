"""What an append must know about `--accumulate`, whose first sums need steps that came before."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from gridtool.formats.detect import open_path
from gridtool.io.files import Folder
from gridtool.model.arrays import Array, InMemory, Values
from gridtool.model.dataset import CHANNEL, Dataset
from gridtool.model.joined import joined
from gridtool.model.selected import take_along
from gridtool.recipe.computing.derived import Cadence, Sums, missing_sums_notes
from gridtool.recipe.join.axis import joining_dim
from gridtool.recipe.lineage import Lineage, channels_of, stored_lineage
from gridtool.recipe.times.instants import as_even, blocks, usual_step
from gridtool.recipe.times.timeline import find_timeline
from gridtool.runtime.memory_cap import make_room
from gridtool.store.manifest import Manifest


def cadence_of(dest: Path, concat_dim: str | None) -> Cadence:
    manifest = Manifest.read(Folder(dest)) if dest.is_dir() else None
    if manifest is None:
        return Cadence()
    with closing(open_path(dest, in_full=True)) as store:
        dim = joining_dim([store], concat_dim)
        timeline = find_timeline([store], dim) if dim and dim in store.dims else None
        instants = _held(timeline.parts[0]) if timeline else None
    return Cadence(stored_lineage(manifest).step, instants)


def _held(instants: Array) -> Array | None:
    """So that they outlive their store. Even stretches take no memory."""
    parts: list[Array] = []
    for _, values in blocks(instants):
        make_room(values.nbytes, "holding the times of the store")
        parts.append(as_even(values) or InMemory(values))
    return joined(parts, 0) if parts else None


def early_steps(sums: Mapping[str, Sums], dim: str, length: int) -> Values:
    """Whether each new step has a sum that begins before the new files do."""
    early = [it.is_early for it in sums.values() if it.dim == dim]
    return np.asarray(np.any([np.zeros(length, bool), *early], axis=0))


def without_sums(dataset: Dataset, lineage: Lineage) -> Dataset:
    variables = {}
    for name, variable in dataset.variables.items():
        channels = channels_of(dataset, name) if name in lineage.derived else []
        if plain := [n for n, it in enumerate(channels) if "accumulate" not in lineage.of(name, it)]:
            data = take_along(variable.data, variable.dims.index(CHANNEL), np.array(plain))
            variables[name] = replace(variable, data=data)
        elif not (channels or "accumulate" in lineage.of(name)):
            variables[name] = variable
    return replace(dataset, variables=variables)


def sums_notes(sums: Mapping[str, Sums], longer: Dataset, dim: str, fresh: Values) -> list[str]:
    """About the sums that the append adds, and no others."""
    if not len(fresh):
        return []
    added = {name: it.at(InMemory(fresh)) if it.dim == dim else it for name, it in sums.items()}
    if not early_steps(added, dim, len(fresh)).any():
        return missing_sums_notes(added)
    timeline, held = find_timeline([longer], dim), longer.dims[dim] - len(fresh)
    follows = True
    if timeline and held:
        last, first = timeline.parts[0].read((slice(held - 1, held + 1),))
        follows = bool(first - last <= 1.5 * usual_step(times for _, times in blocks(timeline.parts[0])))
    advice = "; give the last old file too to avoid that" if follows else ""
    note = f"the first new sums lack steps, and are missing{advice}"
    return [note, *missing_sums_notes({name: it for name, it in added.items() if not it.is_early.all()})]
