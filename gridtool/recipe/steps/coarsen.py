"""`--coarsen`, which replaces blocks of cells by their means."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gridtool.options import pairs
from gridtool.recipe.option import Option, Trace
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


def _size(value: object) -> int:
    if not 1 <= (size := int(str(value))) < 2**53:
        raise ValueError(value)
    return size


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.recipe.coarsening.blocks import find_blocks
    from gridtool.recipe.coarsening.coarsen import coarsened

    blocks = find_blocks(source.dataset, recipe.coarsen)
    dataset = coarsened(source.dataset, blocks, {it.dim for it in source.sums.values()})
    sums = {name: it for name, it in source.sums.items() if it.dim not in blocks}
    return replace(source, dataset=dataset, sums=sums)


def _check_append(old: "Dataset", new: "Dataset", dim: str) -> None:
    from gridtool.recipe.coarsening.growing import check_blocks_fit

    check_blocks_fit(old, new, dim)


def _spell(name: str, trace: list[dict[str, int]]) -> list[str]:
    return [",".join(f"{dim}={size}" for dim, size in sizes.items()) for sizes in trace]


_COARSEN = Option(
    "coarsen",
    "Take the means of blocks of N cells, weighted by area.",
    partial(pairs, "--coarsen", parse=_size, example="latitude=4,longitude=4"),
    {},
    "DIM=N",
    trace=Trace(spell=_spell, stored=list[dict[str, int]], spares_coordinates=True, of=lambda it: [it]),
    names_things=True,
)
STEP = Step(420, [_COARSEN], _apply, check_append=_check_append)
