"""`--keepbits`, which rounds floats so that they compress well."""

from dataclasses import replace
from operator import index
from typing import TYPE_CHECKING, SupportsIndex

from gridtool.errors import GridtoolError
from gridtool.recipe.option import Option, Trace
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


def _bits(given: SupportsIndex) -> int:
    if not 0 <= (bits := index(given)) <= 52:
        raise GridtoolError(f"--keepbits {bits}: give 0 to 52; float32 has 23")
    return bits


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.model.roles import fields
    from gridtool.recipe.computing.rounding import rounded

    dataset = rounded(source.dataset, recipe.keepbits, source.packed or source.dataset)
    lineage = source.lineage.then(fields(dataset), keepbits=recipe.keepbits)
    return replace(source, dataset=dataset, lineage=lineage)


_TRACE = Trace(min, lambda name, bits: [bits], int, spares_coordinates=True, passes=lambda a, b: True)
_KEEPBITS = Option("keepbits", "Round floats to N mantissa bits.", _bits, metavar="N", type=int, trace=_TRACE)
STEP = Step(700, [_KEEPBITS], _apply)
