"""GRIB's variables share one axis of time, with NaN where they have no message. Undo that where it matters.

Such NaN must not get into a selection from levels and hourly sums, nor stand in for another file's values.
"""

from dataclasses import replace

import numpy as np

from gridtool.model.arrays import Values
from gridtool.model.dataset import Dataset
from gridtool.recipe import choose
from gridtool.recipe.era5.names import has_levels, synonyms
from gridtool.recipe.recipe import Recipe


def apart_by_times(dataset: Dataset, recipe: Recipe, has_others: bool) -> list[Dataset]:
    """A part for each pace of time. Beside other files, for each span of time too."""
    is_selected = recipe.stack or {*recipe.sel, *recipe.isel}.intersection(synonyms("time"))
    matters = has_others or (is_selected and has_levels(dataset) and not recipe.fill_gaps)
    if not matters or "time" not in dataset.dims or "step" in dataset.dims or recipe.overlap == "keep":
        return [dataset]
    from gridtool.formats.grib.array import FieldArray
    from gridtool.recipe.cutting.cut import take
    from gridtool.recipe.times.instants import usual_step

    times = dataset.variables["time"].data.read()
    groups: dict[tuple[int, ...], dict[str, Values]] = {}
    for name, it in dataset.variables.items():
        if isinstance(it.data, FieldArray) and "time" in it.dims:
            steps = np.unique(it.data.table["length"].nonzero()[it.dims.index("time")])
            span = (steps[0], steps[-1]) if has_others else ()
            groups.setdefault((usual_step([times[steps]]), *span), {})[name] = steps
    if len(groups) < 2:
        return [dataset]
    parts = []
    for group in groups.values():
        steps = np.unique(np.concatenate(list(group.values())))
        others = [name for it in groups.values() if it is not group for name in it]
        notes = [it for it in dataset.notes if not it.endswith("absent fields are NaN")]
        for name in group:
            variable = dataset.variables[name]
            assert isinstance(variable.data, FieldArray)
            lengths = variable.data.table["length"].take(steps, variable.dims.index("time"))
            if count := np.count_nonzero(lengths == 0):
                notes.append(f"no message has {count:,} field(s) of {name}; absent fields are NaN")
        parts.append(replace(take(choose.drop(dataset, others), {"time": steps}), notes=tuple(notes)))
    return parts
