"""What a recipe step declares. `--help` reads this, so nothing heavy loads here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gridtool.errors import GridtoolError
from gridtool.recipe.option import Option, declare, declared_options, flag_of

if TYPE_CHECKING:
    from gridtool.model.dataset import Dataset
    from gridtool.recipe.prepared import Prepared
    from gridtool.recipe.recipe import Recipe


@dataclass(frozen=True)
class Step:
    """`apply` runs on the joined sources if any of the options is given, lowest `order` first.

    If the step `derives` values and `apply` leaves the lineage alone, the variables that it replaces get the
    trace of its options.
    """

    order: int
    options: Sequence[Option]
    apply: "Callable[[Prepared, Recipe], Prepared] | None" = None
    derives: bool = True  # so a store that was made with it must not go through it again
    # Gets the store, the new steps and their dimension, also if an earlier conversion applied the step.
    check_append: "Callable[[Dataset, Dataset, str], None] | None" = None
    section: str = "Choosing values"  # of the help


_steps: list[Step] = []


def register_step(step: Step) -> None:
    """Give a step's options to every function and command that takes a recipe."""
    declare(step.options, step.order)
    _steps.append(step)


def steps() -> list[Step]:
    return sorted(_steps, key=lambda step: step.order)


def steps_of(recipe: "Recipe") -> list[Step]:
    """Those that have an option given, in their order."""
    names = recipe.given.keys() - {"dialect"}
    if unknown := names - declared_options(names).keys():  # it was parsed in another process
        raise GridtoolError(f"the recipe step of {flag_of(min(unknown))} is not registered in this process")
    return [step for step in steps() if any(it.name in names for it in step.options)]
