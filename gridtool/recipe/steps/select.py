"""`--sel` and `--isel`, which cut a dataset by label and by position."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gridtool.options import pairs
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


def labels_text(value: Any) -> str:
    """A slice, a list or one label, as the command line spells it."""
    if isinstance(value, slice):
        if value.step is not None:
            raise ValueError(value)
        return "..".join("" if end is None else str(end) for end in (value.start, value.stop))
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return ",".join(map(str, value)) if is_list else str(value)


def _positions_text(value: object) -> str:
    if isinstance(value, slice):
        return ":".join("" if part is None else str(part) for part in (value.start, value.stop, value.step))
    return labels_text(value)


def _timeless(stored: dict[str, str], given: dict[str, str], dim: str) -> dict[str, str]:
    """A selection of times describes one append, not the store."""
    from gridtool.recipe.era5.names import synonyms

    names = (dim, *synonyms(dim.rpartition("/")[2]))
    return {name: it for name, it in (stored or given).items() if name not in names}


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.recipe.join.axis import joining_dim
    from gridtool.recipe.lineage import spans_of
    from gridtool.recipe.subset import subset
    from gridtool.recipe.times.timeline import find_timeline

    whole, lineage = source.dataset, source.lineage
    part, taken = subset(whole, recipe.sel, recipe.isel)
    sums = {name: replace(it.at(taken[it.dim]), taken=taken) for name, it in source.sums.items()}
    dim = joining_dim([whole], recipe.concat_dim)
    if dim in whole.dims and dim and part.dims[dim] < whole.dims[dim]:
        timeline = find_timeline([whole], dim)
        spans = spans_of(timeline.parts[0]) if timeline else [[0, whole.dims[dim] - 1]]
        lineage = lineage.with_selected(spans)
    return replace(source, dataset=part, lineage=lineage, sums=sums)


_cut = partial(Option, default={}, names_things=True, merge=_timeless)
_labels = partial(pairs, "--sel", parse=labels_text, example="level=500,850 or time=2020-01..2020-06")
_positions = partial(pairs, "--isel", parse=_positions_text, example="time=0:96:6")
_SEL = _cut("sel", "Subset by label or date; both ends count.", _labels, metavar="DIM=A..B|A,B")
_ISEL = _cut("isel", "Subset by position.", _positions, metavar="DIM=A:B:STEP")
STEP = Step(400, [_SEL, _ISEL], _apply, derives=False)
