"""`--unpack`, which applies scale, offset and fill values."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.model.physical import unpacked

    return replace(source, dataset=unpacked(source.dataset), packed=source.dataset)


_UNPACK = Option("unpack", "Store physical values rather than packed ones.", bool, False)
STEP = Step(600, [_UNPACK], _apply, derives=False)
