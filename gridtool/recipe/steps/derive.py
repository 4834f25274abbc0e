"""`--accumulate` and `--scale`, which compute a variable from its own physical values."""

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from gridtool.options import pairs
from gridtool.recipe.option import Option, Trace
from gridtool.recipe.step import Step

if TYPE_CHECKING:
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


# How a sum is described, which also tells it in NetCDF.
_METHOD = "sum (over the last {} steps)"
_SUMS = re.compile(re.escape(_METHOD).replace(r"\{\}", r"(\d{1,9})"))


def _steps(value: object) -> int:
    if (steps := int(str(value))) < 1:
        raise ValueError(value)
    return steps


def _factor(value: str | float) -> float:
    if not 0 < abs(factor := float(value)) < float("inf"):
        raise ValueError(value)
    return factor


def _apply(source: "Prepared", recipe: "Recipe") -> "Prepared":
    from gridtool.recipe.computing.derived import Cadence, accumulated, numeric_names, scaled, widened
    from gridtool.recipe.computing.levels import variables_meant

    stacked = variables_meant(recipe.stack, source.dataset.variables)
    dataset = widened(source.dataset, stacked) if recipe.stack_dtype == "float64" else source.dataset
    cadence = source.cadence or Cadence()
    dataset, sums = accumulated(dataset, recipe.accumulate, _METHOD, cadence, source.in_full)
    dataset, lineage = scaled(dataset, recipe.scale), source.lineage
    for pattern, steps in recipe.accumulate.items():
        lineage = lineage.then(numeric_names("--accumulate", pattern, dataset), accumulate=[steps])
    for pattern, factor in recipe.scale.items():
        lineage = lineage.then(numeric_names("--scale", pattern, dataset), scale=factor)
    step = next((it.step for it in sums.values() if it.step), lineage.step)
    return replace(source, dataset=dataset, lineage=replace(lineage, step=step), sums=sums)


_ACCUMULATE = Option(
    "accumulate",
    "Replace a variable by its trailing sum.",
    partial(pairs, "--accumulate", parse=_steps, example="tp=6"),
    {},
    "VAR=STEPS",
    trace=Trace(
        spell=lambda name, trace: [f"{name}={steps}" for steps in trace],
        stored=list[int],
        spans_steps=True,
        unchanged=[],
        of=lambda steps: [steps],
        shown=lambda variable: list(map(int, _SUMS.findall(variable.text("cell_methods")))),
    ),
)
_SCALE = Option(
    "scale",
    "Multiply a variable.",
    partial(pairs, "--scale", parse=_factor, example="tp=1000"),
    {},
    "VAR=FACTOR",
    trace=Trace(
        lambda a, b: float(f"{a * b:.15g}"),
        lambda name, factor: [f"{name}={factor:.15g}"],
        float,
        unchanged=1.0,
        passes=lambda a, b: "" != a.text("units") == b.text("units"),
    ),
)
STEP = Step(300, [_ACCUMULATE, _SCALE], _apply)
