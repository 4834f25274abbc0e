"""`--stack`, which gathers variables and their levels into one array, and the options that go with it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.options import names
from gridtool.recipe.option import Option
from gridtool.recipe.step import Step
from gridtool.recipe.steps.select import labels_text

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
    from gridtool.model.dataset import STACK, base_name
    from gridtool.recipe.computing.levels import levels_meant
    from gridtool.recipe.computing.stack import stack
    from gridtool.recipe.lineage import channels_of, variable_of_channel

    listed_dims = [dim for dim, text in recipe.sel.items() if ".." not in text]
    dataset, stacked = stack(source.dataset, recipe.stack, listed_dims, recipe.stack_dtype)
    lineage = source.lineage.stacked(dataset, stacked)
    # An edit must not put u at 100 hPa where a store has the variable u100, which is at 100 m.
    traces = {
        it.channel: lineage.of(STACK, it.channel) | {"stack": [f"{it.channel} as a level"]}
        for pattern in recipe.stack
        for it in levels_meant(pattern, source.dataset)
    }
    if traces:
        lineage = replace(
            lineage, derived={**lineage.derived, STACK: {**lineage.derived.get(STACK, {}), **traces}}
        )
    lead = dataset.variables[STACK].dims[0]
    is_timed = {base_name(it): lead in source.dataset.variables[it].dims for it in stacked}
    static = [it for it in channels_of(dataset, STACK) if not is_timed[variable_of_channel(it, is_timed)]]
    return replace(source, dataset=dataset, lineage=lineage, static=static)


def _period_text(given: object) -> str:
    if not (text := labels_text(given).strip()):
        raise GridtoolError("--stats-period: write dates like ..2017 or 1979..2017")
    return text


def _check_stacked(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.model.dataset import CHANNEL, STACK

    if STACK not in source.dataset.variables or CHANNEL not in source.dataset.variables[STACK].dims:
        raise GridtoolError(
            f"--stats-period needs a stack, which {source.dataset.name} lacks; pass --stack too"
        )
    return source


def _check_append(old: "Dataset", new: "Dataset", dim: str) -> None:
    from gridtool.model.dataset import STACK

    if STACK in old.variables and (dtype := old.variables[STACK].dtype) != new.variables[STACK].dtype:
        raise GridtoolError(f"--append: the stack in {old.name} is {dtype}; pass --stack-dtype {dtype}")


_STACK = Option("stack", "Gather variables, or levels like z500, into one array, data.", names, [], "A,B")
_DTYPE = Option(
    "stack_dtype",
    "The type of the stack.  [default: float32]",
    _dtype_name,
    "float32",
    type=_DTYPES,
    needs="stack",
)
STEP = Step(500, [_STACK, _DTYPE], _apply, check_append=_check_append)
_PERIOD = Option(
    "stats_period",
    "Limit a stack's statistics to these dates.",
    _period_text,
    metavar="A..B",
    merge=lambda stored, given, dim: given or stored,
)
PERIOD_STEP = Step(510, [_PERIOD], _check_stacked, derives=False)
