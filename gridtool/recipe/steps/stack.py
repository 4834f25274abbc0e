"""`--stack` and `--stack-dtype`, which gather variables and their levels into one array."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.options import names
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gridtool.model.dataset import Dataset
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe

_DTYPES = ("float32", "float64")


def _dtype_name(given: "DTypeLike") -> str:
    import numpy as np

    if (name := given if isinstance(given, str) else np.dtype(given).name) not in _DTYPES:
        raise GridtoolError(f"--stack-dtype {name}: choose float32 or float64")
    return name


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.recipe.computing.stack import stack

    listed_dims = [dim for dim, text in recipe.sel.items() if ".." not in text]
    dataset, stacked = stack(source.dataset, recipe.stack, listed_dims, recipe.stack_dtype)
    return replace(source, dataset=dataset, lineage=source.lineage.stacked(dataset, stacked))


def _check_append(old: "Dataset", new: "Dataset") -> None:
    from gridtool.model.dataset import STACK

    if STACK in old.variables and (dtype := old.variables[STACK].dtype) != new.variables[STACK].dtype:
        raise GridtoolError(f"--append: the stack in {old.name} is {dtype}; pass --stack-dtype {dtype}")


_STACK = Option("stack", "Gather variables and their levels into one array, named data.", names, [], "A,B")
_DTYPE = Option(
    "stack_dtype",
    "The type of the stack.  [default: float32]",
    _dtype_name,
    "float32",
    type=_DTYPES,
    needs="stack",
)
STEP = Step(500, [_STACK, _DTYPE], _apply, check_append=_check_append)
