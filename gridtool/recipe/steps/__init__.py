"""The recipe steps, one a module. Each imports NumPy only when it applies."""

from collections.abc import Collection

from gridtool.plugins import load_plugins
from gridtool.recipe.step import Option, Step
from gridtool.recipe.steps import derive, join, keepbits, pick, select, stack, table, unpack

_steps = [it.STEP for it in (pick, join, derive, select, stack, unpack, keepbits, table)]


def register_step(step: Step) -> None:
    """Give a step's options to every function and command that takes a recipe."""
    if taken := [it.name for it in step.options if it.name in declared_options()]:
        raise ValueError(f"another recipe step has the option {taken[0]!r}")
    _steps.append(step)


def steps() -> list[Step]:
    return sorted(_steps, key=lambda step: step.order)


def declared_options(wanted: Collection[str] = ()) -> dict[str, Option]:
    """In their stored order. Looking for other packages' steps is slow, so it waits until one is `wanted`."""
    if set(wanted) - {it.name for step in _steps for it in step.options}:
        load_plugins()
    return {it.name: it for step in steps() for it in step.options}
